//! How one thread's wait was ended by another: what the recorder needs to follow a wait to its cause.
//!
//! An event loop serves many requests, so what it waited for at some moment need not concern the
//! request that it answers later. The wake-up that does is the one that began the *turn* in which it
//! answered. That wait is mostly too short to be recorded, so the answer's wake-up carries it along.

use crate::arch::{self, FileCall};
use bytemuck::{Pod, Zeroable};

/// An answer is traced back through this many event loops in a row.
pub const TURNS: usize = 3;
/// The same on both architectures.
const IO_URING_ENTER: i32 = 426;

/// The kinds of [`Wakeup`].
pub mod wakeup_kind {
    pub const UNKNOWN: u32 = 0;
    pub const TASK: u32 = 1;
    /// A softirq inside a task's system call. It may be delivering what that call has sent.
    pub const SENDING: u32 = 2;
    /// The delivery of a packet that a task is known to have sent.
    pub const SENT: u32 = 3;
    pub const SOFTIRQ: u32 = 4;
    pub const INTERRUPT: u32 = 5;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Wakeup {
    /// One of [`wakeup_kind`].
    pub kind: u32,
    /// 0 unless it is a task that is recorded.
    pub tid: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Turn {
    /// 0 where there is no turn.
    pub began_ns: u64,
    /// Since when the loop has slept in no other poll than this.
    pub looping_since_ns: u64,
    pub wakeup: Wakeup,
    /// Of its poll.
    pub place: u32,
    /// It has woken other processes through more than one file since, so it likely had further events.
    pub is_busy: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Handover {
    pub wakeup: Wakeup,
    /// The waiter's [site](crate::site) without the length.
    pub place: u32,
    /// Whether it waited in a poll for several files, and whether that could give it several events.
    pub is_poll: u16,
    pub takes_many: u16,
    /// The address that it waited on, or 0.
    pub futex: u64,
    /// The waker's turn, then that of the thread which began that turn, and so on.
    pub turns: [Turn; TURNS],
}

/// Whether a system call can wait for several files at once.
#[inline(always)]
pub fn is_poll(call: i32, second_argument: u64) -> bool {
    match arch::file_call(call) {
        Some(FileCall::Epoll | FileCall::Select) => true,
        Some(FileCall::Poll) => second_argument as u32 > 1,
        _ => call == IO_URING_ENTER,
    }
}
