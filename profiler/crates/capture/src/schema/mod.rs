//! What a chunk holds, as protocol buffers. Tags and their meanings are released: add new ones,
//! and never change these.
//!
//! Times are nanoseconds since the recording's start. Modules, locations, cgroups and threads are
//! numbered from 0 and stacks from 1, in the order in which the chunks define them.

mod causes;
mod measured;
mod symbols;
mod tasks;
mod waits;

pub use causes::*;
pub use measured::*;
pub use symbols::*;
pub use tasks::*;
pub use waits::*;

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    /// In the first chunk only.
    #[prost(message, optional, tag = "1")]
    pub recording: Option<Recording>,
    /// The chunks so far cover the time up to here.
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
    #[prost(message, repeated, tag = "3")]
    pub modules: Vec<Module>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    /// A stack is its leaf's location beneath another stack: this many stacks earlier.
    #[prost(uint32, repeated, tag = "5")]
    pub stack_parents_back: Vec<u32>,
    #[prost(uint32, repeated, tag = "6")]
    pub stack_locations: Vec<u32>,
    #[prost(message, repeated, tag = "7")]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = "8")]
    pub samples: Vec<Samples>,
    #[prost(message, repeated, tag = "9")]
    pub waits: Vec<Wait>,
    #[prost(message, repeated, tag = "10")]
    pub runs: Vec<Run>,
    #[prost(message, repeated, tag = "11")]
    pub totals: Vec<Totals>,
    #[prost(message, optional, tag = "12")]
    pub health: Option<Health>,
    #[prost(message, repeated, tag = "13")]
    pub symbols: Vec<Symbol>,
    #[prost(string, repeated, tag = "14")]
    pub warnings: Vec<String>,
    #[prost(bool, tag = "15")]
    pub is_last: bool,
    #[prost(message, repeated, tag = "16")]
    pub cgroups: Vec<Cgroup>,
    #[prost(message, repeated, tag = "17")]
    pub commands: Vec<Command>,
    #[prost(message, repeated, tag = "18")]
    pub searches: Vec<Search>,
    #[prost(message, optional, tag = "19")]
    pub measured: Option<Measured>,
    #[prost(message, repeated, tag = "20")]
    pub causes: Vec<Causes>,
    #[prost(message, repeated, tag = "21")]
    pub poll_gaps: Vec<PollGap>,
    /// Sums, each with its `task`, under their process's first thread.
    #[prost(message, repeated, tag = "22")]
    pub task_waits: Vec<Wait>,
    #[prost(message, repeated, tag = "23")]
    pub unread_tasks: Vec<UnreadTasks>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Recording {
    #[prost(string, tag = "1")]
    pub written_by: String,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(string, tag = "3")]
    pub kernel: String,
    #[prost(string, tag = "4")]
    pub architecture: String,
    #[prost(uint32, tag = "5")]
    pub cpus: u32,
    #[prost(uint64, tag = "6")]
    pub start_unix_ns: u64,
    /// For people: a program's name without its arguments, some pids, or the host.
    #[prost(string, tag = "7")]
    pub target: String,
    /// The CPU time that one clock sample stands for; 0 without the clock.
    #[prost(uint64, tag = "8")]
    pub period_ns: u64,
    #[prost(bool, tag = "9")]
    pub has_waits: bool,
    /// Whether the kernel counts each thread's I/O.
    #[prost(bool, tag = "10")]
    pub has_io: bool,
    /// How far the recording machine's clock on the wall was ahead of UTC.
    #[prost(sint32, tag = "11")]
    pub utc_offset_seconds: i32,
    #[prost(message, repeated, tag = "12")]
    pub counters: Vec<Counter>,
    /// The size of a page; 0 without page faults.
    #[prost(uint32, tag = "13")]
    pub fault_page_bytes: u32,
    /// One allocation is sampled in this many bytes; 0 without allocations.
    #[prost(uint64, tag = "14")]
    pub allocation_period: u64,
    #[prost(bool, tag = "15")]
    pub has_timers: bool,
    /// What a uprobe was measured to cost, outside its program, on each class of instruction.
    #[prost(uint64, repeated, tag = "16")]
    pub trap_ns: Vec<u64>,
    /// An agent's: events that are alike are summed in each chunk.
    #[prost(bool, tag = "17")]
    pub is_summed: bool,
    /// Whether waits say which sockets they were for.
    #[prost(bool, tag = "18")]
    pub has_sockets: bool,
    /// Waits were sampled at shared instants, one in each period of this length; 0 if they weren't.
    #[prost(uint64, tag = "19")]
    pub instant_period_ns: u64,
    /// The first period begins this long before the recording's start.
    #[prost(uint64, tag = "20")]
    pub instant_lead_ns: u64,
    /// Whether waits were followed to their causes, and local packets have their senders.
    #[prost(bool, tag = "21")]
    pub has_causes: bool,
    /// For an agent's: native locations have their own addresses. Otherwise each is a whole function.
    #[prost(bool, tag = "22")]
    pub has_addresses: bool,
    /// For an agent's: the same for as long as the host runs.
    #[prost(string, tag = "23")]
    pub boot_id: String,
    /// For an agent's: it begins where its file before ended, even if the clock was set in between.
    #[prost(bool, tag = "24")]
    pub is_continued: bool,
    /// Whether the recorder looked for goroutines and asyncio tasks.
    #[prost(bool, tag = "25")]
    pub has_tasks: bool,
}

