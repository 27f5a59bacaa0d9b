//! Arithmetic on a thread's totals, for a recording that is cut into files and joined again.

use crate::schema::{ThreadState, Totals};

impl Totals {
    /// As they are at a later time, if the thread stays in its state.
    pub fn at(mut self, time_ns: u64) -> Self {
        let since_ns = time_ns.saturating_sub(self.time_ns);
        let spent_ns = match self.state() {
            ThreadState::Running => &mut self.running_ns,
            ThreadState::Runnable => &mut self.runnable_ns,
            ThreadState::Blocked => &mut self.blocked_ns,
            ThreadState::Ended => return self,
        };
        *spent_ns = spent_ns.saturating_add(since_ns);
        Self { time_ns: self.time_ns + since_ns, ..self }
    }

    /// Combines the fields that add up over time. The others are its own.
    pub fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        let both = |field: fn(&Self) -> u64| how(field(&self), field(&other));
        Self {
            summed_ns: both(|it| it.summed_ns),
            running_ns: both(|it| it.running_ns),
            runnable_ns: both(|it| it.runnable_ns),
            blocked_ns: both(|it| it.blocked_ns),
            discarded_ns: both(|it| it.discarded_ns),
            probe_ns: both(|it| it.probe_ns),
            user_ticks_ns: both(|it| it.user_ticks_ns),
            system_ticks_ns: both(|it| it.system_ticks_ns),
            minor_faults: both(|it| it.minor_faults),
            major_faults: both(|it| it.major_faults),
            voluntary_switches: both(|it| it.voluntary_switches),
            involuntary_switches: both(|it| it.involuntary_switches),
            read_bytes: both(|it| it.read_bytes),
            written_bytes: both(|it| it.written_bytes),
            disk_read_bytes: both(|it| it.disk_read_bytes),
            disk_written_bytes: both(|it| it.disk_written_bytes),
            ..self
        }
    }
}
