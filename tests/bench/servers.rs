//! Busy servers, each recorded as a whole host in a PID namespace of its own.

use crate::{judge, median, show};
use hotwait_tests::{Lab, Recorded, list, number};
use serde_json::Value;
use std::time::Duration;

const PAIRS: usize = 12;

/// Follows a script that starts a server and defines `load SECONDS`, which prints the throughput. Which
/// of a pair comes first alternates, as a server's speed drifts.
fn measurements() -> String {
    format!(
        r#"load 5 >/dev/null
        alone() {{ echo alone$1=$(load 5); }}
        recorded() {{ record; echo recorded$1=$(load 5); stop 2>/dev/null; }}
        for pair in $(seq 0 2 {last}); do alone $pair; recorded $pair; recorded $((pair + 1)); alone $((pair + 1)); done
        for seconds in 10 60; do
            load $((seconds + 3)) >/dev/null & loader=$!
            sleep 1; hotwait record -d ${{seconds}}s -o $seconds.hotwait; wait $loader
        done"#,
        last = PAIRS - 1
    )
}

fn measure<'a>(lab: &'a Lab, script: &str) -> Recorded<'a> {
    lab.recorded(lab.start_isolated(script).with_timeout(Duration::from_secs(600)).finish())
}

pub fn postgres(lab: &Lab) {
    lab.open_to_all();
    let recorded = measure(
        lab,
        &format!(
            r#"export PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :) PGHOST=$PWD PGUSER=nobody PGDATABASE=postgres
        server() {{ setpriv --reuid nobody --regid nogroup --clear-groups "$@" >/dev/null; }}
        server initdb -D data; server pg_ctl -D data -l server.log -o "-h '' -k $PWD" start
        pgbench -i -q -s 16
        load() {{ pgbench -c 16 -T $1 | sed -n 's/^tps = \([0-9]*\).*/\1/p'; }}
        {}
        server pg_ctl -D data stop"#,
            measurements()
        ),
    );
    show_throughput(&recorded);
    show_cost(&recorded, 10, |what, percent| show(what, percent, "%"));
    show_cost(&recorded, 60, |what, percent| judge(what, percent, "%", 1.0));
    let bytes = std::fs::metadata(lab.path("60.hotwait")).unwrap().len();
    judge("the capture of 60 s", bytes as f64 / 1e6, "MB", 3.0);
}

/// redis-benchmark runs for a number of requests, so the server's own count gives the throughput.
pub fn redis(lab: &Lab) {
    let recorded = measure(
        lab,
        &format!(
            r#"redis-server --port 0 --unixsocket $PWD/socket --save '' >/dev/null &
        await test -S socket
        served() {{ redis-cli -s socket info stats | sed -n 's/^total_commands_processed:\([0-9]*\).*/\1/p'; }}
        load() {{
            before=$(served)
            timeout $1 redis-benchmark -s socket -c 50 -n 2000000000 -t set -q >/dev/null || true
            echo $((($(served) - before) / $1))
        }}
        {}
        redis-cli -s socket shutdown"#,
            measurements()
        ),
    );
    show_throughput(&recorded);
    show_cost(&recorded, 60, |what, percent| show(what, percent, "%"));
}

fn show_throughput(recorded: &Recorded) {
    let pair =
        |nth| ["alone", "recorded"].map(|it| recorded.measured(&format!("{it}{nth}")) as f64);
    let pairs: Vec<[f64; 2]> = (0..PAIRS).map(pair).collect();
    show("requests a second, alone", median(pairs.iter().map(|it| it[0])), "");
    show_losses(&pairs, 2.5);
}

/// A pair is the throughput alone, and that while recorded. `most` is the budget, in percent.
pub fn show_losses(pairs: &[[f64; 2]], most: f64) {
    let mut lost: Vec<f64> =
        pairs.iter().map(|[alone, with]| 100.0 * (1.0 - with / alone)).collect();
    lost.sort_by(f64::total_cmp);
    judge("throughput lost, the median of the pairs", median(lost.clone()), "%", most);
    show("  their lower quartile", lost[lost.len() / 4], "%");
    show("  their upper quartile", lost[lost.len() - 1 - lost.len() / 4], "%");
}

fn show_cost(recorded: &Recorded, seconds: u32, total: impl Fn(&str, f64)) {
    let summary = recorded.json(&format!("summary {seconds}.hotwait"));
    let elapsed_us = number(&summary["recording"]["elapsed_us"]) as f64;
    let machine_us = elapsed_us * number(&summary["host"]["cpus"]) as f64;
    let [probes, recorder] = ["bpf_us", "user_space_us"]
        .map(|field| 100.0 * number(&summary["cost"][field]) as f64 / machine_us);
    total(&format!("hotwait's share of the machine over {seconds} s"), probes + recorder);
    show("  the probes", probes, "%");
    show("  the recorder", recorder, "%");
    let switches =
        |it: &Value| number(&it["voluntary_switches"]) + number(&it["involuntary_switches"]);
    let switches: u64 = list(&summary["processes"]).iter().map(switches).sum();
    show("  context switches a second", switches as f64 * 1e6 / elapsed_us, "");
}
