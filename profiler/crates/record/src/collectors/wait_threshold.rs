//! The length from which every wait gets a stack.

use super::collector::{Collector, Context, SweepKind};
use crate::options::{Options, Threshold};
use anyhow::Result;
use hotwait_capture::schema::Health;
use hotwait_common::counter::Counter;
use hotwait_common::settings::HIGHEST_AUTO_NS;

const LOWEST_AUTO_NS: u64 = 1_000_000;
/// For a command or a pid. A deep stack with cold caches costs up to 20 µs, so this keeps them to half
/// a percent of each CPU.
const STACKS_PER_CPU_SECOND: u64 = 250;
/// There, small machines get the budget of this many CPUs, or a few busy threads would exhaust it.
const FEWEST_CPUS: u32 = 8;
/// For the targets that are left running, such as a whole host.
const STACKS_PER_CPU_SECOND_ON_HOST: u64 = 100;
/// An open wait gets its stack once it is this old. Most end sooner, and are spared the work.
const OPEN_WAIT_NS: u64 = 500_000_000;

/// Moves an automatic threshold to keep the stacks that are taken within a budget.
pub struct ThresholdController {
    threshold_ns: u64,
    /// In this chunk.
    highest_ns: u64,
    /// An automatic threshold falls no lower.
    least_ns: u64,
    /// In stacks a second; `None` where the threshold is fixed.
    budget: Option<u64>,
    discards_short: bool,
    /// The count of stacks at the last tick, and its time.
    last: Option<(u64, u64)>,
}

impl Collector for ThresholdController {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        let is_focused = options.target.is_focused();
        let controller = Self::with(options.threshold, options.discards_short_waits, !is_focused);
        controller.write_threshold(cx);
        Ok(Some(controller))
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        self.read_threshold(cx);
        self.least_ns = cx.sink.least_wait_threshold_ns();
        self.observe(cx.backend.counters()?[Counter::WaitStacks], cx.backend.now_ns());
        self.write_threshold(cx);
        Ok(())
    }

    fn begin_sweep(&mut self, kind: SweepKind, cx: &mut Context) {
        let shortest_open_ns = match kind {
            SweepKind::Discovery => return,
            SweepKind::Periodic => self.threshold_ns.max(OPEN_WAIT_NS),
            SweepKind::Final if self.discards_short => self.threshold_ns.max(1),
            SweepKind::Final => 1,
        };
        cx.backend.control(|it| it.announce_waits_over(shortest_open_ns));
    }

    fn end_chunk(&mut self, health: &mut Health, _: &mut Context) -> Result<()> {
        health.wait_threshold_ns = std::mem::replace(&mut self.highest_ns, self.threshold_ns);
        Ok(())
    }

    fn stop(&mut self, cx: &mut Context) {
        self.read_threshold(cx);
    }
}

impl ThresholdController {
    fn with(threshold: Option<Threshold>, discards_short: bool, is_frugal: bool) -> Self {
        let cpus = hotwait_sys::cpus::count();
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

    fn write_threshold(&self, cx: &mut Context) {
        // After so many waits the probes double the threshold by themselves, so that a burst need not
        // wait for the next tick; 0 for never.
        let allowance = self.budget.map_or(0, |budget| budget / 2);
        cx.backend.control(|it| it.set_wait_threshold(self.threshold_ns, allowance));
    }

    /// Takes over what the probes have made of the threshold.
    fn read_threshold(&mut self, cx: &mut Context) {
        if let Some(threshold_ns) = cx.backend.control(|it| it.wait_threshold_ns()) {
            self.threshold_ns = threshold_ns;
            self.highest_ns = self.highest_ns.max(threshold_ns);
        }
    }

    fn observe(&mut self, stacks: u64, now_ns: u64) {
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
    fn run(controller: &mut ThresholdController, threads: u64, ticks: u64) -> u64 {
        let (mut stacks, mut now_ns) = controller.last.unwrap_or_default();
        let mut rate = 0;
        for _ in 0..ticks {
            rate = threads * 1_000_000_000 / controller.threshold_ns.max(2_000_000);
            (stacks, now_ns) = (stacks + rate / 4, now_ns + 250_000_000);
            controller.observe(stacks, now_ns);
        }
        rate
    }

    #[test]
    fn auto_rises_under_load_and_comes_back() {
        let mut controller = ThresholdController {
            budget: Some(4000),
            ..ThresholdController::with(Some(Threshold::Auto), false, false)
        };
        assert!((1000..=4000).contains(&run(&mut controller, 500, 10)));
        run(&mut controller, 1, 12);
        assert_eq!(controller.threshold_ns, LOWEST_AUTO_NS);
        assert!(controller.highest_ns >= 125_000_000);
    }

    #[test]
    fn a_fixed_threshold_stays() {
        let mut controller =
            ThresholdController::with(Some(Threshold::Fixed { ns: 0 }), false, false);
        run(&mut controller, 500, 6);
        assert_eq!(controller.threshold_ns, 0);
    }
}
