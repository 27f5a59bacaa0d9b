//! Waits, who ended them, and the runs between them.

use super::TaskWaits;
use prost::{Enumeration, Message};

/// A time for which a thread was blocked, or runnable.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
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
    /// For a wait on a socket, or in a poll that watches one.
    #[prost(message, optional, tag = "16")]
    pub socket: Option<Socket>,
    /// The site by which it was thinned, or 0. A site's total is known apart from its stacks.
    #[prost(uint32, tag = "17")]
    pub site: u32,
    /// Not 0 for a sum that has borrowed its stack, waker, futex, socket and holder from a wait of its
    /// site. With its weight w, and the weight b that this wait had lent before, it is 2b + w.
    #[prost(uint64, tag = "18")]
    pub borrowed_ns: u64,
    /// For a sum: the longest of its waits, where that is known to be longer than `length_ns`.
    #[prost(uint64, tag = "19")]
    pub longest_ns: u64,
    /// An agent's: it began this long before `start_ns`, and that part is in sums or in an earlier file.
    #[prost(uint64, tag = "20")]
    pub earlier_ns: u64,
    /// For a sum of tasks' waits. Its `futex` is then their lock, and its `site` is that of its causes.
    #[prost(message, optional, tag = "21")]
    pub task: Option<TaskWaits>,
}

impl Wait {
    pub fn is_of_tasks(&self) -> bool {
        self.task.is_some()
    }

    /// The time that it stands for.
    pub fn weight_ns(&self) -> u64 {
        if self.sampled_weight_ns == 0 { self.length_ns } else { self.sampled_weight_ns }
    }

    /// A sum's `length_ns` is that of any one of its waits.
    pub fn max_length_ns(&self) -> u64 {
        self.length_ns.max(self.longest_ns)
    }

    /// Its weight is spread over these.
    pub fn times(&self) -> std::ops::Range<u64> {
        self.start_ns..self.start_ns + if self.span_ns == 0 { self.length_ns } else { self.span_ns }
    }

    /// Its lock's variable and its socket's peer.
    pub fn locations_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let variable = self.futex.iter_mut().flat_map(|it| &mut it.variable);
        variable.chain(self.socket.iter_mut().flat_map(|it| &mut it.peer))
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

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Futex {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint32, tag = "2")]
    pub operation: u32,
    /// Its location, if it lies in an executable's own data.
    #[prost(uint32, optional, tag = "3")]
    pub variable: Option<u32>,
}

/// What a socket's state says of a wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum SocketRole {
    /// One of a pair, or of a family that has no peers.
    Other = 0,
    /// It listens, or is a datagram socket that is bound and not connected.
    Listening = 1,
    /// It was accepted, and is not known to owe an answer.
    Accepted = 2,
    /// It was accepted, and has received since it last sent.
    Owing = 3,
    /// This side connected it, and is not known to await an answer.
    Connected = 4,
    /// This side is connecting it, or connected it and has sent since it last received.
    Asking = 5,
    /// The wait is for room to send.
    Full = 6,
}

/// Of the sockets that a wait watched, the one that says the most.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Socket {
    #[prost(enumeration = "SocketRole", tag = "1")]
    pub role: i32,
    /// Its location, if the other end has a name.
    #[prost(uint32, optional, tag = "2")]
    pub peer: Option<u32>,
    /// It had something to read as the wait ended.
    #[prost(bool, tag = "3")]
    pub is_ready: bool,
    /// The wait watched files too that are no sockets, or sockets that this side had not connected.
    #[prost(bool, tag = "4")]
    pub is_among_others: bool,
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
    /// An agent's: it began this long before the file, and that part is not in `length_ns`.
    #[prost(uint64, tag = "5")]
    pub earlier_ns: u64,
}
