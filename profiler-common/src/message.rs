//! What the probes send to the recorder. Each message in the ring opens with its tag.

use crate::account::{StateTimes, TimeRange, WaitPhase};
use crate::frame::StackKey;
use crate::futex::Awaited;
use crate::handover::Handover;
use crate::socket::WatchedSocket;
use crate::unwind::Cursor;
use bytemuck::{Pod, Zeroable};

pub mod tag {
    pub const STACK: u32 = 1;
    pub const COPY: u32 = 2;
    pub const WAIT: u32 = 3;
    pub const RUN: u32 = 4;
    pub const SNAPSHOT: u32 = 5;
    pub const CGROUP: u32 = 6;
    pub const COMMAND: u32 = 7;
    /// Alone: a thread has joined the target, and a sweep must adopt it.
    pub const ADOPT: u32 = 8;
    pub const CODE: u32 = 9;
    pub const EVENT: u32 = 10;
    pub const FILE: u32 = 11;
    pub const SAMPLE: u32 = 12;
    pub const THINNED: u32 = 13;
    pub const BIRTH: u32 = 14;
    pub const POLL_GAP: u32 = 15;
    /// Alone: a CPU has made another batch of system calls.
    pub const CALLS: u32 = 16;
    pub const MANAGED: u32 = 17;
}

/// A task's name: up to 15 bytes, and a NUL.
pub type Comm = [u8; 16];

/// A cgroup's id, under the number of its hierarchy. 0 where it is unknown.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CgroupId(pub u64);

/// Deeper cgroups have no path, and are inside no target.
pub const MAX_CGROUP_DEPTH: u32 = 64;

/// One step of a cgroup's path. The probes send it, as the cgroup may be gone before the recorder
/// could look.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupMessage {
    pub tag: u32,
    /// 0 for the root.
    pub level: u32,
    pub id: CgroupId,
    pub parent: CgroupId,
    pub name: [u8; 256],
}

pub const MAX_COMMAND_BYTES: usize = 4096;

/// The arguments of a program that has just started, each with its NUL.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommandMessage {
    pub tag: u32,
    /// Of all of them, which may be more than `text` holds.
    pub bytes: u32,
    pub thread: ThreadInfo,
    pub text: [u8; MAX_COMMAND_BYTES],
}

/// A thread, as the recorder's PID namespace numbers it, with its names at one moment.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ThreadInfo {
    pub pid: u32,
    pub tid: u32,
    /// When it was first followed, which tells the users of one tid apart.
    pub began_ns: u64,
    pub cgroup: CgroupId,
    pub process_name: Comm,
    pub thread_name: Comm,
}

/// A clock sample. Pid 0 is interrupt work on an idle CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleMessage {
    pub tag: u32,
    pub unused: u32,
    pub thread: ThreadInfo,
    pub stack: StackKey,
    pub time_ns: u64,
}

/// Followed by the frames, leaf first: the kernel's, then the process's, then its interpreter's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackHeader {
    pub tag: u32,
    /// An [`crate::frame::Incomplete`], or 0.
    pub incomplete: u32,
    pub frames: u32,
    /// Not 0 where the thread was interrupted at the first frame, which is then no return address.
    pub interrupted: u32,
    pub id: StackKey,
    /// With `time_ns`, this gives JIT frames their meaning.
    pub pid: u32,
    /// Not 0 where the rest of its native frames come from a copy.
    pub is_partial: u32,
    pub time_ns: u64,
}

pub const PAGE_BYTES: usize = 4096;
pub const MAX_COPY_PAGES: usize = 64;

/// A stack that user space is to finish. Followed by pages of the stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CopyHeader {
    pub tag: u32,
    pub pid: u32,
    pub id: StackKey,
    /// The frames that the probe did unwind.
    pub so_far: StackKey,
    pub time_ns: u64,
    /// The last change of the process's mappings before then.
    pub mappings_changed_ns: u64,
    /// The address of the first page.
    pub base: u64,
    /// This many lie there, and the rest from `second_base` on.
    pub first_pages: u64,
    pub second_base: u64,
    /// One bit for each page that could be read.
    pub readable: u64,
    /// The bytes at the innermost frame's instruction; 0 where they are unknown.
    pub code: u64,
    pub cursor: Cursor,
}

/// The kinds of [`ExecutionContext`].
pub mod context_kind {
    pub const UNKNOWN: u64 = 0;
    pub const TARGET: u64 = 1;
    /// A task that is not recorded: only its kernel frames are taken.
    pub const BYSTANDER: u64 = 2;
    pub const OUTSIDE_NAMESPACE: u64 = 3;
    pub const INTERRUPT: u64 = 4;
    pub const IDLE: u64 = 5;
}

