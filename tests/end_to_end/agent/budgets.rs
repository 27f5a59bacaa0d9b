//! What it gives up for its budgets, and what it says of itself.

use super::{AGENT, NO_CPU_BUDGET, start};
use hotwait_test_macros::parallel_test;
use hotwait_tests::Lab;

#[parallel_test]
fn a_cpu_budget_takes_the_threshold_then_the_rate_then_the_waits() {
    let lab = Lab::default();
    let mut agent = start(&lab, "--cpu-budget 0.00001% -- idle rounds 10000");
    let last = agent.until(|it| it.get("records_waits") == 0.0);
    assert_eq!([last.get("frequency_hertz"), last.get("budget_steps")], [4.0, 6.0]);
    agent.until(|it| it.get("recordings_total") > last.get("recordings_total"));
    let said = [agent.running.interrupt().stderr, lab.run("hotwait report kept").ok().stderr];
    for said in said {
        let steps = [
            "threshold of 3.00 ms",
            "threshold of 48.0 ms",
            "at 9 Hz",
            "4 Hz, without the scheduler's probes",
        ];
        let positions =
            steps.map(|step| said.find(step).unwrap_or_else(|| panic!("no {step} in {said}")));
        assert!(positions.is_sorted() && said.contains("over --cpu-budget"), "{said}");
    }
}

#[parallel_test]
fn memory_that_cannot_be_kept_to_ends_it_with_the_cure() {
    let lab = Lab::default();
    let mut target = lab.start("loads throng 8000");
    target.await_line("ready");
    let run =
        lab.run(&format!("{AGENT} {NO_CPU_BUDGET} -F 2 --max-memory 32MiB -p {}", target.pid()));
    run.assert(125, &["over --max-memory, and went on at", "Raise --max-memory"]);
}

#[parallel_test]
fn metrics_and_health_are_on_loopback_and_only_when_asked_for() {
    let lab = Lab::default();
    let mut agent = start(&lab, &format!("{NO_CPU_BUDGET} -- busy plain 100000"));
    assert!(agent.address.starts_with("127.0.0.1:"));
    let metrics = agent.until(|it| it.get("samples_total") > 0.0 && it.get("healthy") == 1.0);
    assert!(
        agent.get("/healthz").starts_with("HTTP/1.1 200")
            && agent.get("/x").starts_with("HTTP/1.1 404")
    );
    assert_eq!([metrics.get("frequency_hertz"), metrics.get("lost_samples_total")], [19.0, 0.0]);
    assert!((1e6..1e8).contains(&metrics.get("memory_bytes")), "{metrics:?}");
    let listens = |pid: u32| lab.run("ss -Hltnp").ok().stdout.contains(&format!("pid={pid},"));
    assert!(listens(agent.running.pid()));
    drop(agent);
    let mut quiet = lab.start(&format!("{AGENT} -- sleep 100"));
    quiet.await_line("Recording");
    assert!(!listens(quiet.pid()));
}
