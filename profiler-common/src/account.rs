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
//! in while still blocked was woken before it left, and has been runnable all along.

use crate::barrier::barrier;
use crate::sampler::Sampler;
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

/// Which waits get a stack.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub window: Window,
    pub threshold_ns: u64,
    pub discards_short: bool,
}

/// The blocked or the runnable part of one absence from the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct WaitPhase {
    pub range: TimeRange,
    /// The time that it stands for; 0 if it is not to be recorded.
    pub weight_ns: u64,
    /// Whether it stands for other short waits too.
    pub is_sampled: u64,
}

impl WaitPhase {
    pub const fn exact(range: TimeRange) -> Self {
        Self { range, weight_ns: range.length(), is_sampled: 0 }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Account {
    pub times: StateTimes,
    /// The parts that await the thread's stack, which is taken as it resumes.
    pub blocked: WaitPhase,
    pub runnable: WaitPhase,
    /// The time of waits that were discarded as short.
    pub discarded_ns: u64,
    /// The sequence counter, plus one, at which a sweep reported the wait as open. That wait must be
    /// closed exactly, whatever the threshold has become.
    pub announced_sequence: u64,
    blocked_sampler: Sampler,
    runnable_sampler: Sampler,
}

impl Account {
    /// Returns the unbroken run that ends.
    #[inline(always)]
    pub fn switch_out(&mut self, blocks: bool, now_ns: u64, window: &Window) -> TimeRange {
        let next = if blocks { State::Blocked } else { State::Runnable };
        self.times.book(State::Running, next, now_ns, window)
    }

    /// Returns whether the wait is recorded, and so needs its waker.
    #[inline(always)]
    pub fn wake(&mut self, now_ns: u64, policy: &Policy, random: impl FnMut() -> u32) -> bool {
        if self.times.state() != Some(State::Blocked) {
            return false;
        }
        self.blocked = self.end_wait(State::Blocked, now_ns, policy, random);
        self.blocked.weight_ns != 0
    }

    #[inline(always)]
    pub fn switch_in(&mut self, now_ns: u64, policy: &Policy, random: impl FnMut() -> u32) {
        if self.times.state() != Some(State::Running) {
            self.runnable = self.end_wait(State::Runnable, now_ns, policy, random);
        }
    }

    /// The time that awaits a stack.
    pub const fn due_ns(&self) -> u64 {
        self.blocked.weight_ns.wrapping_add(self.runnable.weight_ns)
    }

    pub const fn settle(&mut self) {
        self.blocked.weight_ns = 0;
        self.runnable.weight_ns = 0;
    }

    pub const fn is_announced(&self) -> bool {
        self.announced_sequence == self.times.sequence.wrapping_add(1)
    }

    #[inline(always)]
    fn end_wait(
        &mut self,
        spent: State,
        now_ns: u64,
        policy: &Policy,
        random: impl FnMut() -> u32,
    ) -> WaitPhase {
        let is_announced = self.is_announced();
        let (next, sampler) = match spent {
            State::Blocked => (State::Runnable, &mut self.blocked_sampler),
            _ => (State::Running, &mut self.runnable_sampler),
        };
        let range = self.times.book(spent, next, now_ns, &policy.window);
        let length = range.length();
        if length >= policy.threshold_ns || is_announced {
            return WaitPhase::exact(range);
        }
        let mut weight_ns = 0;
        if policy.discards_short {
            self.discarded_ns = self.discarded_ns.wrapping_add(length);
        } else {
            weight_ns = sampler.weigh(length, policy.threshold_ns, random);
        }
        WaitPhase { range, weight_ns, is_sampled: 1 }
    }
}
