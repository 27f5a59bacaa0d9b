//! What it gives up for its budgets, and what it says of itself.

use super::{AGENT, NO_CPU_BUDGET, assert_no_gap, captures, start};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Metrics, assert_near, list, number};
use std::time::{Duration, Instant};

#[pinned_test]
fn a_cpu_budget_that_nothing_can_keep_leaves_whole_stacks_and_no_gap() {
    let lab = Lab::default();
    let mut agent = start(&lab, "--cpu-budget 0.00001% -F 396 -- busy plain 100000");
    let last = agent.until(|it| it.get("budget_steps") == 7.0);
    assert_eq!([last.get("frequency_hertz"), last.get("records_waits")], [99.0, 0.0]);
    agent.until(|it| it.get("samples_total") > last.get("samples_total") + 600.0);
    let said = [agent.running.interrupt().stderr, lab.run("hotwait report kept").ok().stderr];
    for said in said {
        let parts = ["over --cpu-budget", "99 Hz, without the scheduler's probes", "nothing left"];
        assert!(parts.iter().all(|part| said.contains(part)), "{said}");
    }
    assert_no_gap(&lab);
    let (name, _) = captures(&lab).pop().unwrap();
    let recorded = lab.recorded(lab.run("hotwait report kept"));
    let cpu = recorded.folded(&format!("cpu kept/{name}"));
    cpu.assert_share(95, "^ busy _start .. main plain leaf");
    let ran_us = number(&recorded.json(&format!("summary kept/{name}"))["threads"][0]["cpu_us"]);
    assert_near("the samples", cpu.total() * 1_000_000 / 99, ran_us, 10);
    assert_eq!(list(&recorded.json("processes kept")["processes"]).len(), 1);
}

/// Requests for its metrics are a load that no step lessens, and that can be ended at will.
#[parallel_test]
fn waits_come_back_after_a_storm_with_the_same_probes() {
    let lab = Lab::default();
    let budget = 5.0 / std::thread::available_parallelism().unwrap().get() as f64;
    let mut agent = start(&lab, &format!("--cpu-budget {budget}% -- holders outage 1000000"));
    let (first, began) = (agent.probes(), Instant::now());
    while agent.metrics().get("budget_steps") < 7.0 {
        assert!(began.elapsed() < Duration::from_secs(120), "{:?}", agent.metrics());
    }
    agent.running.poll(|_| {
        std::thread::sleep(Duration::from_secs(1));
        (Metrics::at(&agent.address).get("budget_steps") == 0.0).then_some(())
    });
    std::thread::sleep(Duration::from_secs(4));
    assert_eq!(agent.probes(), first);
    let said = agent.running.interrupt().stderr;
    assert!(said.contains("under --cpu-budget again, and went on at 19 Hz, with waits"), "{said}");

    assert_no_gap(&lab);
    let (name, _) = captures(&lab).pop().unwrap();
    let recorded = lab.recorded(lab.run("hotwait report kept"));
    let summary = recorded.json(&format!("summary kept/{name}"));
    let elapsed_us = number(&summary["recording"]["elapsed_us"]);
    assert_eq!(list(&summary["threads"]).len(), 3);
    for thread in list(&summary["threads"]) {
        assert_near("a thread's wait", number(&thread["blocked_us"]), elapsed_us, 1);
    }
    let waits = recorded.folded(&format!("off-cpu kept/{name}"));
    assert_near("the readers' waits", waits.weight("peek .. [wait:mutex]"), 2 * elapsed_us, 10);
    assert_eq!(list(&recorded.json("summary kept")["threads"]).len(), 3);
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
