//! Real programs in Ruby, PHP, Perl and Python: how whole their stacks are, what recording costs
//! them, and whether rbspy and py-spy agree.

use crate::managed::{Rounds, Shares, mean, shares};
use crate::servers::show_losses;
use crate::{judge_at_least, show};
use hotwait_tests::{Endpoint, Folded, Lab, PhpSite, list, number, runtime, source};
use regex::Regex;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

const PAIRS: usize = 12;
const WARM_UP_SECONDS: u32 = 2;
const TURN_SECONDS: u32 = 5;
const PROFILE_SECONDS: u32 = 5;
/// For the recorder to build its tables, and for a peer to attach.
const SETTLING_TIME: Duration = Duration::from_millis(400);
/// Enough samples to tell shares apart by a point or two.
const COMPARISON_SECONDS: u32 = 25;
const COMPARISON_HZ: u32 = 499;
/// rbspy takes up to 2 ms for a stack. When it falls behind it catches up, and counts one moment many times.
const PEERS_HZ: u32 = 97;
const TOP_FUNCTIONS: usize = 8;

/// Matches an interpreted frame of hotwait's or py-spy's, unless it is a C function's.
const FRAME: &str = r"^(?<name>.+) \((?<file>.+?)(:\d+)?\)(_\[.\])?$";

struct Peer {
    name: &'static str,
    /// `cargo xtask bench` sets it to the program's path.
    variable: &'static str,
    /// With these it writes the stacks that were on a CPU, folded, to the file that follows.
    arguments: &'static str,
    /// As [`FRAME`].
    frame: &'static str,
}

const RBSPY: Peer = Peer {
    name: "rbspy",
    variable: "HOTWAIT_RBSPY",
    // If it stops the target itself, threads stop in system calls, which get too much of the profile.
    arguments: "--nonblocking --on-cpu --silent --raw-file peer.gz --format collapsed --file",
    frame: r"^(?<name>.+) - (?<file>.+):\d+$",
};
const PY_SPY: Peer = Peer {
    name: "py-spy",
    variable: "HOTWAIT_PY_SPY",
    // Unless it stops the target itself, it takes an idle thread for a busy one.
    arguments: "--format raw --output",
    frame: FRAME,
};

/// Keeps the target busy for so many seconds, and returns its throughput.
type Load<'a> = &'a mut dyn FnMut(u32) -> f64;

fn program(name: &str) -> PathBuf {
    source("tests/bench/programs").join(name)
}

pub fn real_programs(lab: &Lab) {
    let conda = |package, line| format!("{}/bin/{line}", runtime(package).display());
    for (name, interpreter, script, peer) in [
        ("RDoc, Debian's Ruby", "/usr/bin/ruby".into(), "document.rb", Some(&RBSPY)),
        ("RDoc, Ruby 4.0 with YJIT", conda("ruby-4.0", "ruby --yjit"), "document.rb", Some(&RBSPY)),
        ("pod2man", "/usr/bin/perl".into(), "manual.pl", None),
        ("2to3, Python 3.10", conda("python-3.10", "python3"), "refactor.py", Some(&PY_SPY)),
    ] {
        let mut rounds =
            Rounds::start(lab, &format!("{interpreter} {}", program(script).display()));
        let pid = rounds.pid();
        let mut load = |seconds: u32| 1.0 / mean(&rounds.run_for(seconds.into()));
        measure(lab, name, pid, &mut load, peer);
    }
    puma(lab);
    twig(lab, "Twig, php-fpm with OPcache", "-d opcache.jit=disable");
    twig(
        lab,
        "Twig, php-fpm with the JIT",
        "-d opcache.jit=tracing -d opcache.jit_buffer_size=64M",
    );
}

fn puma(lab: &Lab) {
    let (http, app) = (Endpoint::free_port(), program("catalog.ru"));
    let line = format!("/usr/bin/puma -e production -t 4:4 -b tcp://{http} {}", app.display());
    let server = http.await_listener(lab.start(&line));
    measure(lab, "Puma", server.pid(), &mut |seconds| wrk(lab, &http, seconds), Some(&RBSPY));
}

fn twig(lab: &Lab, name: &str, flags: &str) {
    let (http, fastcgi) = (Endpoint::free_port(), Endpoint::Unix(lab.path("fpm.sock")));
    let site = PhpSite::start(lab, &http, &fastcgi, &program("catalog.php"), flags);
    measure(lab, name, site.fpm.pid(), &mut |seconds| wrk(lab, &http, seconds), None);
    // It removes its socket, which the next one needs.
    site.fpm.interrupt().ok();
}

/// Requests a second.
fn wrk(lab: &Lab, server: &Endpoint, seconds: u32) -> f64 {
    let said = lab.run(&format!("wrk -t 1 -c 4 -d {seconds} http://{server}/")).ok().stdout;
    assert!(!said.contains("Non-2xx"), "{said}");
    let rate = said.lines().find_map(|it| it.strip_prefix("Requests/sec:")?.trim().parse().ok());
    rate.filter(|it| *it > 0.0).unwrap_or_else(|| panic!("{said}"))
}

fn measure(lab: &Lab, name: &str, pid: u32, load: Load, peer: Option<&Peer>) {
    println!(" {name}");
    load(WARM_UP_SECONDS);
    show_stacks_and_cost(lab, pid, load);
    show_throughput(lab, pid, load);
    if let Some(peer) = peer {
        compare(lab, pid, load, peer);
    }
}

