//! What a recording is asked to do.

use crate::bpf::counters::Counter;
use crate::bpf::probes::{ProbeConfig, Unwinding};
use crate::instrument::Pattern;
use crate::target::Target;
use std::time::Duration;

/// The frequency for a command or a pid, unless another is asked for.
pub const HIGH_HZ: u32 = 997;
const MOST_LIGHTNESS: u32 = 10;
pub const USUAL_CHUNK: Duration = Duration::from_secs(1);

pub struct Options {
    pub target: Target,
    pub follows_children: bool,
    pub duration: Option<Duration>,
    /// `None` without CPU samples.
    pub frequency: Option<u32>,
    /// `None` without waits.
    pub threshold: Option<Threshold>,
    pub discards_short_waits: bool,
    /// It applies only along with waits.
    pub reads_tasks: bool,
    pub unwinding: Unwinding,
    pub keeps_command_lines: bool,
    pub events: EventConfig,
    /// For their allocations.
    pub may_ask_runtimes: bool,
    /// The threads are swept once in each.
    pub chunk_length: Duration,
    /// Each chunk comes with the names of its frames, from symbol tables alone.
    pub is_live: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    /// About a millisecond, and longer waits are thinned where they repeat.
    Auto,
    /// Every wait from this length on gets a stack.
    Fixed { ns: u64 },
}

/// What is recorded beside CPU samples and waits.
#[derive(Clone, Default)]
pub struct EventConfig {
    pub counters: Vec<Counter>,
    pub faults: bool,
    pub allocation_period: Option<u64>,
    pub timed: Vec<Pattern>,
}

impl Options {
    pub(crate) fn has_uprobes(&self) -> bool {
        self.events.allocation_period.is_some() || !self.events.timed.is_empty()
    }

    /// Whoever samples a command or a pid less often than usual wants a lighter recording. So its budgets
    /// for waits are divided by this.
    pub(crate) fn lightness(&self) -> u64 {
        lightness(self.frequency.filter(|_| self.target.is_focused()))
    }

    pub(crate) fn config(&self) -> ProbeConfig {
        ProbeConfig {
            selection: self.target.selection(),
            keeps_command_lines: self.keeps_command_lines,
            follows_children: self.follows_children,
            starts_at_exec: matches!(self.target, Target::Command { .. }),
            frequency: self.frequency,
            records_waits: self.threshold.is_some(),
            discards_short_waits: self.discards_short_waits,
            thins_by_site: matches!(self.threshold, Some(Threshold::Auto)),
            unwinding: self.unwinding,
            counters: self.events.counters.clone(),
            records_faults: self.events.faults,
            allocation_period: self.events.allocation_period,
            times_calls: !self.events.timed.is_empty(),
        }
    }
}

fn lightness(frequency: Option<u32>) -> u64 {
    let hz = frequency.unwrap_or(HIGH_HZ).clamp(1, HIGH_HZ);
    ((HIGH_HZ + hz / 2) / hz).min(MOST_LIGHTNESS).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_frequency_lowers_the_budgets_to_a_tenth() {
        let frequencies = [None, Some(9973), Some(997), Some(499), Some(299), Some(99), Some(1)];
        assert_eq!(frequencies.map(lightness), [1, 1, 1, 2, 3, 10, 10]);
    }
}
