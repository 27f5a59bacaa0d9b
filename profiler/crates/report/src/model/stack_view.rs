//! What stacks can be weighed by, and grouped by.

use clap::ValueEnum;
use hotwait_text::printable;

pub type CounterName = arrayvec::ArrayString<60>;

/// `--view`, `--of` and `diff` take each of these, in every format. `events.rs` gives its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StackView {
    /// CPU samples
    Cpu,
    /// Microseconds blocked or runnable
    OffCpu,
    /// Microseconds on and off the CPU
    Wall,
    /// Microseconds blocked, with each waiter's stack joined to its waker's
    Wakers,
    /// Microseconds on and off the CPU, each under what it was waiting for at that moment
    Causes,
    /// Microseconds that goroutines and asyncio tasks spent parked
    Tasks,
    /// Page faults
    Faults,
    /// Bytes allocated
    Alloc,
    /// Bytes allocated and not freed
    Unfreed,
    /// Microseconds in timed calls
    Timers,
    #[value(skip)]
    Counter(CounterName),
}

impl StackView {
    /// As `--view` takes it.
    pub fn name(self) -> String {
        match self {
            Self::Counter(name) => printable(&name),
            _ => self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default(),
        }
    }

    pub fn title(self) -> String {
        let title = match self {
            Self::Cpu => "On the CPU",
            Self::OffCpu => "Off the CPU",
            Self::Wall => "On and off the CPU",
            Self::Wakers => "Blocked, by waker",
            Self::Causes => "Time, by its cause",
            Self::Tasks => "Parked tasks",
            Self::Faults => "Page faults",
            Self::Alloc => "Allocated",
            Self::Unfreed => "Not freed",
            Self::Timers => "In timed calls",
            Self::Counter(_) => return self.name(),
        };
        title.to_owned()
    }

    pub fn has_clock(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall | Self::Causes)
    }

    pub fn has_waits(self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall | Self::Wakers | Self::Causes | Self::Tasks)
    }

    /// Whether it is of neither the clock nor the waits.
    pub fn is_measured(self) -> bool {
        match self {
            Self::Cpu | Self::OffCpu | Self::Wall | Self::Wakers | Self::Causes | Self::Tasks => {
                false
            }
            Self::Faults | Self::Alloc | Self::Unfreed | Self::Timers | Self::Counter(_) => true,
        }
    }
}

impl serde::Serialize for StackView {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}

/// A frame that `--by` adds at the root of each stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum GroupBy {
    Container,
    Cgroup,
    Pid,
    Thread,
    ThreadName,
}