fn show_stacks_and_cost(lab: &Lab, pid: u32, load: Load) {
    let recorder = lab.start_recording(&format!("-F 99 -p {pid}"));
    load(PROFILE_SECONDS);
    let recorded = lab.recorded(recorder.interrupt());
    let cpu = recorded.folded("cpu");
    let percent = |path| 100.0 * cpu.weight(path) as f64 / cpu.total() as f64;
    show("samples at 99 Hz", cpu.total() as f64, "");
    judge_at_least("stacks that reach their root", 100.0 - percent("[incomplete:*"), "%", 98.0);
    show("stacks with a frame of the language", percent("*~(*)*"), "%");
    show("stacks with an [unknown … code] frame", percent("[unknown~*~code]*"), "%");
    let summary = recorded.json("summary");
    let cpu_us: u64 = list(&summary["threads"]).iter().map(|it| number(&it["cpu_us"])).sum();
    let probes = 100.0 * number(&summary["cost"]["bpf_us"]) as f64 / cpu_us as f64;
    show("the probes' share of the target's CPU time", probes, "%");
}

/// Which of a pair comes first alternates, as a program's speed drifts.
fn show_throughput(lab: &Lab, pid: u32, load: Load) {
    let mut turn = |is_recorded: bool| {
        let recorder = is_recorded.then(|| lab.start_recording(&format!("-F 99 -p {pid}")));
        // Both turns begin after a pause, so that they are equally cold.
        std::thread::sleep(SETTLING_TIME);
        let throughput = load(TURN_SECONDS);
        if let Some(recorder) = recorder {
            recorder.interrupt().ok();
        }
        throughput
    };
    let pair = |nth: usize| {
        let is_recorded_first = nth % 2 == 1;
        let [first, second] = [is_recorded_first, !is_recorded_first].map(&mut turn);
        if is_recorded_first { [second, first] } else { [first, second] }
    };
    show_losses(&Vec::from_iter((0..PAIRS).map(pair)), 2.0);
}

/// Both profile one run. The target is idle until both are attached. The peer preempts it on its only
/// CPU, as it would otherwise read a stack while that changes.
fn compare(lab: &Lab, pid: u32, load: Load, peer: &Peer) {
    let Peer { name, variable, arguments, frame } = peer;
    let path = std::env::var(variable).expect("`cargo xtask bench` installs the peers");
    let recorder = lab.start_recording(&format!("--no-waits -F {COMPARISON_HZ} -p {pid}"));
    lab.run(&format!("taskset --all-tasks --pid 1 {pid}")).ok();
    let attached = lab.start(&format!(
        "taskset 1 chrt --fifo 1 {path} record --pid {pid} --rate {PEERS_HZ} {arguments} peer.txt"
    ));
    std::thread::sleep(SETTLING_TIME);
    load(COMPARISON_SECONDS);
    attached.interrupt().ok();
    let ours = lab.recorded(recorder.interrupt()).folded("cpu");
    let stacks = Folded::parse(&std::fs::read_to_string(lab.path("peer.txt")).unwrap());
    let theirs = self_shares(&stacks, frame, &Shares::new());
    let ours = self_shares(&ours, FRAME, &theirs);
    assert!(!theirs.is_empty(), "{name} saw no function:\n{stacks}");

    // Those of either, so that a function that one of them misses counts too.
    let both = |function: &str| [&ours, &theirs].map(|it| *it.get(function).unwrap_or(&0.0));
    let functions = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
    let mut rows = Vec::from_iter(functions.into_iter().map(|it| (it, both(it))));
    rows.sort_by(|(_, a), (_, b)| b[0].max(b[1]).total_cmp(&a[0].max(a[1])));
    show(&format!("{name}'s samples"), stacks.total() as f64, "");
    println!("  {:>10} {name:>10}  innermost interpreted function, %", "hotwait");
    for (function, [ours, theirs]) in rows.iter().take(TOP_FUNCTIONS) {
        println!("  {ours:>10.1} {theirs:>10.1}  {function}");
    }
    let differences = rows.iter().map(|(_, [ours, theirs])| (ours - theirs).abs());
    show("largest difference, of any function", differences.fold(0.0, f64::max), "points");
}

/// By the innermost frame that has a file, among the stacks that have one. Profilers differ in how
/// they write classes, blocks and folders, so a function is only its method's name and its file's.
fn self_shares(stacks: &Folded, frame: &str, peers: &Shares) -> Shares {
    const ROOT: &str = "";
    let pattern = Regex::new(frame).unwrap();
    let function = |frame| {
        let parts = pattern.captures(frame)?;
        let method = parts["name"].rsplit(['#', '.', ' ']).next()?;
        let [exact, fileless] =
            [parts["file"].rsplit('/').next()?, "unknown"].map(|file| format!("{method} ({file})"));
        // rbspy knows no file for code that was given to `eval`, or that is built into Ruby.
        let is_fileless = !peers.contains_key(&exact) && peers.contains_key(&fileless);
        Some(if is_fileless { fileless } else { exact })
    };
    let innermost = |(stack, weight)| Some((str::rsplit(stack, ';').find_map(function)?, weight));
    let leaves = Vec::from_iter(stacks.stacks().filter_map(innermost));
    let mut all = shares(leaves.iter().map(|(it, weight)| (vec![ROOT, it], *weight)), ROOT);
    all.remove(ROOT);
    all
}
