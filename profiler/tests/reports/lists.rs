//! Every listed view in every listed format.

use crate::Workdir;
use clap::ValueEnum;
use hotwait_report::formats::FORMATS;
use hotwait_report::views::View;
use std::collections::BTreeSet;

fn views() -> impl Iterator<Item = (View, String)> {
    let name = |view: &View| view.to_possible_value().unwrap().get_name().to_owned();
    View::value_variants().iter().map(move |view| (*view, name(view)))
}

#[test]
fn each_view_is_written_as_itself_or_refused() {
    let workdir = Workdir::new();
    workdir.write("measured", include_bytes!("../captures/v1-measured.hotwait"));
    workdir.write("tasks", include_bytes!("../captures/v1-tasks.hotwait"));
    let mut refusals = 0;
    for format in FORMATS {
        let mut outputs = BTreeSet::new();
        for (view, name) in views() {
            let call = format!(
                "report profile.hotwait measured tasks --view {name} --format {}",
                format.name
            );
            if format.writer(view).is_none() {
                workdir.assert_says(&call, 2, "Use --format text");
                refusals += 1;
                continue;
            }
            workdir.text(&format!("{call} -o out"));
            let output = std::fs::read(workdir.0.path().join("out")).unwrap();
            assert!(output.len() > 100, "{call}");
            // `functions` is the table of `cpu`.
            let is_shared = name == "functions" && format.name == "text";
            assert!(is_shared || outputs.insert(output), "`{call}` gives another view's output");
        }
    }
    assert!(refusals > 0);
}

#[test]
fn each_view_of_folded_text_has_its_stacks_or_is_refused() {
    let workdir = Workdir::new();
    workdir.write("saved", "app;main;parse 4000\n");
    for (view, name) in views() {
        let call = format!("report saved --view {name}");
        if view.takes_folded_text() {
            assert!(workdir.text(&call).contains("100.0%  parse"), "{call}");
        } else {
            workdir.assert_says(&call, 2, "saved is folded text");
        }
    }
}

#[test]
fn each_format_writes_a_diff_or_is_refused() {
    let workdir = Workdir::new();
    workdir.write("before", "main;parse 1000\n").write("after", "main;parse 2000\n");
    for format in FORMATS {
        let call = format!("diff before after --format {}", format.name);
        match format.diff {
            // Its names are compressed, and `tests/web` reads them.
            Some(_) if format.name == "html" => {
                assert!(workdir.text(&call).starts_with("<!doctype"))
            }
            Some(_) => assert!(workdir.text(&call).contains("parse"), "{call}"),
            None => workdir.assert_says(&call, 2, "can't be written in that format"),
        }
    }
}

#[test]
fn the_help_has_each_name_once() {
    let help = Workdir::new().text("report --help");
    let names: Vec<String> = views().map(|(_, name)| name).collect();
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    assert!(names.iter().all(|name| help.contains(&format!("- {name}:"))), "{help}");
    let formats: Vec<&str> = FORMATS.iter().map(|it| it.name).collect();
    assert!(
        help.split_whitespace().collect::<Vec<_>>().join(" ").contains(&formats.join(", ")),
        "{help}"
    );
}
