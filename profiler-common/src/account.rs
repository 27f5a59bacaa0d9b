//! Where all of one thread's time goes.
//!
//! ```text
//!            switch_out(blocks)            wake                switch_in
//! Running ----------------------> Blocked ------> Runnable ---------------> Running
//!    `-------------- switch_out(is preempted, yields) ------^
//! ```
//!
//! Each change books the time since the last one to the state that ends, so the three totals
//! always sum to the time observed.
//!
//! The kernel announces a wake-up (`sched_waking`) without waiting for the sleeper to leave its
//! CPU. So a wake-up counts only when it finds the thread blocked; and a thread that is switched
//! in while still blocked was woken before it left, and has been runnable all along. Or else the
//! wake-up was not announced, which the kernel's own count of its time in run queues shows.

use crate::barrier::barrier;
use bytemuck::{Pod, Zeroable};

#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Runnable,
    Blocked,
}

/// The time that is being recorded. Threads are followed before and after it, at no charge.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Window {
    pub start_ns: u64,
    pub stop_ns: u64,
}

impl Window {
    pub const NOT_STARTED: Self = Self { start_ns: u64::MAX, stop_ns: u64::MAX };

    pub const fn holds(&self, time_ns: u64) -> bool {
        self.start_ns <= time_ns && time_ns < self.stop_ns
    }

    #[inline(always)]
    pub fn clip(&self, from_ns: u64, to_ns: u64) -> TimeRange {
        let start_ns = from_ns.max(self.start_ns);
        TimeRange { start_ns, end_ns: to_ns.min(self.stop_ns).max(start_ns) }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct TimeRange {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl TimeRange {
    pub const fn length(&self) -> u64 {
        self.end_ns.wrapping_sub(self.start_ns)
    }
}

/// The exact time that a thread has spent in each state.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StateTimes {
    /// A sequence counter: the state in two bits, under the number of changes so far. A reader on
    /// another CPU has a true copy if this was the same before and after, and is not mid-change.
    pub sequence: u64,
    pub since_ns: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
}

impl StateTimes {
    const STATE_BITS: u64 = 3;

    /// `None` in the middle of a change.
    pub const fn state(&self) -> Option<State> {
        match self.sequence & Self::STATE_BITS {
            0 => Some(State::Running),
            1 => Some(State::Runnable),
            2 => Some(State::Blocked),
            _ => None,
        }
    }

    /// Whether the state is still the one that the thread was first given.
    pub const fn is_untouched(&self) -> bool {
        self.sequence < Self::STATE_BITS
    }

    /// Books the time up to `now_ns` as `spent`, and moves on to `next`.
    #[inline(always)]
    pub fn book(&mut self, spent: State, next: State, now_ns: u64, window: &Window) -> TimeRange {
        let sequence = self.sequence | Self::STATE_BITS;
        self.sequence = sequence;
        barrier(self);
        let range = window.clip(self.since_ns, now_ns);
        let total = match spent {
            State::Running => &mut self.running_ns,
            State::Runnable => &mut self.runnable_ns,
            State::Blocked => &mut self.blocked_ns,
        };
        *total = total.wrapping_add(range.length());
        self.since_ns = now_ns.max(self.since_ns);
        barrier(self);
        self.sequence = sequence.wrapping_add(1 + next as u64);
        range
    }
}

/// The blocked or the runnable part of one absence from the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct WaitPhase {
    pub range: TimeRange,
    /// The time that it stands for; 0 if it is not to be recorded.
    pub weight_ns: u64,
    /// Whether it stands for other short waits too.
    pub is_sampled: u32,
    /// 0 unless it was up to its [site](crate::site) whether it gets a stack.
    pub site: u32,
    /// How far apart the instants lay at which that site took stacks; 0 if it covered none of them.
    pub stride_ns: u64,
}

impl WaitPhase {
    pub const fn exact(range: TimeRange) -> Self {
        Self { range, weight_ns: range.length(), is_sampled: 0, site: 0, stride_ns: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndedWait {
    pub range: TimeRange,
    pub is_blocked: bool,
    /// A sweep has reported it as open, so it must be closed exactly.
    pub is_announced: bool,
}

/// The kernel's clock for run queues lags by up to about this much.
const SHORTEST_MISSED_SLEEP_NS: u64 = 200_000;
/// Queue times are kept in units of about a microsecond.
const QUEUE_TIME_BITS: u32 = 10;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Account {
    pub times: StateTimes,
    /// The kernel's count of the thread's time in run queues, as it left the CPU.
    queue_time: u32,
    /// The low bits of the sequence counter, plus one, at which a sweep reported the wait as open.
    announced: u16,
    /// A bit for each site at which it has waited, shared by many sites.
    visited: u16,
}

impl Account {
    /// Returns the unbroken run that ends.
    #[inline(always)]
    pub fn switch_out(&mut self, blocks: bool, now_ns: u64, window: &Window) -> TimeRange {
        let next = if blocks { State::Blocked } else { State::Runnable };
        self.times.book(State::Running, next, now_ns, window)
    }

    #[inline(always)]
    pub fn wake(&mut self, now_ns: u64, window: &Window) -> Option<EndedWait> {
        let is_blocked = self.times.state() == Some(State::Blocked);
        is_blocked.then(|| self.end_wait(State::Blocked, State::Runnable, now_ns, window))
    }

    #[inline(always)]
    pub fn switch_in(&mut self, now_ns: u64, window: &Window) -> Option<EndedWait> {
        let has_waited = self.times.state() != Some(State::Running);
        has_waited.then(|| self.end_wait(State::Runnable, State::Running, now_ns, window))
    }

    #[inline(always)]
    pub fn note_queue_time(&mut self, queue_time_ns: u64) {
        self.queue_time = (queue_time_ns >> QUEUE_TIME_BITS) as u32;
    }

    /// For a thread that wants a CPU and is still booked as blocked: when it was woken, if it has slept.
    #[inline(always)]
    pub fn missed_wake(&self, queue_time_ns: Option<u64>, now_ns: u64) -> Option<u64> {
        let units = ((queue_time_ns? >> QUEUE_TIME_BITS) as u32).wrapping_sub(self.queue_time);
        let woken_ns = now_ns.saturating_sub(u64::from(units) << QUEUE_TIME_BITS);
        (woken_ns >= self.times.since_ns.wrapping_add(SHORTEST_MISSED_SLEEP_NS)).then_some(woken_ns)
    }

    pub const fn is_announced(&self) -> bool {
        self.announced == (self.times.sequence as u16).wrapping_add(1) && self.announced != 0
    }

    /// `sequence` is that of the wait.
    pub const fn announce(&mut self, sequence: u64) {
        self.announced = (sequence as u16).wrapping_add(1);
    }

    pub const fn retract(&mut self) {
        self.announced = 0;
    }

    /// Returns true if the thread has surely not waited at this site before.
    #[inline(always)]
    pub fn visit(&mut self, site: u32) -> bool {
        let bit = 1 << ((site >> 16) % u16::BITS);
        let is_first = self.visited & bit == 0;
        self.visited |= bit;
        is_first
    }

    #[inline(always)]
    fn end_wait(&mut self, spent: State, next: State, now_ns: u64, window: &Window) -> EndedWait {
        let is_announced = self.is_announced();
        self.retract();
        let range = self.times.book(spent, next, now_ns, window);
        EndedWait { range, is_blocked: spent == State::Blocked, is_announced }
    }
}
