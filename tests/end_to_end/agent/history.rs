//! What it keeps in its folder, and reading that.

use super::{AGENT, NO_CPU_BUDGET, captures, start};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, row};
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;

#[pinned_test]
fn a_time_range_of_the_hosts_past_is_read_by_the_time_of_day() {
    let lab = Lab::default();
    // The pauses keep each phase to intervals of its own.
    let run = lab.isolated(&format!(
        "export TZ=XXX-5:30
        {AGENT} {NO_CPU_BUDGET} -F 99 2>log & recorder=$!; await grep -qs ^Recording log
        date +%T >start; sleep 1; busy plain 2000; sleep 2; date +%T >middle
        sleep 2; busy callback 1000; idle rounds 8; sleep 2; date +%T >end; stop"
    ));
    let recorded = lab.recorded(run);
    let [start, middle, end] = ["start", "middle", "end"]
        .map(|name| std::fs::read_to_string(lab.path(name)).unwrap().trim().to_owned());
    let first = recorded.folded(&format!("cpu kept --comm busy --from {start} --to {middle}"));
    first.assert_share(95, "^ busy _start .. main plain leaf");
    first.assert_none("callback");
    assert_near("the first phase", first.total(), 198, 15);
    let second = format!("kept --from {middle} --to {end}");
    recorded.folded(&format!("cpu {second} --comm busy")).assert_share(90, "main callback");
    let slept = recorded.folded(&format!("off-cpu {second}")).weight("long_sleep .. [wait:sleep]");
    assert_near("the sleep", slept, recorded.measured("long_us"), 5);

    let summary = recorded.json("summary kept");
    assert_eq!(number(&summary["samples"]["thinned"]), 0);
    for thread in list(&summary["threads"]) {
        let parts: u64 =
            ["cpu_us", "runnable_us", "blocked_us"].iter().map(|it| number(&thread[it])).sum();
        assert!(parts.abs_diff(number(&thread["observed_us"])) <= 1, "{thread}");
    }
    let diff = format!(
        "hotwait diff kept --before {start}..{middle} --after {middle}..{end} --format folded"
    );
    let changes = lab.run(&diff).ok().stdout;
    let sides = |function: &str| {
        let lines = changes.lines().filter(|line| line.contains(function));
        let counts = lines.map(|line| [1, 0].map(|nth| line.rsplit(' ').nth(nth).unwrap() != "0"));
        counts.fold([false; 2], |all, it| [all[0] || it[0], all[1] || it[1]])
    };
    assert_eq!(
        [sides(";plain;"), sides(";callback;")],
        [[true, false], [false, true]],
        "{changes}"
    );
    lab.run("hotwait report kept --from 2001-01-01T00:00 --to 2001-01-02T00:00")
        .assert(2, &["It reaches from"]);
    assert_eq!(lab.path("kept").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[parallel_test]
fn a_wait_that_outlasts_intervals_is_shared_among_them() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.run(&format!("{AGENT} {NO_CPU_BUDGET} -- sleep 5")));
    assert_near("the whole", recorded.folded("off-cpu kept").weight("[wait:sleep]"), 5_000_000, 5);
    let middle = recorded.folded("off-cpu kept --from 1.5s --to 3.5s");
    assert_near("the middle", middle.weight("*nanosleep* .. [wait:sleep]"), 2_000_000, 1);
}

#[parallel_test]
fn old_captures_go_and_other_files_stay() {
    let lab = Lab::default();
    lab.shell("mkdir kept; touch -d 2001-01-01 kept/notes.txt").ok();
    let mut agent = start(&lab, &format!("{NO_CPU_BUDGET} --retain 8s -- busy plain 100000"));
    agent.until(|it| it.get("recordings_total") >= 2.0);
    let (first, _) = captures(&lab).remove(0);
    agent.running.poll(|_| (!lab.path("kept").join(&first).exists()).then_some(()));
    let recorded = lab.recorded(lab.run("hotwait report kept"));
    recorded.folded("cpu kept").assert_share(95, "^ busy _start .. main plain leaf");
    assert!((2..=10).contains(&captures(&lab).len()) && lab.path("kept/notes.txt").exists());
    agent.running.interrupt().assert(130, &["Next: hotwait report"]);
}

