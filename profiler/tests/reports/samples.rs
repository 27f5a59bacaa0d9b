//! Which CPU samples a report holds.

use crate::built::{Built, MS};
use crate::{Workdir, sum};

#[test]
fn a_time_range_holds_only_the_samples_that_were_taken_in_it() {
    let mut built = Built::new();
    let thread = built.process("shop");
    built.samples(thread, "main;before", 0, 110);
    built.samples(thread, "main;after", 9500 * MS, 50);
    let workdir = built.in_workdir();
    let samples = |range| workdir.total(&format!("cpu {range}"));
    let ranges = ["", "--from 1101ms --to 9510ms", "--to 1100ms", "--from 1100ms"];
    assert_eq!(ranges.map(samples), [160, 0, 109, 51]);
    let ran_us = |range| {
        let view = workdir.json(&format!("report --view summary --focus before {range}"));
        sum(&view["threads"], "cpu_us")
    };
    assert_eq!(ranges.map(ran_us), [1_100_000, 0, 1_090_000, 10_000]);
    let slices = &workdir.json("report --view timeline --step 2s")["timeline"];
    let running = [0, 1, 2, 3, 4].map(|at| &slices[at]["running_us"]);
    assert_eq!(running, [1_100_000, 0, 0, 0, 500_000]);

    let firefox = workdir.text("report --format firefox --to 35ms");
    let firefox: serde_json::Value = serde_json::from_str(&firefox).unwrap();
    assert_eq!(
        firefox["threads"][0]["samples"]["timeDeltas"],
        serde_json::json!([10.0, 10.0, 10.0])
    );
    assert_eq!(workdir.shell("hotwait report --from 1101ms").stderr, "");
}

#[test]
fn an_older_capture_says_where_its_samples_times_matter() {
    let workdir = Workdir::new();
    for arguments in ["--view cpu --from 0.1s", "--view timeline"] {
        workdir.assert_says(&format!("report {arguments}"), 0, "sample's time is known only to");
    }
    for arguments in ["", "--view off-cpu --from 0.1s"] {
        assert_eq!(workdir.shell(&format!("hotwait report {arguments}")).stderr, "");
    }
}
