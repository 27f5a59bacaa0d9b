//! The length from which every wait gets a stack.

use hotwait_common::settings::HIGHEST_AUTO_NS;

const LOWEST_AUTO_NS: u64 = 1_000_000;
/// For a command or a pid. A deep stack with cold caches costs up to 20 µs, so this keeps them to half
/// a percent of each CPU.
const STACKS_PER_CPU_SECOND: u64 = 250;
/// There, small machines get the budget of this many CPUs, or a few busy threads would exhaust it.
const FEWEST_CPUS: u32 = 8;
/// For the targets that are left running, such as a whole host.
const STACKS_PER_CPU_SECOND_ON_HOST: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    Auto,
    Fixed { ns: u64 },
}

/// Moves an automatic threshold to keep the stacks that are taken within a budget.
pub struct Governor {
    threshold_ns: u64,
    highest_ns: u64,
    /// An automatic threshold falls no lower.
    pub least_ns: u64,
    /// In stacks a second; `None` where the threshold is fixed.
    budget: Option<u64>,
    discards_short: bool,
    /// The count of stacks at the last look, and its time.
    last: Option<(u64, u64)>,
}

impl Governor {
    pub fn new(threshold: Option<Threshold>, discards_short: bool, is_frugal: bool) -> Self {
        let cpus = hotwait_sys::cpus::online_cpus();
        let budget = if is_frugal {
            STACKS_PER_CPU_SECOND_ON_HOST * u64::from(cpus)
        } else {
            STACKS_PER_CPU_SECOND * u64::from(cpus.max(FEWEST_CPUS))
        };
        let (threshold_ns, budget) = match threshold {
            Some(Threshold::Auto) => (LOWEST_AUTO_NS, Some(budget)),
            Some(Threshold::Fixed { ns }) => (ns, None),
            None => (0, None),
        };
        Self {
            threshold_ns,
            highest_ns: threshold_ns,
            least_ns: 0,
            budget,
            discards_short,
            last: None,
        }
    }

    pub fn threshold_ns(&self) -> u64 {
        self.threshold_ns
    }

    /// The waits after which the probes double the threshold by themselves, so that a burst need not
    /// wait for the next look; 0 for never.
    pub fn allowance(&self) -> u64 {
        self.budget.map_or(0, |budget| budget / 2)
    }

    /// Takes over what the probes have made of the threshold.
    pub fn catch_up(&mut self, threshold_ns: u64) {
        self.threshold_ns = threshold_ns;
        self.highest_ns = self.highest_ns.max(threshold_ns);
    }

    /// The shortest wait that gets a stack if it is open at the end.
    pub fn shortest_recorded_ns(&self) -> u64 {
        if self.discards_short { self.threshold_ns.max(1) } else { 1 }
    }

    /// The highest threshold since the last call.
    pub fn take_highest_ns(&mut self) -> u64 {
        std::mem::replace(&mut self.highest_ns, self.threshold_ns)
    }

    pub fn observe(&mut self, stacks: u64, now_ns: u64) {
        let (Some(budget), Some((before, then_ns))) =
            (self.budget, self.last.replace((stacks, now_ns)))
        else {
            return;
        };
        let rate =
            stacks.saturating_sub(before) * 1_000_000_000 / now_ns.saturating_sub(then_ns).max(1);
        // Powers of two, with room between the two steps, so that it settles.
        let wanted_ns = if rate > budget {
            self.threshold_ns.saturating_mul(2)
        } else if rate < budget / 3 {
            self.threshold_ns / 2
        } else {
            self.threshold_ns
        };
        self.threshold_ns = wanted_ns.max(self.least_ns).clamp(LOWEST_AUTO_NS, HIGHEST_AUTO_NS);
        self.highest_ns = self.highest_ns.max(self.threshold_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `threads` that do nothing but wait 2 ms at a time, and returns the last rate of stacks.
    fn run(governor: &mut Governor, threads: u64, ticks: u64) -> u64 {
        let (mut stacks, mut now_ns) = governor.last.unwrap_or_default();
        let mut rate = 0;
        for _ in 0..ticks {
            rate = threads * 1_000_000_000 / governor.threshold_ns().max(2_000_000);
            (stacks, now_ns) = (stacks + rate / 4, now_ns + 250_000_000);
            governor.observe(stacks, now_ns);
        }
        rate
    }

    #[test]
    fn auto_rises_under_load_and_comes_back() {
        let mut governor =
            Governor { budget: Some(4000), ..Governor::new(Some(Threshold::Auto), false, false) };
        assert!((1000..=4000).contains(&run(&mut governor, 500, 10)));
        run(&mut governor, 1, 12);
        assert_eq!(governor.threshold_ns(), LOWEST_AUTO_NS);
        assert!(governor.take_highest_ns() >= 125_000_000);
    }

    #[test]
    fn a_fixed_threshold_stays() {
        let mut governor = Governor::new(Some(Threshold::Fixed { ns: 0 }), false, false);
        run(&mut governor, 500, 6);
        assert_eq!(governor.threshold_ns(), 0);
    }
}
