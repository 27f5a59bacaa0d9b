//! The times that a user names.

pub const DAY_NS: u64 = 86_400_000_000_000;

/// A point in time as `--from` and `--to` give it. Times of day and dates are on the clock of the
/// machine that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSpec {
    SinceStart { ns: u64 },
    BeforeEnd { ns: u64 },
    TimeOfDay { ns: u64 },
    Date { local_ns: u64 },
    Unix { ns: u64 },
}

/// From, and to.
pub type TimeRange = [Option<TimeSpec>; 2];
