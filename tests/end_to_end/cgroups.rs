//! Targets that a process can join and leave, and waits for a CPU.

use hotwait_test_macros::pinned_test;
use hotwait_tests::{Cgroup, Lab, Recorded, assert_near, list, number, workload};

/// `during` is all that was the target, with a thread that slept through it.
fn assert_only_the_middle_stage(recorded: &Recorded, samples: u64) {
    let cpu = recorded.folded("cpu");
    cpu.assert_none("before");
    cpu.assert_none("after");
    assert_near("the samples", cpu.weight("_start .. main * during leaf"), samples, 15);
    for thread in list(&recorded.json("summary")["threads"]) {
        let parts = ["cpu_us", "runnable_us", "blocked_us"].map(|part| number(&thread[part]));
        assert_near("the parts", parts.iter().sum(), number(&thread["observed_us"]), 1);
    }
}

fn assert_follows_a_cgroup(controller: Option<&str>) {
    let lab = Lab::default();
    let cgroup = Cgroup::new(controller);
    let [target, inner, outside] =
        ["target", "target/a b/c", "target2"].map(|path| cgroup.child(path));
    let mut mover = lab.start("lives stages 400");
    let recorder = lab.start_recording(&format!("-F 299 --cgroup {}", target.display()));
    for (stage, folder) in [&outside, &inner, &outside].into_iter().enumerate() {
        mover.await_line(&format!("ready{stage}"));
        Cgroup::move_into(folder, mover.pid());
        mover.send_line();
    }
    mover.finish().ok();
    lab.shell(&Cgroup::running(&target, "busy branch_out 200")).ok();
    let recorded = lab.recorded(recorder.interrupt());

    assert_only_the_middle_stage(&recorded, 120);
    assert_eq!(list(&recorded.json("summary --comm lives")["threads"]).len(), 2);
    let by_cgroup = recorded.folded("cpu --by cgroup");
    by_cgroup.only("during").assert_share(100, "^ */target/a~b/c lives");
    by_cgroup.only("in_child leaf").assert_share(100, "^ */target offspring _start");
    recorded.folded("cpu --cgroup c").assert_share(100, "^ lives");
    assert_eq!(
        recorded.folded(&format!("cpu --cgroup {}", target.display())).total(),
        by_cgroup.total()
    );
}

#[pinned_test]
fn a_cgroup_holds_what_moves_in_or_starts_there_until_it_leaves() {
    assert_follows_a_cgroup(None);
}

#[pinned_test]
fn on_a_hybrid_host_a_v1_cgroup_serves_as_well() {
    assert_follows_a_cgroup(Some("pids"));
}

#[pinned_test]
fn a_name_holds_processes_while_they_bear_it() {
    let lab = Lab::default();
    lab.copy_program(&workload("brief"), "hw-test-a-name-too-long");
    let recorded = lab.recorded(lab.isolated(
        "./hw-test-a-name-too-long 60000 & early=$!
        record -F 299 --comm hw-test-wanted --comm hw-test-a-name-too-long
        sleep 0.2; kill $early; echo early=$early
        lives renamed 400; busy plain 100
        for i in $(seq 20); do ./hw-test-a-name-too-long 20; done
        stop",
    ));
    assert_only_the_middle_stage(&recorded, 120);
    let threads = recorded.json("summary --comm hw-test-wanted");
    assert_eq!(list(&threads["threads"]).len(), 2);
    for thread in list(&threads["threads"]) {
        assert_near("its time", number(&thread["observed_us"]), recorded.measured("during_us"), 10);
    }
    let cpu = recorded.folded("cpu");
    cpu.assert_share(100, "^ hw-test-*");
    let early = recorded
        .folded(&format!("cpu --pid {}", recorded.measured("early")))
        .weight("main brief_work");
    assert!(early > 10, "{cpu}");
    assert_near(
        "the later ones' samples",
        cpu.weight("_start .. main brief_work") - early,
        120,
        25,
    );
}

#[pinned_test]
fn throttling_is_told_from_a_busy_cpu_and_that_is_blamed_on_its_holder() {
    let lab = Lab::default();
    let cgroup = Cgroup::with_quota(20_000);
    lab.copy_program(&workload("lives"), "hog");
    let hog = lab.start("./hog on_first_cpu 60000");
    let recorded = lab.recorded(lab.shell(&format!(
        "hotwait record -F 49 -- {}",
        Cgroup::running(&cgroup.folder, "lives on_first_cpu 450")
    )));

    let off = recorded.folded("off-cpu").only("on_first_cpu leaf");
    assert_near("the time off the CPU", off.total(), recorded.measured("off_cpu_us"), 5);
    assert_near("the throttled time", off.weight("[throttled] $"), cgroup.throttled_us(), 15);
    off.assert_share(10, "[runnable] $");
    recorded.folded("off-cpu --wait throttled").assert_share(100, "[throttled] $");

    let queue = recorded.json("runqueue");
    let waiter = &queue["waiters"][0];
    // Where there is one CPU, the recorder takes its turns too.
    let holder = list(&waiter["holders"]).iter().find(|it| it["comm"] != "hotwait").unwrap();
    assert_eq!(
        (&waiter["comm"], &holder["comm"], &holder["pid"]),
        (&"lives".into(), &"hog".into(), &hog.pid().into()),
        "{queue}"
    );
    let rivals =
        list(&waiter["holders"]).iter().filter(|it| it["comm"] == "hog" || it["comm"] == "hotwait");
    assert_near(
        "the rivals' share",
        rivals.map(|it| number(&it["wait_us"])).sum(),
        number(&waiter["runnable_us"]),
        15,
    );
    assert_near(
        "the view's throttled time",
        number(&waiter["throttled_us"]),
        cgroup.throttled_us(),
        15,
    );
}
