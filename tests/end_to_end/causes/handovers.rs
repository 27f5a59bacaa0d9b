use super::{assert_under, causes};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, assert_near, list};

const OVER_NETWORK: [&str; 2] = ["over_udp", "over_tcp"];

#[track_caller]
fn assert_followed(recorded: &Recorded, ways: &[&str]) {
    for way in ways {
        let causes = causes(recorded, &format!("--focus ^{way}$"));
        let found_us = causes.weight(&format!("{way} .. -- .. prepare .. [wait:sleep] $"));
        assert_near(&format!("{way} in\n{causes}"), found_us, recorded.measured(way), 15);
        assert_under(&causes, 5, "tidy_up");
    }
}

#[pinned_test]
fn every_way_of_handing_over_is_followed() {
    let lab = Lab::default();
    std::fs::write(lab.path("script"), "ip link set lo up; exec handovers each_way 8").unwrap();
    let recorded = lab.record("-- unshare -n sh -e script");
    assert_followed(&recorded, &OVER_NETWORK);
    assert_followed(&recorded, &["in_poll", "in_epoll", "in_io_uring", "over_unix", "over_pipe"]);
    assert_followed(
        &recorded,
        &["over_eventfd", "over_futex", "over_signal", "over_child", "over_file_lock"],
    );
    let wakers = recorded.folded("wakers --focus ^over_tcp$");
    wakers.assert_share(95, "over_tcp .. -- .. write_answer .. server $");
    let view = recorded.json("stalls");
    let group =
        list(&view["stalls"]).iter().find(|it| it["kind"] == "net" && it["peer"].is_string());
    assert!(group.is_some_and(|it| it["caused_by"] == "prepare"), "{view:#}");
}

/// This one runs on other kernels too, whose softirqs have other frames.
#[pinned_test]
fn loopback_names_its_sender() {
    assert_followed(&Lab::default().record("-- handovers network 8"), &OVER_NETWORK);
}

/// Two containers' networks, each on a veth of one bridge in a third. `steering` is a mask of CPUs.
fn across_a_bridge<'a>(lab: &'a Lab, steering: u32, rounds: u32) -> Recorded<'a> {
    let script = format!(
        "mount -t tmpfs none /run; ip link add name hub up type bridge
        for nth in 1 2; do
            ip netns add box$nth
            ip link add port$nth up master hub type veth peer name eth0 netns box$nth
            ip -n box$nth address add 192.0.2.$nth/24 dev eth0; ip -n box$nth link set eth0 up
        done
        ip netns exec box1 sh -ec 'echo {steering:x} >/sys/class/net/eth0/queues/rx-0/rps_cpus'
        ADDRESS=192.0.2.2 hotwait record -- nsenter --net=/run/netns/box2 \
            sh -c 'taskset 2 handovers network {rounds} 3</run/netns/box1'"
    );
    std::fs::write(lab.path("script"), script).unwrap();
    lab.recorded(lab.run("unshare -nm sh -e script"))
}

#[test]
fn packets_are_followed_over_veths_and_a_bridge() {
    assert_followed(&across_a_bridge(&Lab::default(), 0, 8), &OVER_NETWORK);
}

/// The first few show that they need probes of their own.
#[test]
fn so_are_those_that_another_cpu_delivers() {
    let lab = Lab::default();
    let recorded = across_a_bridge(&lab, 1, 20);
    assert_followed(&recorded, &["over_tcp"]);
    let wakers = recorded.folded("wakers --focus ^over_tcp$");
    wakers.assert_share(90, "over_tcp .. -- .. server $");
    wakers.assert_none("write_answer");
}

#[test]
fn short_requests_are_split_and_what_lies_between_them_is_not_blamed() {
    let lab = Lab::default();
    let recorded = lab.record("-- handovers short_requests 9000");
    let causes = causes(&recorded, "--focus ^over_tcp$");
    for part in ["parse", "look_up"] {
        let found_us = causes.weight(&format!("-- server .. {part}"));
        assert_near(part, found_us, recorded.measured(&format!("{part}_us")), 15);
    }
    assert_under(&causes, 5, "compact");
    assert_under(&causes, 3, "[unknown~cause*");
}

#[test]
fn an_agents_history_has_the_causes_of_short_requests() {
    let lab = Lab::default();
    let agent = "hotwait agent --dir kept --interval 1s --cpu-budget 100% -F 997";
    let recorded = lab.recorded(lab.run(&format!("{agent} -- handovers short_requests 6000")));
    let causes = causes(&recorded, "kept --focus ^over_tcp$");
    let found_us = causes.weight("-- server .. look_up");
    assert_near("look_up", found_us, recorded.measured("look_up_us"), 15);
    assert_under(&causes, 5, "compact");
}

#[parallel_test]
fn an_agents_history_names_a_cause_that_ended_many_intervals_before_the_wait_did() {
    let lab = Lab::default();
    lab.shell("cp /bin/sleep early; echo '(./early 1.5; sleep 4; :); :' >script").ok();
    let agent = "hotwait agent --dir kept --interval 1s --cpu-budget 100% -- sh script";
    let causes = causes(&lab.recorded(lab.run(agent)), "kept --comm sh");
    assert_near("early", causes.weight("-- sh .. -- early .. [wait:sleep] $"), 1_500_000, 15);
    causes.assert_none("[ended]");
}

#[parallel_test]
fn a_chain_ends_at_its_limit_and_says_so() {
    let lab = Lab::default();
    let causes = causes(&lab.record("-- handovers generations 40"), "--wait child");
    let depths = causes.stacks().map(|(stack, _)| stack.matches(";--;").count());
    assert_eq!(depths.max(), Some(33));
    assert!(causes.weight("-- [unknown~cause:~chain~too~long] $") > 7 * 250_000, "{causes}");
}

#[pinned_test]
fn a_time_range_has_the_causes_of_its_own_part_of_a_wait() {
    let lab = Lab::default();
    lab.shell(
        "cp /bin/sleep early; cp /bin/sleep late; echo '(./early 1; ./late 1; :); :' >script",
    )
    .ok();
    let recorded = lab.record("-- sh script");
    causes(&recorded, "--comm sh --from 0.2s --to 0.9s")
        .assert_share(95, "-- early .. [wait:sleep] $");
    causes(&recorded, "--comm sh --from 1.2s --to 1.9s")
        .assert_share(95, "-- late .. [wait:sleep] $");
}

#[pinned_test]
fn a_peer_that_is_not_recorded_is_named_with_the_flag_that_would_include_it() {
    let lab = Lab::default();
    let recorded = lab.record("--no-children -- handovers network 8");
    let causes = causes(&recorded, "--focus ^over_tcp$");
    causes.assert_share(90, "over_tcp .. -- server [unknown~cause:~not~recorded,~see~--*] $");
    let overview = recorded.report("").stdout;
    assert!(
        overview.contains("server, not recorded") && overview.contains("--comm server"),
        "{overview}"
    );
}
