//! What the recorder tells the probes.

use super::account::Window;
use bytemuck::{Pod, Zeroable};

/// Each CPU's probes can interrupt one another this deep.
pub const SCRATCH_SLOTS: u32 = 4;

/// Stands in [`Offsets`] for a field that this kernel was built without.
pub const ABSENT: u32 = u32::MAX;

/// Fixed at load time, so that the verifier removes the code that they turn off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub hash_seed: u64,
    /// Every task in the recorder's PID namespace is a target; otherwise those in `ROOTS` are.
    pub whole_host: u32,
    pub follows_children: u32,
    /// The root is a command that is held before its `exec`, and counts from there.
    pub starts_at_exec: u32,
    pub records_waits: u32,
    pub discards_short_waits: u32,
    pub always_copies: u32,
    pub frame_pointers_only: u32,
    /// The most frames that the kernel gives of its own stack.
    pub kernel_frames: u32,
    /// The recorder is woken once the ring holds this many bytes.
    pub wake_at_bytes: u64,
}

/// Where this kernel keeps what the probes read, from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_state: u32,
    pub task_flags: u32,
    pub task_on_cpu: u32,
    pub task_exit_state: u32,
    /// In bits.
    pub task_in_iowait: u32,
    pub task_mm: u32,
    pub task_comm: u32,
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_pid: u32,
    pub task_signal: u32,
    pub task_start_time: u32,
    pub task_fsbase: u32,
    pub task_cfs_rq: u32,
    /// In the order of the fields of [`super::message::Usage`].
    pub task_usage: [u32; super::message::Usage::FIELDS],
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_number: u32,
    pub upid_namespace: u32,
    pub mm_start_stack: u32,
    pub mm_vdso: u32,
    pub vma_flags: u32,
    pub signal_maxrss: u32,
    /// Which argument of the `mmap_lock` tracepoints says that the lock is for writing.
    pub mmap_lock_write_argument: u32,
    pub cfs_rq_rq: u32,
    /// From a CPU's run queue to its preemption count: both are per-CPU variables.
    pub rq_to_preempt_count: i32,
    /// The bits of that count which say that a hard interrupt or an NMI is being served.
    pub hard_interrupt_bits: u32,
}

/// Shared memory that changes during a recording.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    pub window: Window,
    pub wait_threshold_ns: u64,
    /// Which of the two maps takes the samples, while the other is drained.
    pub counts_side: u64,
    /// Whether a sweep looks for targets that are not followed yet.
    pub sweep_adopts: u64,
    /// A sweep reports the open waits that have lasted this long.
    pub sweep_waits_over_ns: u64,
    /// The recorder's PID namespace and its depth. The first sweep fills these in.
    pub pid_namespace: u64,
    pub pid_level: u64,
    pub next_copy: u64,
}
