//! Thinning the waits that repeat.
//!
//! A wait's *site* is what tells it from others without a stack: where its thread entered the kernel,
//! and about how long it lasted. Each site may take stacks at a certain rate, and has a burst to start
//! with, so a rare one takes them all. Each stack that it owes beyond that burst moves it one level of
//! [instants](crate::instants) up, which halves what it asks for.

use crate::account::{TimeRange, WaitPhase};
use crate::frame::mix;
use crate::instants::{Instants, PERIOD_NS};
use bytemuck::{Pod, Zeroable};

pub const BUCKET_BITS: u32 = 11;
/// The stacks that a site may take ahead of its rate.
pub const BURST: u64 = 12;
/// A thread has few waits of this length, so each can be given some care.
pub const LONG_WAIT_NS: u64 = 1 << 24;
/// Every site earns a stack in this time, so one that is rarer keeps them all.
const MOST_COST_NS: u64 = 2_000_000_000;
/// About 16 seconds.
const HIGHEST_LEVEL: u32 = 14;
/// A debt is forgiven after this long without a stack. The recorder keeps a site's stacks for longer.
const LONGEST_SILENCE_NS: u64 = 30_000_000_000;
/// Debts and the mean level are kept in such parts of one.
const ONE: u64 = 256;

/// Waits of one site are within a factor of four of each other, or all under the threshold. Never 0.
#[inline(always)]
pub fn site_of(place: u64, is_blocked: bool, phase: &WaitPhase) -> u32 {
    let length_ns = if phase.is_sampled != 0 { 0 } else { phase.range.length() };
    let class = u64::from(log2(length_ns >> 18) / 2);
    (mix(place, class << 56) >> 34) as u32 | 1 << (30 + u32::from(is_blocked))
}

/// Forked processes and the threads of a pool share it, as their code and their stacks lie alike in
/// their pages.
#[inline(always)]
pub fn place_of_sleep(code: u64, sp: u64, call: i32, task_state: u32) -> u64 {
    // `TASK_INTERRUPTIBLE` and `TASK_FREEZABLE`. They are gone when a wake-up is noticed late, and a
    // loop that seemed to have slept elsewhere would be in the middle of a request.
    const ORDINARY_SLEEP: u32 = 0x2001;
    let state = u64::from(task_state & 0xffff & !ORDINARY_SLEEP);
    mix(code, (sp % 4096) << 48 | state << 32 | u64::from(call as u32))
}

pub const fn is_of_blocked(site: u32) -> bool {
    site >> 31 != 0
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
    /// In stacks, as of the last picture.
    debt: u32,
    /// When the first stack of that picture was taken, and at which level.
    picture_ns: u64,
    level: u32,
    mean_level: u32,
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
            if site.picture_ns < self.0[quietest % 4].picture_ns {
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
        // A wait that went on during the last picture goes by its level, or that would lack some threads.
        let is_later = range.start_ns > self.picture_ns;
        let debt = self.debt_at(range.end_ns, interval_ns);
        let level = if is_later { level_of(debt) } else { self.level };
        let is_short = range.length() < instants.threshold_ns;
        let least_ns = if is_short { instants.stride_ns } else { instants.threshold_ns };
        let stride_ns = (PERIOD_NS << (level % 16)).max(least_ns);
        if !instants.covers(range, stride_ns) {
            return 0;
        }
        if is_later {
            (self.debt, self.picture_ns, self.level) = (debt as u32, range.end_ns, level);
            self.mean_level = (3 * self.mean_level + level * ONE as u32) / 4;
        }
        self.debt = self.debt.saturating_add(ONE as u32);
        stride_ns
    }

    #[inline(always)]
    fn debt_at(&self, now_ns: u64, interval_ns: u64) -> u64 {
        // A site with more time gets more stacks, though not in proportion.
        let halvings = (2 * self.mean_level / (3 * ONE as u32)).min(7);
        let cost_ns = (interval_ns >> halvings).min(MOST_COST_NS) | 1;
        match now_ns.saturating_sub(self.picture_ns) {
            LONGEST_SILENCE_NS.. => 0,
            since_ns => u64::from(self.debt).saturating_sub(since_ns * ONE / cost_ns),
        }
    }
}

#[inline(always)]
fn level_of(debt: u64) -> u32 {
    (debt / ONE + 1).saturating_sub(BURST).min(HIGHEST_LEVEL.into()) as u32
}
