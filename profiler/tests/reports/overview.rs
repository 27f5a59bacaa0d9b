//! The report with no flags.

use crate::Workdir;

#[test]
fn it_names_the_cause_within_any_screen() {
    let workdir = Workdir::new();
    for (width, height) in [(60, 30), (80, 24), (200, 50)] {
        let text = workdir.shell(&format!("COLUMNS={width} LINES={height} hotwait report")).stdout;
        assert!(text.lines().count() < height, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= width), "{text}");
        for words in ["reach their root", "stalled", "fetch_stock", "deliver", "FUNCTION", "Next:"]
        {
            assert!(text.contains(words), "no {words} in:\n{text}");
        }
    }
}

#[test]
fn its_next_command_runs() {
    let workdir = Workdir::new();
    let text = workdir.shell("mv profile.hotwait \"it's \\$here\"; hotwait report it*").stdout;
    let next = text.lines().find_map(|line| line.strip_prefix("Next: hotwait ")).unwrap();
    workdir.text(next);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let workdir = Workdir::new();
    let is_styled = |script: &str| {
        let text = workdir.shell(script).stdout;
        assert!(text.contains("fetch_stock"), "{text}");
        text.contains("\x1b[1m")
    };
    assert!(is_styled("TERM=xterm script -qec 'hotwait report' /dev/null"));
    assert!(!is_styled("TERM=xterm NO_COLOR=1 script -qec 'hotwait report' /dev/null"));
    assert!(!is_styled("TERM=xterm hotwait report"));
}

#[test]
fn progress_shows_on_a_terminal_only() {
    let workdir = Workdir::new();
    let slow = "(sleep 1.5; echo a 1) | hotwait report - --format folded";
    let on_terminal = workdir.shell(&format!("TERM=xterm script -qec '{slow}' /dev/null")).stdout;
    assert!(on_terminal.contains("Reading"), "{on_terminal:?}");
    assert_eq!(workdir.shell(&format!("exec 2>&1; {slow}")).stdout, "a 1\n");
}
