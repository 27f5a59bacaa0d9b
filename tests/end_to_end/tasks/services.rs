//! Causes that are planted in services: a lock that requests queue at, and a slow backend.

use super::copy_source;
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Agent, Folded, Go, Lab, Recorded, Running, assert_near, list, number};
use std::io::{Read, Write};
use std::net::TcpStream;

const PYTHON: &str = "/usr/bin/python3";

struct Service {
    process: Running,
    port: u16,
}

impl Service {
    fn start(lab: &Lab, line: &str) -> Self {
        let mut process = lab.start(line);
        Self { port: process.await_line("port=").parse().unwrap(), process }
    }

    fn get(&self, target: &str) -> String {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Returns the time that it has measured at its lock, and for the backend.
    fn load(&self, backend: &Self) -> [u64; 2] {
        let rates = format!("/rates?{}", backend.port);
        std::thread::scope(|scope| {
            for (target, requests) in [[("/pay", 20); 5].as_slice(), &[(&*rates, 40); 2]].concat() {
                scope.spawn(move || (0..requests).for_each(|_| _ = self.get(target)));
            }
        });
        let totals = Vec::from_iter(self.get("/totals").split(' ').map(|it| it.parse().unwrap()));
        totals.try_into().unwrap()
    }
}

/// The names of the planted functions, as paths have them.
struct Names {
    waiter: &'static str,
    holder: &'static str,
    asker: &'static str,
}

const IN_GO: Names =
    Names { waiter: "main.takeLedger", holder: "main.audit", asker: "main.fetchRates" };
const IN_PYTHON: Names = Names { waiter: "take_ledger", holder: "audit", asker: "fetch_rates" };

/// `query` is the backend's slow function.
#[track_caller]
fn assert_causes<'a>(
    lab: &'a Lab,
    [shop, backend]: [&Service; 2],
    names: &Names,
    query: &str,
) -> Recorded<'a> {
    let Names { waiter, holder, asker } = names;
    let recorder =
        lab.start_recording(&format!("-p {} -p {}", shop.process.pid(), backend.process.pid()));
    let [ledger_us, rates_us] = shop.load(backend);
    let recorded = lab.recorded(recorder.interrupt());
    let (tasks, causes) = (recorded.folded("tasks"), recorded.folded("causes"));
    assert_near(
        &format!("{tasks}\nthe lock"),
        tasks.weight(&format!("{waiter}* .. [wait:mutex]")),
        ledger_us,
        10,
    );
    assert_near(&format!("{tasks}\nthe backend"), tasks.weight(&format!("{asker}*")), rates_us, 10);
    let followed = causes.only(&format!("{asker}*"));
    assert_near(
        &format!("{followed}\nits cause"),
        followed.weight(&format!("-- .. {query}* .. [wait:sleep] $")),
        rates_us,
        15,
    );
    // The loop's own poll waits for the same answers, so it must not count as a waiter. It may be a step
    // in the chain of a backend's thread that waits for its next request.
    for (stack, _) in causes.only(&format!("[wait:poll] -- .. {query}*")).stacks() {
        assert!(!stack.split(";--;").next().unwrap().ends_with("[wait:poll]"), "{stack}");
    }

    let (stalls, overview) = (recorded.json("stalls"), recorded.report("").stdout);
    let text = |group: &serde_json::Value, field: &str| {
        group[field].as_str().unwrap_or_default().to_owned()
    };
    let [lock, rest @ ..] = list(&stalls["stalls"]) else { panic!("{overview}") };
    assert!(
        text(lock, "place").starts_with(waiter) && text(lock, "caused_by").starts_with(holder),
        "{overview}"
    );
    let peer = format!("127.0.0.1:{}", backend.port);
    let asking = Vec::from_iter(
        rest.iter().filter(|it| it["peer"] == peer && number(&it["wait_us"]) > rates_us / 20),
    );
    let is_planted = |it: &serde_json::Value| {
        text(it, "place").starts_with(asker) && text(it, "caused_by").starts_with(query)
    };
    assert!(
        matches!(asking[..], [only] if is_planted(only)),
        "{}",
        recorded.report("--view stalls").stdout
    );
    let is_of_note = |it: &&serde_json::Value| {
        it["kind"] != "runnable" && number(&it["wait_us"]) > rates_us / 10
    };
    let is_known = |place: String| [*holder, *asker, query].iter().any(|it| place.starts_with(it));
    assert!(
        rest.iter().filter(is_of_note).all(|it| is_known(text(it, "place"))),
        "{}",
        recorded.report("--view stalls").stdout
    );
    assert!([waiter, holder, asker].iter().all(|it| overview.contains(**it)), "{overview}");
    assert!(text(&recorded.json("locks")["locks"][0]["holders"][0], "place").starts_with(holder));
    recorded
}

