//! Whether two profiles were recorded alike.

use crate::model::{Profile, StackView};
use hotwait_capture::Capture;
use hotwait_capture::schema::ThreadState;
use hotwait_text::duration;

/// The ways in which two profiles were recorded differently.
pub fn differences(profiles: [&Profile; 2], view: StackView, normalizes: bool) -> Vec<String> {
    let captures = profiles.map(|profile| &profile.capture);
    match profiles.map(Profile::is_folded_only) {
        [true, true] => return Vec::new(),
        [false, false] => {}
        _ => {
            return vec![
                "one side is folded text, which doesn't say how it was recorded".to_owned(),
            ];
        }
    }
    let mut found = Vec::new();
    let mut compare = |what: &str, describe: &dyn Fn(&Capture) -> String| {
        let [before, after] = captures.map(describe);
        found.extend(
            (before != after).then(|| format!("the two differ in {what}: {before}, then {after}")),
        );
    };
    // A process has another pid each time that it runs.
    let kind_of =
        |target: &str| if target.starts_with("pid ") { "a pid" } else { target }.to_owned();
    compare("their target", &|it| kind_of(&it.recording.target));
    compare("their host", &|it| it.recording.host.clone());
    compare("their kernel", &|it| it.recording.kernel.clone());
    compare("the number of CPUs", &|it| it.recording.cpus.to_string());
    compare("the clock's rate", &|it| match it.recording.period_ns {
        0 => "--no-clock".to_owned(),
        ns => format!("{:.0} Hz", 1e9 / ns as f64),
    });
    compare("their waits", &|it| {
        if it.recording.has_waits { "recorded" } else { "--no-waits" }.to_owned()
    });
    if view != StackView::Cpu && !view.is_measured() {
        let discards = |it: &Capture| it.totals.iter().any(|totals| totals.discarded_ns > 0);
        compare("their short waits", &|it| {
            if discards(it) { "discarded" } else { "kept" }.to_owned()
        });
    }
    // A command that ran to its end takes as long as it takes: that is the result.
    let has_ended = |profile: &Profile| {
        let last = profile.capture.totals.iter().max_by_key(|totals| totals.time_ns);
        last.is_some_and(|it| it.state() == ThreadState::Ended)
            && profile.thread_series().all(|it| it.has_ended())
    };
    let [before, after] = profiles.map(|profile| profile.range.end - profile.range.start);
    if !normalizes
        && before.abs_diff(after) > before.max(after) / 20
        && !profiles.into_iter().all(has_ended)
    {
        found.push(format!(
            "the two differ in length: {}, then {}. --normalize compares their shares",
            duration(before),
            duration(after)
        ));
    }
    found
}
