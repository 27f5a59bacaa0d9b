use super::{assert_under, causes, program};
use hotwait_tests::{Lab, list};

#[test]
fn one_screen_has_each_slow_endpoint_of_a_web_stack_with_its_cause() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.run(&format!("{} hotwait record -d 6s", program("shop.sh"))));
    let screen = lab
        .shell("script -qec 'stty cols 80 rows 24; NO_COLOR=1 hotwait report' /dev/null")
        .ok()
        .stdout;
    assert!(screen.lines().count() < 24, "{screen}");
    for (endpoint, cause) in
        [("pay", "fraud_check, asle"), ("search", "postgres "), ("fetch_rates", "192.0.2.7:443")]
    {
        let is_its_row =
            |line: &str| line.contains(&format!("gunicorn {endpoint}")) && line.contains(cause);
        assert!(screen.lines().any(is_its_row), "{endpoint}: {screen}");
    }
    let pay = causes(&recorded, "--focus ^pay$ --wait poll");
    pay.assert_share(
        80,
        "pay* query* .. -- postgres .. -- postgres .. -- gunicorn .. fraud_check*",
    );
    assert_under(&pay, 3, "[unknown~cause*");
    assert_under(&pay, 2, "-- .. textlike");
    assert_under(&causes(&recorded, "--focus ^search$"), 2, "fraud_check*");
    causes(&recorded, "--focus ^fetch_rates$").assert_share(90, "-- [peer~192.0.2.7:443] $");
    assert!(list(&recorded.json("stalls")["blocked_loops"]).iter().all(|it| it["comm"] == "nginx"));
}

/// nginx is woken for the quick requests many times during each slow one.
#[test]
fn each_client_of_a_proxy_is_led_to_its_own_upstream() {
    let lab = Lab::default();
    let script = format!("ip link set lo up; exec /usr/bin/python3 {}", program("proxy.py"));
    std::fs::write(lab.path("script"), script).unwrap();
    let recorded = lab.record("-- unshare -n sh -e script");
    for (client, own, other) in
        [("ask_slow", "build_report", "look_up"), ("ask_quick", "look_up", "build_report")]
    {
        let causes = causes(&recorded, &format!("--focus ^{client}$ --wait net"));
        causes.assert_share(70, &format!("-- nginx .. -- python3 .. {own}*"));
        assert_under(&causes, 5, &format!("{other}*"));
        assert_under(&causes, 3, "[unknown~cause*");
    }
}

/// Its timer wakes Redis a hundred times during each wait.
#[test]
fn a_consumer_of_a_queue_in_redis_is_led_to_the_producer() {
    let lab = Lab::default();
    let script = r#"redis-server --port 0 --unixsocket socket --save '' --hz 500 >/dev/null &
        until test -S socket; do sleep 0.01; done
        ln -s "$(command -v redis-cli)" consumer
        ./consumer -s socket -r 10 blpop jobs 0 >/dev/null & consumer=$!
        for job in $(seq 10); do sleep 0.2; echo lpush jobs $job; done | redis-cli -s socket >/dev/null
        wait $consumer; redis-cli -s socket shutdown"#;
    std::fs::write(lab.path("script"), script).unwrap();
    let causes = causes(&lab.record("-- sh -e script"), "--comm consumer --wait net");
    causes.assert_share(60, "-- redis-server .. -- redis-cli .. -- sleep .. [wait:sleep]");
    assert_under(&causes, 3, "[unknown~cause*");
}
