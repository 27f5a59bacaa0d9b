//! The waits of goroutines and asyncio tasks, which hold no thread meanwhile.

use prost::{Enumeration, Message};

/// What a parked task waits for, as its runtime's own frames show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum TaskWaitKind {
    Other = 0,
    Runnable = 1,
    Mutex = 2,
    Rwlock = 3,
    Condvar = 4,
    Semaphore = 5,
    Join = 6,
    Sleep = 7,
    Net = 8,
    Pipe = 9,
    Channel = 10,
    Select = 11,
    Await = 12,
    Gc = 13,
}

/// What a sum of tasks' waits has beyond a thread's. Tasks are only looked at now and then, so the sum's
/// `length_ns` is the time for which the longest of its waits was seen, and may be 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct TaskWaits {
    #[prost(enumeration = "TaskWaitKind", tag = "1")]
    pub kind: i32,
    /// How many of them have ended, or were cut by the recording's end.
    #[prost(uint32, tag = "2")]
    pub count: u32,
    /// Their tasks are long-lived, and had waited at this stack before.
    #[prost(bool, tag = "3")]
    pub is_return: bool,
    /// Their tasks serve a client's connection, and wait for something else.
    #[prost(bool, tag = "4")]
    pub has_client: bool,
    /// Their tasks hold a lock that others wait for.
    #[prost(bool, tag = "5")]
    pub holds_lock: bool,
}

/// A process whose tasks could not be read.
#[derive(Clone, PartialEq, Message)]
pub struct UnreadTasks {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// A clause that says why.
    #[prost(string, tag = "2")]
    pub reason: String,
}
