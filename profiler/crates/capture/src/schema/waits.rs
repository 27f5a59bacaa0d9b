//! Waits, who ended them, and the runs between them.

use prost::{Enumeration, Message};

/// A time for which a thread was blocked, or runnable.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Wait {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub start_ns: u64,
    #[prost(uint64, tag = "4")]
    pub length_ns: u64,
    #[prost(bool, tag = "5")]
    pub is_runnable: bool,
    /// For a short wait that was sampled, the time that it stands for; otherwise 0.
    #[prost(uint64, tag = "6")]
    pub sampled_weight_ns: u64,
    /// It lasts to the capture's end, unless a closed wait has the same thread and start.
    #[prost(bool, tag = "7")]
    pub is_open: bool,
    /// The number of the system call that the thread was in.
    #[prost(uint32, optional, tag = "8")]
    pub syscall: Option<u32>,
    /// The kernel books it as waiting for I/O.
    #[prost(bool, tag = "9")]
    pub in_iowait: bool,
    #[prost(message, optional, tag = "10")]
    pub futex: Option<Futex>,
    #[prost(message, optional, tag = "11")]
    pub waker: Option<Waker>,
    /// It is runnable, but its cgroup has used up its CPU quota.
    #[prost(bool, tag = "12")]
    pub is_throttled: bool,
    /// For any other runnable wait: who had the CPU at a random moment of it.
    #[prost(message, optional, tag = "13")]
    pub holder: Option<Holder>,
    /// Not 0 for a sum of waits, which lie within this long from `start_ns`. `length_ns` is that of one of them,
    /// and `is_open` says only that they had not ended.
    #[prost(uint64, tag = "14")]
    pub span_ns: u64,
    /// For such a sum: what one of the samples in it stands for, on average.
    #[prost(uint64, optional, tag = "15")]
    pub sample_weight_ns: Option<u64>,
}

impl Wait {
    /// The time that it stands for.
    pub fn weight_ns(&self) -> u64 {
        if self.sampled_weight_ns == 0 { self.length_ns } else { self.sampled_weight_ns }
    }

    /// Its weight is spread evenly over these.
    pub fn times(&self) -> std::ops::Range<u64> {
        self.start_ns..self.start_ns + if self.span_ns == 0 { self.length_ns } else { self.span_ns }
    }

    /// Its own, its waker and its holder.
    pub fn threads_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let others = self
            .waker
            .iter_mut()
            .flat_map(|it| &mut it.thread)
            .chain(self.holder.iter_mut().flat_map(|it| &mut it.thread));
        [&mut self.thread].into_iter().chain(others)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum HolderKind {
    /// A task that `thread` names.
    Task = 0,
    /// A task outside the recorder's PID namespace.
    Outside = 1,
    /// Nobody: the CPU was waking up.
    Idle = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Holder {
    #[prost(enumeration = "HolderKind", tag = "1")]
    pub kind: i32,
    #[prost(uint32, optional, tag = "2")]
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Futex {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint32, tag = "2")]
    pub operation: u32,
    /// Its location, if it lies in an executable's own data.
    #[prost(uint32, optional, tag = "3")]
    pub variable: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum WakerKind {
    /// A task that `thread` names. Its stack has only kernel frames unless it was recorded.
    Task = 0,
    /// A task outside the recorder's PID namespace.
    Outside = 1,
    Interrupt = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Waker {
    #[prost(enumeration = "WakerKind", tag = "1")]
    pub kind: i32,
    #[prost(uint32, optional, tag = "2")]
    pub thread: Option<u32>,
    #[prost(uint32, tag = "3")]
    pub stack: u32,
}

/// A long, unbroken run on a CPU.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Run {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// That of its last clock sample.
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub start_ns: u64,
    #[prost(uint64, tag = "4")]
    pub length_ns: u64,
}
