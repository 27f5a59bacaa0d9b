//! What the recorder tells the probes.

use crate::account::Window;
use crate::instants::Instants;
use bytemuck::{Pod, Zeroable};

/// Each CPU's probes can interrupt one another this deep.
pub const SCRATCH_SLOTS: u32 = 4;

/// A uprobe can be preempted, so they have slots of their own: one for each CPU, and these.
pub const SPARE_UPROBE_SLOTS: u32 = 60;
pub const PROBED_BITS: u32 = 13;

/// While system calls are traced, the recorder is told each time that a CPU has made this many.
pub const CALLS_IN_A_BATCH: u64 = 1 << 13;

/// Stands in [`Offsets`] for a field that this kernel was built without.
pub const ABSENT: u32 = u32::MAX;

/// What makes a task a target.
pub mod scope {
    /// It is in the recorder's PID namespace.
    pub const HOST: u32 = 0;
    /// It is, or descends from, a process in `ROOTS`.
    pub const ROOTS: u32 = 1;
    /// It is in or beneath [`crate::Control::cgroup`].
    pub const CGROUP: u32 = 2;
    /// Its process has a name in `NAMES`.
    pub const NAMES: u32 = 3;
}

/// Fixed at load time, so that the verifier removes the code that they turn off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub hash_seed: u64,
    /// One of [`scope`].
    pub scope: u32,
    pub follows_children: u32,
    /// The root is a command that is held before its `exec`, and counts from there.
    pub starts_at_exec: u32,
    pub records_waits: u32,
    pub discards_short_waits: u32,
    /// Otherwise the threshold is fixed, and every longer wait gets a stack.
    pub thins_by_site: u32,
    pub always_copies: u32,
    pub frame_pointers_only: u32,
    pub keeps_command_lines: u32,
    /// The most frames that the kernel gives of its own stack.
    pub kernel_frames: u32,
    /// The recorder is woken once the ring holds this many bytes.
    pub wake_at_bytes: u64,
    /// One allocation is sampled in this many bytes.
    pub allocation_period: u64,
    /// The bits of a user address that no mapping uses.
    pub signature_bits: u64,
    pub cpus: u64,
    pub has_uprobes: u64,
}

/// Where this kernel keeps what the probes read, from its BTF. What each context switch needs comes
/// first, on one cache line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub quota: QuotaOffsets,
    /// Its numbers outside all namespaces.
    pub task_global_tid: u32,
    pub task_global_pid: u32,
    /// Its time in run queues, but for the one that it is in; [`ABSENT`] where that is not counted.
    pub task_queue_time: u32,
    pub task_queued_at: u32,
    pub task_state: u32,
    pub task_flags: u32,
    pub task_on_cpu: u32,
    pub task_exit_state: u32,
    /// In bits.
    pub task_in_iowait: u32,
    /// In bits.
    pub task_in_execve: u32,
    pub task_cpu: u32,
    pub task_thread_node: u32,
    pub task_signal_stack: u32,
    pub task_signal_stack_bytes: u32,
    pub task_mm: u32,
    pub task_comm: u32,
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_pid: u32,
    pub task_signal: u32,
    pub task_start_time: u32,
    pub task_thread_pointer: u32,
    /// [`ABSENT`] where the count is a per-CPU variable.
    pub task_preempt_count: u32,
    pub task_cfs_rq: u32,
    /// In the order of the fields of [`crate::message::Usage`].
    pub task_usage: [u32; crate::message::Usage::FIELDS],
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_number: u32,
    pub upid_namespace: u32,
    pub mm_start_stack: u32,
    pub mm_vdso: u32,
    pub mm_arguments: u32,
    pub mm_arguments_end: u32,
    pub vma_flags: u32,
    pub signal_threads: u32,
    pub signal_maxrss: u32,
    /// Which argument of the `mmap_lock` tracepoints says that the lock is for writing.
    pub mmap_lock_write_argument: u32,
    pub cfs_rq_rq: u32,
    pub rq_clock: u32,
    /// From a CPU's run queue to its preemption count: both are per-CPU variables.
    pub rq_to_preempt_count: i32,
    /// The bits of that count which say that a hard interrupt or an NMI is being served.
    pub hard_interrupt_bits: u32,
    pub cgroup: CgroupOffsets,
    pub segment: SegmentOffsets,
    pub step: StepOffsets,
    pub socket: SocketOffsets,
}

