//! Waits that repeat are thinned, and that loses neither their time nor a rare wait beside them.

use crate::waits::thread_times;
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, Recorded, assert_near, list, number, row};

/// A whole host has the smallest budget.
fn record_host<'a>(lab: &'a Lab, command: &str) -> Recorded<'a> {
    lab.recorded(lab.isolated(&format!("record; {command}; stop")))
}

#[parallel_test]
fn one_wait_for_a_lock_is_kept_among_hundreds_of_sleepers() {
    let lab = Lab::default();
    let recorded = record_host(&lab, "crowds one_stall 2000");
    let waited_us = recorded.folded("off-cpu").weight("open_vault pthread_mutex_lock");
    assert_near("the wait", waited_us, recorded.measured("vault_us"), 8);
    let locks = recorded.json("locks");
    let lock = row(&locks["locks"], "name", "vault_lock");
    assert_eq!([number(&lock["count"]), number(&lock["margin_us"])], [1, 0]);
    assert_eq!(lock["releasers"][0]["place"], "one_stall");

    let stalls = recorded.json("stalls --wait runnable --focus ^dozer$");
    let longest_us = list(&stalls["stalls"]).iter().map(|it| number(&it["max_us"])).max();
    // A new thread waits for a CPU before it can time anything, and that has no `dozer` frame.
    assert!(longest_us.unwrap_or(0) <= recorded.measured("latest_us") + 30_000, "{stalls}");
}

#[parallel_test]
fn slow_jobs_among_quick_ones_have_their_time_and_no_thread_has_more_than_it_lived() {
    let lab = Lab::default();
    let recorded = record_host(&lab, "crowds few_slow 2500");
    let wall = recorded.folded("wall");
    for job in ["quick", "slow"] {
        assert_near(
            job,
            wall.weight(&format!("{job}_job")),
            recorded.measured(&format!("{job}_us")),
            8,
        );
    }
    let (summary, by_thread) = (recorded.json("summary"), recorded.folded("off-cpu --by thread"));
    for thread in list(&summary["threads"]).iter().filter(|it| it["comm"] == "crowds") {
        let blocked_us = by_thread.weight(&format!("^ tid~{}~* .. [wait:*", thread["tid"]));
        assert_near("a thread's stacks", blocked_us, number(&thread["blocked_us"]), 1);
    }
    let stalls = recorded.json("stalls --wait sleep --focus ^quick_job$ --idle show");
    let groups = [list(&stalls["stalls"]), list(&stalls["idle"])].concat();
    assert!(number(&groups[0]["margin_us"]) > 0, "it was not thinned: {stalls}");
}

#[parallel_test]
fn threads_whose_slots_are_taken_are_followed_all_the_same() {
    let lab = Lab::default();
    let mut target = lab.start("crowds scattered 17000");
    target.await_line("ready");
    let times = thread_times(&lab.record(&format!("-p {} -d 1s", target.pid())));
    assert!(times.len() > 500);
    assert!(times.iter().all(|[_, running, _, blocked]| *running > 0 && *blocked > 0), "{times:?}");
}
