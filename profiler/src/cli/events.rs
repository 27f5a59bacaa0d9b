//! The flags that ask for more than CPU samples and waits.

use super::values;
use anyhow::Result;
use hotwait_common::event::source::MAX_COUNTERS;
use hotwait_record::EventConfig;
use hotwait_record::bpf::counters;
use hotwait_record::bpf::counters::{Counter, Event};
use hotwait_record::bpf::requirements;
use hotwait_record::instrument::Pattern;
use hotwait_report::model::CounterName;
use hotwait_text::failure::wrong_call;
use hotwait_text::{printable, thousands, warn};
use std::ffi::OsString;

const MAX_PERIOD: u64 = 1 << 40;

#[derive(clap::Args)]
#[command(next_help_heading = "More to collect")]
pub struct EventFlags {
    /// Also sample as this counter overflows: a name from `hotwait counters`, or rNNNN. PERIOD is a number of
    /// events, or low, normal or high resolution; repeatable
    #[arg(long, value_name = "NAME[/PERIOD]", value_parser = counter, value_delimiter = ',')]
    counter: Vec<Counter>,
    /// Page faults, with their addresses
    #[arg(long)]
    faults: bool,
    /// Allocations and their lifetimes, sampled once in this many bytes [default: 256KiB]
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "256KiB", value_parser = values::bytes)]
    alloc: Option<u64>,
    /// Count and time every call of FUNCTION or FILE:FUNCTION, in which * and ? are wildcards; repeatable
    #[arg(long, value_name = "FUNCTION")]
    time_calls: Vec<Pattern>,
}

impl EventFlags {
    pub fn are_given(&self) -> bool {
        !self.counter.is_empty() || self.faults || self.has_uprobes()
    }

    fn has_uprobes(&self) -> bool {
        self.alloc.is_some() || !self.time_calls.is_empty()
    }

    pub fn check(&self, has_target: bool, program: Option<&OsString>) -> Result<()> {
        let stray = program.and_then(|it| it.to_str()).filter(|it| values::bytes(it).is_ok());
        if let Some(bytes) = stray.filter(|_| self.alloc.is_some()) {
            return Err(wrong_call(format!(
                "{bytes} is taken for the command\n  Write --alloc={bytes}."
            )));
        }
        if self.has_uprobes() && !has_target {
            return Err(wrong_call(
                "--alloc and --time-calls put breakpoints into processes, and so need a target\n  \
                 Give -- COMMAND, -p PID, --comm, --container or --cgroup.",
            ));
        }
        if self.counter.len() > MAX_COUNTERS as usize {
            return Err(wrong_call(format!(
                "there are over {MAX_COUNTERS} counters\n  Record them in several runs."
            )));
        }
        let mut views: Vec<&str> = self
            .counter
            .iter()
            .map(|it| &*it.name)
            .chain(self.faults.then_some("faults"))
            .collect();
        views.sort_unstable();
        match views.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(wrong_call(format!(
                "`{}` is asked for twice, and has one view\n  Give it once.",
                pair[0]
            ))),
            None => Ok(()),
        }
    }

    /// Fails where this machine can't give them.
    pub fn config(&self) -> Result<EventConfig> {
        self.has_uprobes().then(requirements::uprobes).transpose()?;
        self.counter.iter().try_for_each(Counter::check)?;
        if !counters::fit_together(&self.counter) {
            warn(
                "the PMU can't count all of these at once: they will take turns, and their counts are scaled up",
            );
        }
        Ok(EventConfig {
            counters: self.counter.clone(),
            faults: self.faults,
            allocation_period: self.alloc,
            timed: self.time_calls.clone(),
        })
    }
}

fn counter(text: &str) -> Result<Counter, String> {
    let (name, period) = text.split_once('/').unwrap_or((text, "normal"));
    let event =
        Event::named(name).filter(|_| CounterName::from(name).is_ok()).ok_or_else(|| {
            let absent = if counters::has_pmu() {
                ""
            } else {
                " (this machine has no PMU, and so none of a PMU's own names)"
            };
            format!(
                "no counter is named {}{absent}. `hotwait counters` lists what works here",
                printable(name)
            )
        })?;
    let least = event.min_period();
    let period = match ["low", "normal", "high"].iter().position(|it| *it == period) {
        Some(resolution) => event.periods[resolution],
        None => {
            (period.parse().ok().filter(|it| (least..=MAX_PERIOD).contains(it))).ok_or(format!(
                "give a period of low, normal, high, or a whole number from {} to {}",
                thousands(least),
                thousands(MAX_PERIOD)
            ))?
        }
    };
    Ok(Counter { name: name.to_owned(), event, period })
}