#[parallel_test]
fn an_orphan_is_followed_into_the_next_file_and_does_not_keep_the_agent() {
    let lab = Lab::default();
    // The script waits without running, so that every sample is the orphan's.
    std::fs::write(lab.path("script"), "(busy callback 100000 &); read line <enough").unwrap();
    let run = lab.isolated(&format!(
        "mkfifo enough
        {AGENT} {NO_CPU_BUDGET} -F 99 --retain 16s -- sh script 2>log & recorder=$!
        third_is_whole() {{ test $(ls kept | wc -l) -ge 4; }}
        await third_is_whole 2>/dev/null; echo >enough; wait $recorder"
    ));
    let (third, _) = captures(&lab).remove(2);
    lab.recorded(run).folded(&format!("cpu kept/{third}")).assert_share(90, "main callback");
}

#[pinned_test]
fn a_small_disk_costs_detail_and_no_time() {
    let lab = Lab::default();
    let run =
        lab.run(&format!("{AGENT} {NO_CPU_BUDGET} --max-disk 1MB -F 997 -- loads maze 12000"));
    let recorded = lab.recorded(run);
    assert!(captures(&lab).iter().map(|(_, bytes)| bytes).sum::<u64>() < 1_000_000);
    let (cpu, summary) = (recorded.folded("cpu kept"), recorded.json("summary kept"));
    // It takes some intervals to find how much fits.
    let late = recorded.folded("cpu kept --from 8s");
    assert!((late.stacks().count() as u64) < late.total() * 2 / 3, "nothing was thinned");
    assert!((late.total() / 2..=cpu.total()).contains(&number(&summary["samples"]["thinned"])));
    assert!(lab.run("hotwait report kept").ok().stdout.contains("thinned"));
    let ran_us = number(&row(&summary["threads"], "comm", "loads")["cpu_us"]);
    assert_near("the samples", cpu.weight("main maze") * 1_000_000 / 997, ran_us, 10);
}

#[parallel_test]
fn after_sigkill_it_carries_on_in_the_same_folder() {
    let lab = Lab::default();
    let mut runs = ["plain", "callback"].into_iter().map(|scenario| {
        let target = lab.start(&format!("busy {scenario} 100000"));
        let mut agent = start(&lab, &format!("{NO_CPU_BUDGET} -p {}", target.pid()));
        // Those of an interval are counted just before it is written.
        let samples = agent.until(|it| it.get("samples_total") >= 20.0).get("samples_total");
        agent.until(|it| it.get("samples_total") > samples);
        lab.run(&format!("{AGENT} -p {}", target.pid())).assert(125, &["another agent is using"]);
        agent.running.signal(Signal::SIGKILL);
        agent.running.finish()
    });
    assert_eq!([runs.next().unwrap().status, runs.next().unwrap().status], [-9, -9]);
    let cpu = lab.recorded(lab.run("hotwait report kept")).folded("cpu kept");
    assert!(cpu.weight("main plain") >= 18 && cpu.weight("main callback") >= 18, "{cpu}");
}

#[parallel_test]
fn wrong_calls_are_refused_before_anything_is_made() {
    let lab = Lab::default();
    for (flags, cause) in [
        ("--max-disk 200", "Give it a unit"),
        ("--retain 2s", "under 8 intervals"),
        ("--label a=b", "Give --otlp or --pyroscope"),
        ("--otlp ftp://me:hunter2@localhost", "--otlp has no usable URL"),
    ] {
        let refused = lab.run(&format!("{AGENT} {flags} -- true"));
        refused.assert(2, &[cause]);
        assert!(!refused.stderr.contains("hunter2") && !lab.path("kept").exists());
    }
    lab.shell(&format!("mkdir -m 777 kept; {AGENT} -- true"))
        .assert(125, &["another user can write"]);
}
