//! What hotwait costs, beside its peers in the same run or against a budget. `cargo xtask bench`
//! runs this as root. docs/performance.md has the figures and says what each means.

mod html;
mod interpreters;
mod managed;
mod memory;
mod overhead;
mod servers;
mod soak;
mod tasks;
mod turnaround;

use hotwait_tests::Lab;

type Benchmark = fn(&Lab);

const ALL: [(&str, Benchmark); 17] = [
    ("switch", overhead::per_switch),
    ("sample", overhead::per_sample),
    ("answer", turnaround::time_to_an_answer),
    ("start", turnaround::start),
    ("postgres", servers::postgres),
    ("redis", servers::redis),
    ("memory", memory::memory),
    ("report", turnaround::large_report),
    ("causes", turnaround::causes_of_a_crowd),
    ("html", html::busy_host),
    ("managed", managed::throughput),
    ("churn", managed::memory_under_churn),
    ("agreement", managed::agreement),
    ("interpreters", interpreters::real_programs),
    ("tasks", tasks::crowds),
    ("budget", soak::budget),
    (BY_NAME_ONLY, soak::soak),
];
/// It takes 70 minutes.
const BY_NAME_ONLY: &str = "soak";

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| ALL.iter().all(|(known, _)| known != name)) {
        eprintln!(
            "there is no benchmark `{unknown}`: choose among {}",
            ALL.map(|(name, _)| name).join(", ")
        );
        std::process::exit(2);
    }
    for (name, benchmark) in ALL {
        if wanted.is_empty() && name != BY_NAME_ONLY || wanted.iter().any(|it| it == name) {
            println!("{name}");
            benchmark(&Lab::default());
        }
    }
}

fn show(what: &str, value: f64, unit: &str) {
    println!("  {what:<52} {value:>10.4} {unit}");
}

fn judge(what: &str, value: f64, unit: &str, most: f64) {
    let verdict = if value <= most { "within" } else { "OVER" };
    println!("  {what:<52} {value:>10.4} {unit:<3} {verdict} {most}");
}

fn judge_at_least(what: &str, value: f64, unit: &str, least: f64) {
    let verdict = if value >= least { "reaches" } else { "UNDER" };
    println!("  {what:<52} {value:>10.4} {unit:<3} {verdict} {least}");
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