impl Recording {
    /// The same for all files of one agent.
    pub(crate) fn agent(&self) -> [&String; 3] {
        [&self.host, &self.boot_id, &self.target]
    }

    /// Its start on the recording machine's clock on the wall, as if that were UTC.
    pub fn start_local_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add_signed(i64::from(self.utc_offset_seconds) * 1_000_000_000)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Module {
    #[prost(bytes, tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub build_id: Vec<u8>,
    /// With `modified_unix_ns`, the identity of a file that has no build id.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(int64, tag = "4")]
    pub modified_unix_ns: i64,
    /// The file could not be read, so its locations hold file offsets.
    #[prost(bool, tag = "5")]
    pub is_unread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum LocationKind {
    /// `address` is an ELF virtual address in `module`, inside the running or calling instruction.
    Native = 0,
    /// `address` is an offset in the function `name`, which is empty where it is unknown.
    Kernel = 1,
    /// Code that no ELF file backs, compiled or interpreted. `address` is one in the process, or 0.
    Jit = 2,
    /// The root of a stack that was cut; `name` is the reason.
    Incomplete = 3,
    /// Not a frame: `address` is the ELF virtual address of a lock in `module`.
    Variable = 4,
    /// Not a frame: `name` is the other end of a socket, as an address and a port or as a path.
    Peer = 5,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(enumeration = "LocationKind", tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "2")]
    pub module: u32,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(string, tag = "4")]
    pub name: String,
    /// For kernel code outside the kernel's own image: its module, or `bpf`.
    #[prost(string, tag = "5")]
    pub kernel_module: String,
}

impl Location {
    /// Whether it has a `module`.
    pub fn is_in_file(&self) -> bool {
        matches!(self.kind(), LocationKind::Native | LocationKind::Variable)
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Cgroup {
    /// From its hierarchy's true root.
    #[prost(bytes, tag = "1")]
    pub path: Vec<u8>,
    /// The innermost container that it belongs to, or else systemd unit.
    #[prost(message, optional, tag = "2")]
    pub container: Option<Container>,
    /// The other containers and units in its path.
    #[prost(message, repeated, tag = "3")]
    pub enclosing: Vec<Container>,
}

/// A string is empty where it is unknown, or doesn't apply.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Container {
    /// `docker`, `containerd`, `cri-o`, `podman` or `systemd`.
    #[prost(string, tag = "1")]
    pub runtime: String,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(string, tag = "3")]
    pub name: String,
    /// `NAMESPACE/NAME`
    #[prost(string, tag = "4")]
    pub pod: String,
}

/// Kept only on request. A process's last one counts.
#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    /// Each with its NUL.
    #[prost(bytes, tag = "2")]
    pub arguments: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub is_cut: bool,
}

/// A thread under one pair of names, in one cgroup. Entries with the same `tid` and `serial` are one thread.
#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    /// 0 for interrupt work on an idle CPU.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    /// Tells the users of one tid apart; 0 for a waker that was not recorded.
    #[prost(uint64, tag = "3")]
    pub serial: u64,
    #[prost(bytes, tag = "4")]
    pub process_name: Vec<u8>,
    #[prost(bytes, tag = "5")]
    pub thread_name: Vec<u8>,
    #[prost(uint32, optional, tag = "6")]
    pub cgroup: Option<u32>,
    /// It stands for short-lived threads. Its tid is 0, and so is its pid if their processes were short-lived too.
    #[prost(bool, tag = "7")]
    pub is_group: bool,
}

impl Thread {
    pub fn is_interrupt(&self) -> bool {
        self.pid == 0 && !self.is_group
    }
}