/// What woke a thread, or held the CPU that it was waiting for: a task, an interrupt or idleness.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ExecutionContext {
    /// One of [`context_kind`].
    pub kind: u64,
    pub thread: ThreadInfo,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waker {
    pub context: ExecutionContext,
    pub stack: StackKey,
}

pub mod open {
    pub const NEITHER: u32 = 0;
    pub const BLOCKED: u32 = 1;
    pub const RUNNABLE: u32 = 2;
}

/// One absence from the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitMessage {
    pub tag: u32,
    /// Which part, if any, has not ended yet: one of [`open`].
    pub open: u32,
    pub thread: ThreadInfo,
    pub stack: StackKey,
    pub blocked: WaitPhase,
    pub runnable: WaitPhase,
    pub waker: Waker,
    /// How much of the runnable part a CPU quota accounts for.
    pub throttled_ns: u64,
    /// What had the CPU at a random moment of the rest.
    pub holder: ExecutionContext,
    /// Negative outside a system call.
    pub syscall: i32,
    pub in_iowait: u32,
    pub syscall_arguments: [u64; 2],
    pub socket: WatchedSocket,
    pub handover: Handover,
}

/// The blocked or the runnable part of a wait that gets no stack, as its site repeats. It is sent
/// without those last fields that it has no use for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThinnedWait {
    pub tag: u32,
    pub tid: u32,
    pub site: u32,
    pub is_sampled: u32,
    pub range: TimeRange,
    /// 0 for a wait that doesn't count, and is sent because its waker was sampled meanwhile.
    pub weight_ns: u64,
    pub handover: Handover,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct BirthMessage {
    pub tag: u32,
    /// 0 if that thread is not recorded.
    pub creator_tid: u32,
    pub thread: ThreadInfo,
    /// As in [`Snapshot`].
    pub task: u64,
}

/// A time in which a thread that polls was not seen to: of [`LONG_RUN_NS`] or more, or from 0 until its
/// first poll.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PollGapMessage {
    pub tag: u32,
    pub tid: u32,
    pub range: TimeRange,
}

/// A shorter run on a CPU is not sent.
pub const LONG_RUN_NS: u64 = 20_000_000;

/// A long, unbroken run on a CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RunMessage {
    pub tag: u32,
    pub unused: u32,
    pub thread: ThreadInfo,
    pub range: TimeRange,
    /// The run's last clock sample.
    pub stack: StackKey,
}

/// The kernel's own counts for a thread, since its birth.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Usage {
    pub runtime_ns: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub disk_read_bytes: u64,
    pub disk_written_bytes: u64,
}

impl Usage {
    pub const FIELDS: usize = size_of::<Self>() / size_of::<u64>();
}

pub mod snapshot {
    /// The thread was born during the recording: its usage starts from zero.
    pub const FORKED: u32 = 1;
    pub const LAST: u32 = 2;
    /// The thread changed state while it was read, or its wait found no room: read it again.
    pub const TORN: u32 = 4;
    /// A launched command before its `exec`.
    pub const DORMANT: u32 = 8;
    pub const KERNEL_THREAD: u32 = 16;
    /// The thread lives on, outside the target's cgroup or under another name.
    pub const LEFT: u32 = 32;
}

/// A thread's totals. Sweeps write these to their reader, and a thread's end to the ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Snapshot {
    pub tag: u32,
    /// Bits of [`snapshot`].
    pub flags: u32,
    pub thread: ThreadInfo,
    /// The address of its `task_struct`, by which the probes can be asked about its files.
    pub task: u64,
    pub time_ns: u64,
    /// Booked up to its own `since_ns`.
    pub times: StateTimes,
    pub discarded_ns: u64,
    /// The part of the running time that went to taking stacks.
    pub probe_ns: u64,
    pub usage: Usage,
    /// The process's peak, which the kernel notes as it exits; 0 where it is unknown.
    pub peak_rss_pages: u64,
    pub last_sample: StackKey,
    /// As it was when the thread was first followed.
    pub parent_pid: u32,
    /// As in [`BirthMessage`].
    pub creator_tid: u32,
    /// A sweep fills in the rest: a number for its own PID namespace, and its tid there.
    pub pid_namespace: u32,
    pub inner_tid: u32,
    /// For an open wait on a futex.
    pub awaited: Awaited,
}
