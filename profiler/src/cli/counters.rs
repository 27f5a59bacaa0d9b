//! `hotwait counters`

use super::destination::Destination;
use anyhow::{Result, ensure};
use hotwait_record::bpf::counters::{Counter, Event, Family, has_pmu};
use hotwait_report::render::Table;
use hotwait_sys::procfs::sysctl;
use hotwait_text::thousands;

#[derive(clap::Args)]
#[command(after_help = "Each is opened to see whether it can be sampled.

Examples:
  sudo hotwait counters
  sudo hotwait record --counter cycles --counter instructions -- xz -k big.file")]
pub struct Arguments {}

pub fn run() -> Result<()> {
    let usable: Vec<Event> = Event::all()
        .into_iter()
        .filter(|it| Counter::of(it.clone()).can_be_opened().is_ok())
        .collect();
    ensure!(
        !usable.is_empty(),
        "no counter can be opened (kernel.perf_event_paranoid is {})\n  Run hotwait with sudo, or with CAP_PERFMON.",
        sysctl("perf_event_paranoid").unwrap_or(0)
    );
    let row = |event: &Event| {
        let family = match event.family {
            Family::Hardware => "hardware",
            Family::Cache => "cache",
            Family::Pmu | Family::Raw => "the PMU's own",
            Family::Software => "software",
        };
        event
            .periods
            .map(thousands)
            .into_iter()
            .chain([family.to_owned(), event.name.clone()])
            .collect()
    };
    let mut table = Table::new(&[">LOW", ">NORMAL", ">HIGH", "KIND", "COUNTER"]);
    table.add_some(usable.iter().map(row), usize::MAX);
    let note = if has_pmu() {
        "Any other of the PMU's events is rNNNN, with its code in hexadecimal."
    } else {
        "This machine has no hardware counters (no PMU: usual in virtual machines). CPU sampling needs none."
    };
    Destination::stdout().write(|out| {
        table.write(
            "For --counter NAME[/PERIOD], with the default period (events per sample) at each resolution",
            out,
        )?;
        writeln!(out, "\n{note}")
    })
}
