//! Keeping the stacks that are taken for waits, and the short waits that are sampled, within budgets.
//!
//! Sites that repeat give way first. The threshold rises only where rare sites alone are too many, as in
//! a storm of short processes.

use super::collector::{Collector, Context, Input, SweepKind};
use crate::options::{Options, Threshold};
use anyhow::Result;
use hotwait_capture::schema::Health;
use hotwait_common::counter::Counter;
use hotwait_common::instants::{Instants, PERIOD_NS};
use hotwait_common::message::{ThinnedWait, tag};

const MS: u64 = 1_000_000;
/// For a command or a pid. A deep stack with cold caches costs up to 20 µs, so this keeps them to half
/// a percent of each CPU.
const STACKS_PER_CPU_SECOND: u64 = 250;
/// There, small machines get the budget of this many CPUs, or a few busy threads would exhaust it.
const FEWEST_CPUS: u32 = 8;
/// For the targets that are left running, such as a whole host. No budget is lower.
const STACKS_PER_CPU_SECOND_ON_HOST: u64 = 50;
/// Short waits that are sampled without a stack, for each stack. One costs a few percent as much.
const SAMPLES_PER_STACK: u64 = 15;
/// They are sampled at no fewer than one instant in this many.
const MOST_SPACING: u64 = 8;
/// At first the budget is taken to be shared by this many light sites, or fewer heavy ones.
const SITES_OF_PROGRAM: u64 = 10;
const SITES_OF_HOST: u64 = 400;
/// However quiet it has been, a light site gets no more than one part in this many of the budget.
const FEWEST_SITES: u64 = 4;
const LONGEST_INTERVAL_NS: u64 = 32_000 * MS;
/// By itself the threshold rises to no more than this many periods.
const MOST_PERIODS: u64 = 16;
/// It does so after this many ticks in a row at four times the budget.
const TICKS_OF_A_STORM: u32 = 8;
/// An open wait gets its stack once it is this old. Most end sooner, and are spared the work.
pub const OPEN_WAIT_NS: u64 = 500 * MS;

pub struct WaitBudget {
    instants: Instants,
    /// The longest stride of this chunk.
    highest_ns: u64,
    discards_short: bool,
    /// `None` where the threshold is fixed.
    auto: Option<Controller>,
}

struct Controller {
    /// In stacks a second.
    budget: u64,
    /// The threshold, in periods.
    periods: u64,
    /// The stride, in periods.
    spacing: u64,
    /// Short waits are sampled about as often as the CPU is, at most.
    least_spacing: u64,
    /// The short waits that came without a stack since the last tick.
    samples: u64,
    interval_ns: u64,
    /// Stacks that the budget had left over, up to a second's. A pool's come all at once.
    credit: u64,
    ticks_over: u32,
    /// The count of stacks at the last tick, and its time.
    last: Option<(u64, u64)>,
}

pub fn stacks_a_second(options: &Options, cpus: u32) -> u64 {
    let of_host = STACKS_PER_CPU_SECOND_ON_HOST * u64::from(cpus);
    let of_focused = STACKS_PER_CPU_SECOND * u64::from(cpus.max(FEWEST_CPUS)) / options.lightness();
    if options.target.is_focused() { of_focused.max(of_host) } else { of_host }
}

impl Collector for WaitBudget {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        let budget = stacks_a_second(options, cx.recording.cpus);
        let sites = if options.target.is_focused() { SITES_OF_PROGRAM } else { SITES_OF_HOST };
        let (threshold_ns, auto) = match options.threshold {
            Some(Threshold::Auto) => {
                (PERIOD_NS, Some(Controller::new(budget, sites, options.lightness())))
            }
            Some(Threshold::Fixed { ns }) => (ns, None),
            None => (0, None),
        };
        cx.recording.instant_period_ns = if auto.is_some() { PERIOD_NS } else { 0 };
        let discards_short = options.discards_short_waits;
        cx.wait_stride_ns = auto.as_ref().map_or(0, |it| PERIOD_NS * it.spacing);
        let stride_ns = threshold_ns.max(cx.wait_stride_ns);
        let instants = Instants { origin_ns: 0, threshold_ns, stride_ns };
        let collector = Self { instants, highest_ns: stride_ns, discards_short, auto };
        collector.tell_probes(cx);
        Ok(Some(collector))
    }

    fn receive(&mut self, input: Input, _: &mut Context) {
        if let (Input::Message(message), Some(auto)) = (input, &mut self.auto)
            && let Some(wait) = message.decode_start::<ThinnedWait>(tag::THINNED)
        {
            auto.samples += u64::from(wait.is_sampled != 0 && wait.weight_ns != 0);
        }
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        let Some(auto) = &mut self.auto else { return Ok(()) };
        auto.observe(cx.backend.counters()[Counter::WaitStacks], cx.backend.now_ns());
        self.instants.threshold_ns = auto.threshold_ns(cx.sink.least_wait_threshold_ns());
        let before_ns = self.instants.stride_ns;
        self.instants.stride_ns = self.instants.threshold_ns.max(PERIOD_NS * auto.spacing);
        cx.wait_stride_ns = before_ns.max(self.instants.stride_ns);
        self.highest_ns = self.highest_ns.max(self.instants.stride_ns);
        self.tell_probes(cx);
        Ok(())
    }

    fn begin_sweep(&mut self, kind: SweepKind, cx: &mut Context) {
        let shortest_open_ns = match kind {
            SweepKind::Discovery => return,
            SweepKind::Periodic => self.instants.threshold_ns.max(OPEN_WAIT_NS),
            SweepKind::EndOfPart => self.instants.threshold_ns.max(1),
            SweepKind::Final if self.discards_short => self.instants.threshold_ns.max(1),
            SweepKind::Final => 1,
        };
        cx.backend.control(|it| it.announce_waits_over(shortest_open_ns));
    }

    fn end_chunk(&mut self, health: &mut Health, _: &mut Context) -> Result<()> {
        health.wait_threshold_ns = std::mem::replace(&mut self.highest_ns, self.instants.stride_ns);
        Ok(())
    }
}

