//! What it costs to read the JVM, Node and .NET from outside, and whether their own profilers agree.

use crate::{judge, median, show};
use hotwait_tests::{ASSEMBLIES, DotNet, Lab, Running, memory_with_maps, source};
use std::collections::BTreeMap;
use std::time::Duration;

const PAIRS: usize = 16;
const RECORDED_SECONDS: f64 = 10.0;
const UNRECORDED_SECONDS: f64 = 7.0;
const CHURN_MINUTES: usize = 6;
const TOP_FUNCTIONS: usize = 20;

/// Each compiles the same files again and again, and prints how long each round took.
fn compilers(lab: &Lab) -> [(&'static str, String); 4] {
    let root = source("");
    let root = root.display();
    lab.run(&format!("javac -d . {root}/tests/bench/programs/Compile.java")).ok();
    // Later ones are not written in JavaScript.
    lab.run("npm install --prefix . typescript@5.9.3").ok();
    let sdk = DotNet::sdk(10);
    let libraries = ["Microsoft.CodeAnalysis.dll", "Microsoft.CodeAnalysis.CSharp.dll"];
    let copy =
        libraries.map(|it| format!("cp {}/sdk/*/Roslyn/bincore/{it} {ASSEMBLIES}", sdk.root));
    lab.shell(&format!("mkdir -p {ASSEMBLIES}; {}", copy.join("; "))).ok();
    let references = libraries.map(|it| format!("-r:{ASSEMBLIES}/{it}")).join(" ");
    let roslyn = sdk.compile(
        lab,
        "Compile",
        &format!("{references} {root}/tests/bench/programs/Compile.cs"),
    );
    [
        ("javac", format!("java -cp . Compile {root}/tests/end_to_end")),
        ("tsc, checking", format!("node {root}/tests/bench/programs/compile.cjs check")),
        ("tsc, emitting", format!("node {root}/tests/bench/programs/compile.cjs emit")),
        ("Roslyn", format!("{roslyn} {root}/tests/end_to_end")),
    ]
}

/// A program that does a round of work for each line of its input, and prints how long it took.
pub struct Rounds {
    process: Running,
    done: usize,
}

impl Rounds {
    pub fn start(lab: &Lab, command: &str) -> Self {
        Self { process: lab.start(command).with_timeout(Duration::from_secs(1200)), done: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Works for that long, and returns the seconds of each round.
    pub fn run_for(&mut self, seconds: f64) -> Vec<f64> {
        let mut times = Vec::new();
        while times.iter().sum::<f64>() < seconds {
            self.done += 1;
            self.process.send_line();
            let nanoseconds = self.process.await_line(&format!("round {} ", self.done));
            times.push(nanoseconds.parse::<f64>().unwrap() / 1e9);
        }
        times
    }
}

/// One warm process does rounds with and without the recorder, in turn.
pub fn throughput(lab: &Lab) {
    for (name, command) in compilers(lab) {
        let mut rounds = Rounds::start(lab, &command);
        let pid = rounds.pid();
        // The first is left out: the recorder's start and end leave the process idle and cold.
        let mut mean_round = |seconds| mean(&rounds.run_for(seconds)[1..]);
        mean_round(2.0 * RECORDED_SECONDS);
        let mut before = mean_round(UNRECORDED_SECONDS);
        let mut losses = Vec::new();
        for _ in 0..PAIRS {
            let recorder = lab.start_recording(&format!("-F 99 -p {pid}"));
            let recorded = mean_round(RECORDED_SECONDS);
            recorder.interrupt().ok();
            let after = mean_round(UNRECORDED_SECONDS);
            let usual = std::mem::replace(&mut before, after).midpoint(after);
            losses.push(100.0 * (1.0 - usual / recorded));
        }
        judge(&format!("{name}: throughput lost at 99 Hz"), mean(&losses), "%", 2.0);
        show("its standard error", standard_error(&losses), "%");
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn standard_error(values: &[f64]) -> f64 {
    let squares = Vec::from_iter(values.iter().map(|it| (it - mean(values)).powi(2)));
    (mean(&squares) / (values.len() - 1) as f64).sqrt()
}

/// Beyond what the recorder has at the start, which is mostly unwind tables and the probes' maps.
pub fn memory_under_churn(lab: &Lab) {
    let programs = source("tests/end_to_end/runtimes/programs");
    let programs = programs.display();
    lab.run(&format!("javac -d . {programs}/Churn.java")).ok();
    let dotnet = DotNet::sdk(10).compile(lab, "Churn", &format!("{programs}/Churn.cs"));
    let churning = [
        ("class loading", "java -Xmx16m -cp . Churn 600000".to_owned()),
        ("new Function", format!("node --expose-gc {programs}/churn.cjs 600000")),
        ("assembly loading", format!("{dotnet} 600000 assemblies")),
    ];
    let start = |(nth, (name, command)): (usize, (&'static str, String))| {
        let mut target = lab.start(&command).with_timeout(Duration::from_secs(900));
        target.await_line("ready");
        let recorder = lab.start_recording(&format!("-o {nth}.hotwait -p {}", target.pid()));
        // Building the tables takes more for a moment.
        std::thread::sleep(Duration::from_secs(3));
        let megabytes = vec![memory_with_maps(recorder.pid()) as f64 / 1e6];
        (name, target, recorder, megabytes)
    };
    let mut all = Vec::from_iter(churning.into_iter().enumerate().map(start));
    for _ in 0..CHURN_MINUTES {
        std::thread::sleep(Duration::from_secs(60));
        for (_, _, recorder, megabytes) in &mut all {
            megabytes.push(memory_with_maps(recorder.pid()) as f64 / 1e6);
        }
    }
    for (name, _target, recorder, megabytes) in all {
        show(&format!("{name}: the recorder at the start"), megabytes[0], "MB");
        for (minutes, now) in megabytes.iter().enumerate().skip(1) {
            judge(&format!("more after {minutes} min at 999 Hz"), now - megabytes[0], "MB", 30.0);
        }
        recorder.with_timeout(Duration::from_secs(600)).interrupt().ok();
    }
}

/// The share of the samples in which each function is on the stack.
pub type Shares = BTreeMap<String, f64>;

pub fn shares<'a>(stacks: impl Iterator<Item = (Vec<&'a str>, u64)>, root: &str) -> Shares {
    let (mut sums, mut total) = (Shares::new(), 0.0);
    for (mut stack, weight) in stacks.filter(|(stack, _)| stack.contains(&root)) {
        stack.sort_unstable();
        stack.dedup();
        stack.into_iter().for_each(|it| *sums.entry(it.to_owned()).or_default() += weight as f64);
        total += weight as f64;
    }
    sums.into_iter().map(|(name, sum)| (name, 100.0 * sum / total)).collect()
}

/// Both profile one run. The functions are the peer's heaviest by their own samples.
pub fn agreement(lab: &Lab) {
    let [(_, javac), (_, tsc), ..] = compilers(lab);
    let flight_recorder = "java -XX:FlightRecorderOptions=stackdepth=1024 \
        -XX:StartFlightRecording=filename=peer.jfr,jdk.ExecutionSample#period=10ms";
    let print = "jfr print --events jdk.ExecutionSample --stack-depth 1024 peer.jfr |
        awk '/stackTrace/ { stack = \"\" } /line:/ { sub(/\\(.*/, \"\"); stack = $1 \";\" stack } /^}/ { print stack, 1 }'";
    let fold = format!("node {}", source("tests/bench/programs/fold.cjs").display());
    for (name, command, root, folded_by_peer) in [
        ("Flight Recorder", javac.replacen("java", flight_recorder, 1), "Compile.round", print),
        (
            "--cpu-prof",
            tsc.replacen("node", "node --cpu-prof --cpu-prof-name peer", 1),
            "round",
            &fold,
        ),
    ] {
        let script = format!("seq 25 | hotwait record --no-waits -- {command} >/dev/null");
        let ours = lab.recorded(lab.shell(&script).ok()).folded("cpu");
        // Neither peer sees a collection, nor Flight Recorder any work in the JVM itself.
        let is_seen =
            |stack: &str| !stack.contains("Heap::CollectGarbage") && !stack.contains("Runtime::");
        let names = |stack| {
            Vec::from_iter(str::split(stack, ';').filter_map(|it| it.split(['(', ' ']).next()))
        };
        let ours = shares(
            ours.stacks().filter(|it| is_seen(it.0)).map(|(it, weight)| (names(it), weight)),
            root,
        );
        let peers = hotwait_tests::Folded::parse(&lab.shell(folded_by_peer).ok().stdout);
        let leaves = peers.stacks().filter_map(|(it, weight)| {
            Some((vec![root, names(it).into_iter().rfind(|it| !it.is_empty())?], weight))
        });
        let mut top = Vec::from_iter(shares(leaves, root).into_iter().filter(|it| it.0 != root));
        top.sort_by(|a, b| b.1.total_cmp(&a.1));
        let theirs = shares(peers.stacks().map(|(it, weight)| (names(it), weight)), root);
        let differences = top.iter().filter_map(|(function, _)| {
            Some((theirs.get(function)? - ours.get(function).unwrap_or(&0.0)).abs())
        });
        let differences = Vec::from_iter(differences.take(TOP_FUNCTIONS));
        show(&format!("{name}: its samples"), peers.total() as f64, "");
        show(
            "median difference in its top 20 functions' totals",
            median(differences.clone()),
            "points",
        );
        show("largest difference", differences.into_iter().fold(0.0, f64::max), "points");
    }
}
