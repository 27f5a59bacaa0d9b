//! The times that a user names.

/// Times of day and dates are on the clock of the machine that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    SinceStart { ns: u64 },
    BeforeEnd { ns: u64 },
    TimeOfDay { ns: u64 },
    Date { local_ns: u64 },
    Unix { ns: u64 },
}

/// From, and to.
pub type TimeRange = [Option<Moment>; 2];