impl WaitBudget {
    fn tell_probes(&self, cx: &mut Context) {
        let interval_ns = self.auto.as_ref().map_or(0, |it| it.interval_ns);
        cx.backend.control(|it| it.sample_waits(&self.instants, interval_ns));
    }
}

impl Controller {
    fn new(budget: u64, sites: u64, lightness: u64) -> Self {
        let least_spacing = (1 << lightness.ilog2()).min(MOST_SPACING);
        let interval_ns = sites * 1000 * MS / budget;
        Self {
            budget,
            periods: 1,
            spacing: least_spacing,
            least_spacing,
            samples: 0,
            interval_ns,
            credit: 0,
            ticks_over: 0,
            last: None,
        }
    }

    fn threshold_ns(&self, least_ns: u64) -> u64 {
        PERIOD_NS * self.periods.max(least_ns.div_ceil(PERIOD_NS).next_power_of_two())
    }

    /// Where they are so many, fewer still leave a small margin.
    fn space_samples(&mut self, length_ns: u64) {
        let rate = std::mem::take(&mut self.samples) * 1000 * MS / length_ns.max(1);
        if rate > SAMPLES_PER_STACK * self.budget {
            self.spacing = (2 * self.spacing).min(MOST_SPACING);
        } else if rate < SAMPLES_PER_STACK * self.budget / 3 {
            self.spacing = (self.spacing / 2).max(self.least_spacing);
        }
    }

    fn observe(&mut self, stacks: u64, now_ns: u64) {
        let Some((before, then_ns)) = self.last.replace((stacks, now_ns)) else { return };
        let (taken, length_ns) = (stacks.saturating_sub(before), now_ns.saturating_sub(then_ns));
        let rate = taken * 1000 * MS / length_ns.max(1);
        self.space_samples(length_ns);
        let allowed = self.credit + self.budget * length_ns / (1000 * MS);
        self.credit = allowed.saturating_sub(taken).min(self.budget);
        let is_storm = rate > 4 * self.budget && self.interval_ns == LONGEST_INTERVAL_NS;
        self.ticks_over = if is_storm { self.ticks_over + 1 } else { 0 };
        if self.ticks_over == TICKS_OF_A_STORM {
            (self.periods, self.ticks_over) = ((2 * self.periods).min(MOST_PERIODS), 0);
        }
        // There is room between the two steps, so that it settles.
        if taken > allowed {
            let wanted_ns = self.interval_ns * (rate * 5 / 4).min(8 * self.budget) / self.budget;
            self.interval_ns = wanted_ns.min(LONGEST_INTERVAL_NS);
        } else if rate < self.budget / 2 && self.periods > 1 {
            self.periods /= 2;
        } else if rate < self.budget * 2 / 3 && self.credit > self.budget / 2 {
            let least_ns = FEWEST_SITES * 1000 * MS / self.budget;
            self.interval_ns = (self.interval_ns * 4 / 5).max(least_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs some busy sites, and rare ones whose waits are of all lengths. Returns the last rate of stacks.
    fn run(controller: &mut Controller, busy_sites: u64, rare_a_second: u64, ticks: u64) -> u64 {
        let (mut stacks, mut now_ns) = controller.last.unwrap_or_default();
        let mut rate = 0;
        for _ in 0..ticks {
            rate = busy_sites * 1000 * MS / controller.interval_ns
                + rare_a_second / controller.periods;
            (stacks, now_ns) = (stacks + rate / 4, now_ns + 250 * MS);
            controller.observe(stacks, now_ns);
        }
        rate
    }

    #[test]
    fn busy_sites_share_the_budget_and_leave_the_threshold_alone() {
        let mut controller = Controller::new(2000, SITES_OF_PROGRAM, 1);
        for sites in [5000, 20] {
            assert!((1000..=2000).contains(&run(&mut controller, sites, 0, 60)));
            assert_eq!(controller.threshold_ns(0), PERIOD_NS);
        }
    }

    #[test]
    fn a_flood_of_short_waits_is_sampled_at_fewer_instants_while_it_lasts() {
        for (lightness, expected) in [(1, [4, 8, 1]), (3, [4, 8, 2]), (10, [8, 8, 8])] {
            let mut controller = Controller::new(100, SITES_OF_HOST, lightness);
            let spacings = [5000, 1_000_000, 100].map(|rate| {
                for _ in 0..5 {
                    controller.samples = rate / controller.spacing;
                    controller.space_samples(1000 * MS);
                }
                controller.spacing
            });
            assert_eq!(spacings, expected);
        }
    }

    #[test]
    fn a_storm_of_rare_waits_raises_the_threshold_a_little_and_for_a_while() {
        let mut controller = Controller::new(100, SITES_OF_HOST, 1);
        run(&mut controller, 0, 100_000, 100);
        assert_eq!(controller.threshold_ns(0), 16 * PERIOD_NS);
        run(&mut controller, 0, 10, 4);
        assert_eq!(
            [0, 10 * MS].map(|least| controller.threshold_ns(least)),
            [PERIOD_NS, 16 * PERIOD_NS]
        );
    }
}