fn go_shop(lab: &Lab, go: &Go) -> Service {
    copy_source(lab, "shop.go");
    go.build(lab, "shop.go");
    Service::start(lab, "./shop")
}

fn threaded_backend(lab: &Lab) -> Service {
    copy_source(lab, "backend.py");
    Service::start(lab, &format!("{PYTHON} -I backend.py"))
}

#[pinned_test]
fn net_http_stalls_at_its_mutex_and_is_followed_into_its_backend() {
    assert_net_http(&Go::debians());
}

fn assert_net_http(go: &Go) {
    let lab = Lab::default();
    let shop = go_shop(&lab, go);
    assert_causes(&lab, [&shop, &threaded_backend(&lab)], &IN_GO, "slow_query");
    assert_causes(&lab, [&shop, &Service::start(&lab, "./shop")], &IN_GO, "main.slowQuery");
    let doctor = lab.run(&format!("hotwait doctor -p {}", shop.process.pid())).stdout;
    assert!(doctor.contains("the goroutines of process"), "{doctor}");
}

#[pinned_test]
fn aiohttp_stalls_at_its_lock_and_is_followed_into_its_backend() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let [plain, uvloop] =
        ["", "uvloop"].map(|it| Service::start(&lab, &format!("{PYTHON} shop.py {it}")));
    assert_causes(&lab, [&uvloop, &threaded_backend(&lab)], &IN_PYTHON, "slow_query");
    assert_causes(&lab, [&plain, &uvloop], &IN_PYTHON, "slow_query");
    for service in [plain, uvloop] {
        let doctor = lab.run(&format!("hotwait doctor -p {}", service.process.pid())).stdout;
        assert!(doctor.contains("the asyncio tasks of process"), "{doctor}");
    }
}

#[pinned_test]
fn a_diff_shows_the_wait_that_has_grown() {
    let lab = Lab::default();
    let (shop, backend) = (go_shop(&lab, &Go::debians()), threaded_backend(&lab));
    lab.record(&format!("-p {} -d 500ms -o before", shop.process.pid()));
    let recorder = lab.start_recording(&format!("-p {} -o after", shop.process.pid()));
    shop.load(&backend);
    recorder.interrupt().ok();
    let diff = lab.run("hotwait diff before after --view tasks --format json").ok().stdout;
    let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
    assert_eq!(diff["call_sites"][0]["place"], "main.takeLedger", "{diff:#}");
    let overview = lab.run("hotwait report after").ok().stdout;
    assert!(overview.contains("python3, not recorded"), "{overview}");
}

#[pinned_test]
fn an_agent_keeps_them_with_their_causes() {
    let lab = Lab::default();
    let (shop, backend) = (go_shop(&lab, &Go::debians()), threaded_backend(&lab));
    let target = format!("-p {} -p {}", shop.process.pid(), backend.process.pid());
    let agent = Agent::watch(lab.start(&format!(
        "hotwait agent --dir kept --interval 1s --metrics 0 --cpu-budget 100% {target}"
    )));
    let [ledger_us, rates_us] = shop.load(&backend);
    agent.running.interrupt().ok();
    let folded = |view| {
        Folded::parse(
            &lab.run(&format!("hotwait report kept --format folded --view {view}")).ok().stdout,
        )
    };
    let (tasks, causes) = (folded("tasks"), folded("causes"));
    assert_near("the lock", tasks.weight("main.takeLedger .. [wait:mutex]"), ledger_us, 15);
    assert_near("the backend", tasks.weight("main.fetchRates"), rates_us, 15);
    causes.only("main.fetchRates").assert_share(70, "-- .. slow_query~(*");
}

#[parallel_test]
fn record_the_overview_and_doctor_say_that_tokios_tasks_are_not_seen() {
    const WHY: &str = "can't be seen: tokio keeps no stack for a parked task";
    let lab = Lab::default();
    let server = Service::start(&lab, env!("CARGO_BIN_EXE_tokio_server"));
    let recorded = lab.record(&format!("-p {} -d 300ms", server.process.pid()));
    recorded.run.assert(0, &[WHY]);
    for line in ["hotwait report".to_owned(), format!("hotwait doctor -p {}", server.process.pid())]
    {
        let said = Vec::from_iter(lab.run(&line).stdout.split_whitespace()).join(" ");
        assert!(said.contains(WHY), "{said}");
    }
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[pinned_test]
    fn net_http_stalls_at_its_mutex_and_is_followed_into_its_backend() {
        [22, 26].map(Go::version).iter().for_each(assert_net_http);
    }
}