/// The clock samples of one time range, in columns of one length.
#[derive(Clone, PartialEq, Message)]
pub struct Samples {
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
    #[prost(uint32, repeated, tag = "3")]
    pub threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub stacks: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    pub counts: Vec<u64>,
    /// Where rows were left out: what each of the light ones that were kept stands for.
    #[prost(uint64, tag = "6")]
    pub sample_weight: u64,
    /// The time from the row before, or from `start_ns`. Empty where the rows are spread over the range.
    #[prost(uint32, repeated, tag = "7")]
    pub gaps_us: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum ThreadState {
    Running = 0,
    Runnable = 1,
    Blocked = 2,
    Ended = 3,
}

/// A thread's exact totals from `from_ns` to `time_ns`. It stays in `state` until its next entry,
/// or to the capture's end.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Totals {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub from_ns: u64,
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    #[prost(enumeration = "ThreadState", tag = "4")]
    pub state: i32,
    #[prost(uint64, tag = "5")]
    pub running_ns: u64,
    #[prost(uint64, tag = "6")]
    pub runnable_ns: u64,
    #[prost(uint64, tag = "7")]
    pub blocked_ns: u64,
    /// The part of the waiting time that `--discard-short-waits` left without a stack.
    #[prost(uint64, tag = "8")]
    pub discarded_ns: u64,
    /// The part of `runnable_ns` for which hotwait held the thread's CPU, to take stacks.
    #[prost(uint64, tag = "9")]
    pub probe_ns: u64,
    /// User and system time as the kernel's tick saw them: only their ratio is of use.
    #[prost(uint64, tag = "10")]
    pub user_ticks_ns: u64,
    #[prost(uint64, tag = "11")]
    pub system_ticks_ns: u64,
    #[prost(uint64, tag = "12")]
    pub minor_faults: u64,
    #[prost(uint64, tag = "13")]
    pub major_faults: u64,
    #[prost(uint64, tag = "14")]
    pub voluntary_switches: u64,
    #[prost(uint64, tag = "15")]
    pub involuntary_switches: u64,
    #[prost(uint64, tag = "16")]
    pub read_bytes: u64,
    #[prost(uint64, tag = "17")]
    pub written_bytes: u64,
    #[prost(uint64, tag = "18")]
    pub disk_read_bytes: u64,
    #[prost(uint64, tag = "19")]
    pub disk_written_bytes: u64,
    /// The process's peak so far; 0 where it is unknown.
    #[prost(uint64, tag = "20")]
    pub peak_rss_bytes: u64,
    /// The process's parent when the thread was first seen; 0 where it is unknown.
    #[prost(uint32, tag = "21")]
    pub parent_pid: u32,
    /// For a group: the lives of its threads, summed.
    #[prost(uint64, tag = "22")]
    pub summed_ns: u64,
    /// The tid of the thread that started it; 0 where that is unknown.
    #[prost(uint32, tag = "23")]
    pub creator_tid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Loss {
    #[prost(string, tag = "1")]
    pub cause: String,
    #[prost(uint64, tag = "2")]
    pub amount: u64,
}

/// How the recording has fared, from its start to the chunk's end.
#[derive(Clone, PartialEq, Message)]
pub struct Health {
    /// The clock samples that fell on the target: those recorded, and those lost.
    #[prost(uint64, tag = "1")]
    pub sampled: u64,
    #[prost(uint64, tag = "2")]
    pub unwound_in_kernel: u64,
    #[prost(uint64, tag = "3")]
    pub unwound_from_copies: u64,
    #[prost(message, repeated, tag = "4")]
    pub lost_samples: Vec<Loss>,
    #[prost(message, repeated, tag = "5")]
    pub lost_wait_ns: Vec<Loss>,
    /// Clock samples that fell on hotwait's own probes, and are not the target's.
    #[prost(uint64, tag = "6")]
    pub own_samples: u64,
    /// Of all CPUs, whatever ran on them: ticks that were due, and those that never arrived.
    #[prost(uint64, tag = "7")]
    pub ticks_due: u64,
    #[prost(uint64, tag = "8")]
    pub ticks_missed: u64,
    #[prost(uint64, tag = "9")]
    pub recorder_cpu_ns: u64,
    /// Absent where the kernel would not say.
    #[prost(uint64, optional, tag = "10")]
    pub bpf_cpu_ns: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    pub steal_ns: Option<u64>,
    /// The highest in force during this chunk, or the time that a sampled short wait stood for, if more.
    #[prost(uint64, tag = "12")]
    pub wait_threshold_ns: u64,
    /// Each cause is the name of the view that lacks them.
    #[prost(message, repeated, tag = "13")]
    pub lost_events: Vec<Loss>,
    /// The time of tasks that could not be read, parked or not.
    #[prost(message, repeated, tag = "14")]
    pub lost_task_ns: Vec<Loss>,
}
