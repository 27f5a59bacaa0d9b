//! Thinning the waits that repeat.
//!
//! A wait's *site* is what tells it from others without a stack: where its thread entered the kernel,
//! and about how long it lasted. Each site may take stacks at a certain rate, and has a burst to start
//! with, so a rare one takes them all. One that asks for more moves to a higher level of
//! [instants](crate::instants), and comes down again as it pays off its debt.

use crate::account::{TimeRange, WaitPhase};
use crate::frame::mix;
use crate::instants::Instants;
use bytemuck::{Pod, Zeroable};

pub const BUCKET_BITS: u32 = 11;
/// The stacks that a site may take ahead of its rate.
pub const BURST: u64 = 12;
/// Every site earns a stack in this time, so one that is rarer keeps them all.
const MOST_COST_NS: u64 = 2_000_000_000;
/// About 16 seconds.
const HIGHEST_LEVEL: u32 = 14;
/// The recorder keeps a site's stacks for longer than a debt can last.
const MOST_DEBT_NS: u64 = BURST * MOST_COST_NS;

/// Waits of one site are within a factor of four of each other, or all under the threshold. Never 0.
#[inline(always)]
pub fn site_of(place: u64, is_blocked: bool, phase: &WaitPhase) -> u32 {
    let length_ns = if phase.is_sampled != 0 { 0 } else { phase.range.length() };
    let class = u64::from(log2(length_ns >> 18) / 2);
    (mix(place, class << 56) >> 34) as u32 | 1 << (30 + u32::from(is_blocked))
}

#[inline(always)]
fn log2(number: u64) -> u32 {
    (number | 1).ilog2()
}

/// The sites whose numbers end alike.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Bucket([Site; 4]);

/// CPUs share it without a lock: a lost update costs a stack, and no time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Site {
    number: u32,
    level: u32,
    /// When its rate will have made up for the stacks that it took.
    paid_until_ns: u64,
    /// When it went beyond its burst, or 0.
    overdrawn_ns: u64,
}

impl Bucket {
    /// A new site takes the place of the one that has been quiet for longest.
    #[inline(always)]
    pub fn place_of(&mut self, number: u32) -> usize {
        let mut quietest = 0;
        for (index, site) in self.0.iter().enumerate() {
            if site.number == number {
                return index;
            }
            if site.paid_until_ns < self.0[quietest % 4].paid_until_ns {
                quietest = index;
            }
        }
        self.0[quietest % 4] = Site { number, ..Site::default() };
        quietest
    }

    #[inline(always)]
    pub fn site(&mut self, place: usize) -> &mut Site {
        &mut self.0[place % 4]
    }
}

impl Site {
    /// If the wait is to have its stack: how far apart the instants lie of which it covers one.
    /// `interval_ns` is the time in which a light site earns a stack.
    #[inline(always)]
    pub fn take(&mut self, range: &TimeRange, instants: &Instants, interval_ns: u64) -> u64 {
        let now_ns = range.end_ns;
        if self.paid_until_ns < now_ns {
            self.lower(now_ns, interval_ns);
        } else if self.overdrawn_ns != 0 && range.start_ns > self.overdrawn_ns {
            // Not before, or the picture in which that happened would lack some threads.
            self.raise(range, instants.period_ns, interval_ns);
        }
        let stride_ns = (instants.period_ns << (self.level % 16)).max(instants.threshold_ns);
        if !instants.covers(range, stride_ns) {
            return 0;
        }
        let cost_ns = self.cost_ns(interval_ns);
        let debt_ns = self.paid_until_ns.saturating_sub(now_ns).wrapping_add(cost_ns);
        self.paid_until_ns = now_ns.wrapping_add(debt_ns.min(MOST_DEBT_NS));
        if self.overdrawn_ns == 0 && debt_ns >= BURST * cost_ns {
            self.overdrawn_ns = now_ns;
        }
        stride_ns
    }

    /// A site with more time gets more stacks, by about the square root.
    #[inline(always)]
    fn cost_ns(&self, interval_ns: u64) -> u64 {
        (interval_ns >> (self.level / 2).min(5)).min(MOST_COST_NS) | 1
    }

    #[inline(always)]
    fn lower(&mut self, now_ns: u64, interval_ns: u64) {
        let step_ns = self.cost_ns(interval_ns).wrapping_mul(BURST / 2) | 1;
        let steps = 1 + (now_ns - self.paid_until_ns) / step_ns;
        self.level = u64::from(self.level).saturating_sub(steps) as u32;
        let trial_ns = if self.level == 0 { 0 } else { step_ns };
        (self.paid_until_ns, self.overdrawn_ns) = (now_ns.wrapping_add(trial_ns), 0);
    }

    #[inline(always)]
    fn raise(&mut self, range: &TimeRange, period_ns: u64, interval_ns: u64) {
        let owed = (self.paid_until_ns - range.end_ns) / self.cost_ns(interval_ns);
        // Below this level, every wait of its length covers an instant.
        let least = log2(range.length().checked_div(period_ns).unwrap_or(0));
        self.level = (self.level.max(least) + 1 + log2(owed / BURST)).min(HIGHEST_LEVEL);
        let debt_ns = owed.wrapping_mul(self.cost_ns(interval_ns));
        (self.paid_until_ns, self.overdrawn_ns) = (range.end_ns.wrapping_add(debt_ns), 0);
    }
}
