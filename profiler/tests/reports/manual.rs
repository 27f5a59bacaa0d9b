//! Completions, manual pages and `--help`.

use crate::Workdir;

#[test]
fn bash_completes_a_view() {
    let script = "source <(hotwait completions bash)
        COMP_WORDS=(hotwait report --view wak) COMP_CWORD=3
        _hotwait hotwait wak --view; echo ${COMPREPLY[@]}";
    assert_eq!(Workdir::new().shell(script).stdout, "wakers\n");
}

#[test]
fn each_command_has_examples_and_a_page() {
    let workdir = Workdir::new();
    workdir.text("man pages");
    for command in ["record", "report", "diff", "top"] {
        let help = workdir.text(&format!("{command} --help"));
        let page = workdir.shell(&format!("cat pages/hotwait-{command}.1")).stdout;
        for text in [help, page] {
            assert!(text.contains("Examples:") && text.contains("container"), "{text}");
        }
    }
}
