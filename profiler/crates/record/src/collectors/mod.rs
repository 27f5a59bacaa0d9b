//! One collector for each kind of thing that is recorded. [`Collector`] describes their life cycle.

mod causes;
mod collector;
mod commands;
mod counters;
mod deliveries;
mod events;
mod faults;
mod polls;
mod samples;
mod tasks;
mod threads;
mod totals;
mod uprobes;
mod wait_budget;
mod waits;

pub use collector::{Collector, Context, Input, Sweep, SweepKind};
pub use threads::has_user_code;

use crate::options::Options;
use anyhow::Result;

const SECOND_NS: u64 = 1_000_000_000;
/// An event whose stack has not come by this many sweeps that awaited no table will never get it.
const SWEEPS_FOR_STACK: u32 = 3;

/// Each step calls them in this order. The budget comes before the causes, which go by its stride.
const ALL: &[Constructor] = &[
    boxed::<samples::SampleCollector>,
    boxed::<wait_budget::WaitBudget>,
    boxed::<waits::WaitCollector>,
    boxed::<tasks::TaskCollector>,
    boxed::<causes::CauseCollector>,
    boxed::<deliveries::DeliveryCollector>,
    boxed::<polls::PollCollector>,
    boxed::<totals::TotalsCollector>,
    boxed::<commands::CommandCollector>,
    boxed::<counters::CounterCollector>,
    boxed::<faults::FaultCollector>,
    boxed::<uprobes::UprobeCollector>,
];

type Constructor = fn(&Options, &mut Context) -> Result<Option<Box<dyn Collector>>>;

fn boxed<C: Collector + 'static>(
    options: &Options,
    cx: &mut Context,
) -> Result<Option<Box<dyn Collector>>> {
    Ok(C::new(options, cx)?.map(|it| Box::new(it) as _))
}

/// Those that the options ask for.
pub fn create(options: &Options, cx: &mut Context) -> Result<Vec<Box<dyn Collector>>> {
    ALL.iter().filter_map(|new| new(options, cx).transpose()).collect()
}