/// The way from a task to the sockets that it watches, and their state.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketOffsets {
    /// [`ABSENT`] on a kernel that lacks networking, epoll or Unix sockets.
    pub task_files: u32,
    pub files_table: u32,
    pub table_files: u32,
    pub table_size: u32,
    pub file_data: u32,
    pub epoll_ready: u32,
    pub epoll_root: u32,
    pub item_link: u32,
    pub item_file: u32,
    pub item_events: u32,
    pub socket_file: u32,
    pub socket_sock: u32,
    pub socket_flags: u32,
    /// From here on, in a `struct sock` and what it opens.
    pub family: u32,
    pub state: u32,
    pub port: u32,
    pub address_v4: u32,
    /// [`ABSENT`] without IPv6.
    pub address_v6: u32,
    pub kind: u32,
    pub shutdown: u32,
    pub locks: u32,
    pub backlog: u32,
    pub queued: u32,
    pub first_packet: u32,
    pub packet_head: u32,
    pub packet_network: u32,
    pub packet_transport: u32,
    pub sent: u32,
    pub received: u32,
    pub last_sent: u32,
    pub last_received: u32,
    pub unix_name: u32,
    pub unix_peer: u32,
    pub name_length: u32,
    pub name_path: u32,
}

/// What says which kind of memory a page fault is in.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SegmentOffsets {
    pub start: u32,
    pub end: u32,
    pub file: u32,
    pub file_entry: u32,
    pub entry_name: u32,
    pub entry_hash: u32,
    pub heap_start: u32,
    pub heap_end: u32,
}

/// Where the kernel notes the probed instruction that a task is running a copy of.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StepOffsets {
    pub task_state: u32,
    pub address: u32,
    pub copy_address: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupOffsets {
    /// From a task to its `css_set`; [`ABSENT`] without cgroups.
    pub task_set: u32,
    /// In that set: the v2 cgroup.
    pub unified: u32,
    /// In that set: the states of two controllers that may be on v1 hierarchies.
    pub controllers: [u32; 2],
    /// In that set: the state of the target's controller; [`ABSENT`] for a v2 target.
    pub target_controller: u32,
    pub state_cgroup: u32,
    pub parent: u32,
    pub level: u32,
    pub node: u32,
    pub root: u32,
    pub root_hierarchy: u32,
    pub node_id: u32,
    pub node_name: u32,
}

/// Where a cgroup's queue on one CPU counts the time that its quota has stopped it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct QuotaOffsets {
    /// [`ABSENT`] without quotas.
    pub throttle_count: u32,
    pub total: u32,
    pub since: u32,
    /// In the run queue: the clock of those two, and what is to be taken off it, if anything.
    pub clock: u32,
    pub clock_lost: u32,
    /// Newer kernels stop each task by itself, and flag it. Older ones stop the whole queue.
    pub task_is_throttled: u32,
    pub queue_group: u32,
    pub group_queues: u32,
}

/// Shared memory that changes during a recording.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    pub window: Window,
    pub instants: Instants,
    /// The time in which a light [site](crate::site) earns a stack.
    pub site_interval_ns: u64,
    /// Whether a sweep looks for targets that are not followed yet.
    pub sweep_adopts: u64,
    /// A sweep reports the open waits that have lasted this long.
    pub sweep_waits_over_ns: u64,
    /// The scheduler's probes are detached for now, so that the threads' accounts stand still.
    pub waits_are_paused: u64,
    /// Whether a sweep starts those accounts anew.
    pub sweep_resets: u64,
    /// The recorder's PID namespace and its depth. The first sweep fills in these three.
    pub pid_namespace: u64,
    pub pid_level: u64,
    /// The address of its leader's task. Neither it nor its workers are recorded.
    pub recorder: u64,
    pub next_copy: u64,
    /// The id of the cgroup that is the target. It changes where that is made anew.
    pub cgroup: u64,
    /// Part of every stack's hash. Raised when kernel addresses change their meaning.
    pub stack_generation: u64,
    /// What a uprobe costs outside its program, by the class of its instruction.
    pub trap_ns: [u64; crate::event::Site::CLASSES],
}
