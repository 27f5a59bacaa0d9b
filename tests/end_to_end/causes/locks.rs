use super::{assert_under, causes};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, assert_near, list, number, row};

#[pinned_test]
fn a_convoy_blames_the_function_that_held_the_lock_though_it_unlocks_in_a_tail_call() {
    let lab = Lab::default();
    let recorded = lab.record("-- holders convoy 20");
    let (view, waited_us) = (recorded.json("locks"), recorded.measured("waited_us"));
    let lock = row(&view["locks"], "name", "cache_lock");
    assert!(!lock["releasers"].to_string().contains("refill"), "{lock:#}");
    assert_near(
        "refill",
        number(&row(&lock["holders"], "place", "refill")["wait_us"]),
        waited_us,
        10,
    );
    let causes = causes(&recorded, "--focus ^peek$");
    causes
        .assert_share(90, "peek .. [wait:mutex] -- holders .. refill read_disk .. [wait:sleep] $");
    assert_under(&causes, 3, "-- .. reader");
    let overview = recorded.report("").stdout;
    assert!(
        overview.lines().any(|it| it.contains("peek") && it.contains("refill, asleep")),
        "{overview}"
    );
}

fn record_stuck<'a>(lab: &'a Lab, command: &str) -> Recorded<'a> {
    let stuck = lab.start(command);
    lab.record(&format!("-d 1s -p {}", stuck.pid()))
}

/// Each thread's function, and its lock.
fn deadlock(recorded: &Recorded, view: &str) -> Vec<(String, Option<String>)> {
    let view = recorded.json(view);
    let [deadlock] = list(&view["deadlocks"]) else { panic!("{view:#}") };
    let describe = |it: &serde_json::Value| {
        let mut frames = list(&it["stack"]).iter().filter_map(|it| it.as_str());
        let function = frames.find(|it| it.ends_with("wards") || *it == "lock_files");
        (function.unwrap().to_owned(), it["lock"].as_str().map(str::to_owned))
    };
    let mut threads = Vec::from_iter(list(&deadlock["threads"]).iter().map(describe));
    threads.sort();
    threads
}

#[parallel_test]
fn a_cycle_of_mutexes_is_a_deadlock_also_in_another_pid_namespace() {
    let lab = Lab::default();
    for command in
        ["holders mutex_cycle 60", "unshare -pf --kill-child holders inheriting_cycle 60"]
    {
        let recorded = record_stuck(&lab, command);
        let expected = [("leftwards", "left_lock"), ("rightwards", "right_lock")];
        assert_eq!(
            deadlock(&recorded, "locks"),
            expected.map(|(function, lock)| (function.into(), Some(lock.into())))
        );
        let of_main = causes(&recorded, "--wait join");
        of_main.assert_share(50, "-- .. rightwards .. -- .. leftwards .. -- [deadlock] $");
        assert!(recorded.report("").stdout.contains("Deadlock: holders"));
    }
}

#[parallel_test]
fn a_cycle_of_file_locks_is_a_deadlock() {
    let lab = Lab::default();
    let recorded = record_stuck(&lab, "holders file_cycle 60");
    assert_eq!(deadlock(&recorded, "stalls"), vec![("lock_files".into(), None); 2]);
}

#[parallel_test]
fn an_agent_finds_a_deadlock_while_it_lasts() {
    let lab = Lab::default();
    lab.run("hotwait agent --dir kept --interval 1s --cpu-budget 100% -- holders mutex_cycle 4");
    let recorded = lab.recorded(lab.run("true"));
    assert_eq!(deadlock(&recorded, "stalls kept --from 1s --to 2s").len(), 2);
}

#[parallel_test]
fn a_lock_that_is_never_released_leads_to_its_owner_and_is_no_deadlock() {
    let lab = Lab::default();
    let recorded = record_stuck(&lab, "holders no_cycle 60");
    causes(&recorded, "--wait mutex")
        .assert_share(80, "peek .. -- .. keep_for_ever .. [wait:sleep] $");
    assert!(list(&recorded.json("locks")["deadlocks"]).is_empty());
}
