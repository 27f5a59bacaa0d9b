//! Reading the kernel's `task_struct`, at the offsets that the recorder found in its BTF.

use super::constants::offset;
use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::{
    bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs, generated,
};
use hotwait_common::account::State;
use hotwait_common::arch::{ARGUMENTS, FIRST_ARGUMENT_AT, UserRegisters};
use hotwait_common::message::{Comm, ThreadInfo, Usage};
use hotwait_common::settings::{ABSENT, Control};

const PF_IDLE: u32 = 0x2;
const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x0020_0000;
const TASK_WAKING: u32 = 0x200;

/// A bit of the preemption count.
pub const SERVING_SOFTIRQ: u32 = 0x100;

/// Reads a kernel field; zero where it can't be read.
#[inline(always)]
pub fn field<T: Default>(base: u64, offset: u32) -> T {
    // SAFETY: the helper checks the address, and callers read only integers.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const T) }
        .unwrap_or_default()
}

/// Fills `into` from kernel memory, or with zeros.
#[inline(always)]
pub fn read_into<T: bytemuck::Pod>(into: &mut T, address: u64) {
    let into = core::ptr::from_mut(into).cast();
    // SAFETY: the helper checks the address, and any bytes are a valid `T`.
    unsafe { generated::bpf_probe_read_kernel(into, size_of::<T>() as u32, address as *const _) };
}

/// Copies a string of the kernel's, with its NUL. What lies behind that stays as it was.
#[inline(always)]
pub fn read_string<const BYTES: usize>(into: &mut [u8; BYTES], address: u64) {
    let into = into.as_mut_ptr().cast();
    // SAFETY: the helper checks the address.
    unsafe { generated::bpf_probe_read_kernel_str(into, BYTES as u32, address as *const _) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    /// For helpers, which take only the tasks that the kernel has handed to the program.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut task_struct {
        self.0 as *mut task_struct
    }

    /// Only for a task that the kernel has handed to the program.
    #[inline(always)]
    pub fn btf(self) -> BtfTask {
        BtfTask(self.0)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, offset!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(field(self.0, offset!(task_parent)))
    }

    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        field(self.0, offset!(task_global_tid))
    }

    /// All of its time in run queues so far, where the kernel counts that.
    #[inline(always)]
    pub fn queue_time_ns(self) -> Option<u64> {
        if offset!(task_queue_time) == ABSENT {
            return None;
        }
        let queued_ns: u64 = field(self.0, offset!(task_queued_at));
        let queue = field(field(self.0, offset!(task_cfs_rq)), offset!(cfs_rq_rq));
        let clock_ns: u64 = if queued_ns == 0 { 0 } else { field(queue, offset!(rq_clock)) };
        Some(self.past_queue_time_ns().wrapping_add(clock_ns.saturating_sub(queued_ns)))
    }

    #[inline(always)]
    pub fn past_queue_time_ns(self) -> u64 {
        field(self.0, offset!(task_queue_time))
    }

    #[inline(always)]
    pub fn mm(self) -> u64 {
        field(self.0, offset!(task_mm))
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        field::<u32>(self.0, offset!(task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        field::<u32>(self.0, offset!(task_flags)) & PF_IDLE != 0
    }

    #[inline(always)]
    pub fn has_exited(self) -> bool {
        field::<u32>(self.0, offset!(task_exit_state)) != 0
    }

    #[inline(always)]
    pub fn start_time_ns(self) -> u64 {
        field(self.0, offset!(task_start_time))
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        self.bit(offset!(task_in_iowait))
    }

    #[inline(always)]
    pub fn in_execve(self) -> bool {
        self.bit(offset!(task_in_execve))
    }

    #[inline(always)]
    fn bit(self, place: u32) -> bool {
        field::<u8>(self.0, place / 8) >> (place % 8) & 1 != 0
    }

    /// The one that it runs or waits on, or last ran on.
    #[inline(always)]
    pub fn cpu(self) -> u32 {
        if offset!(task_cpu) == ABSENT { 0 } else { field(self.0, offset!(task_cpu)) }
    }

    #[inline(always)]
    pub fn wants_cpu(self) -> bool {
        field::<u32>(self.0, offset!(task_state)) & !TASK_WAKING == 0
    }

    #[inline(always)]
    pub fn state(self) -> State {
        // One byte serves whether this kernel's field has one or four.
        if offset!(task_on_cpu) != ABSENT && field::<u8>(self.0, offset!(task_on_cpu)) != 0 {
            State::Running
        } else if self.wants_cpu() {
            State::Runnable
        } else {
            State::Blocked
        }
    }

    /// The task's innermost PID namespace, and how deep that is.
    #[inline(always)]
    pub fn pid_namespace(self) -> (u64, u32) {
        let pid: u64 = field(self.0, offset!(task_pid));
        let level = field(pid, offset!(pid_level));
        (field(upid(pid, level), offset!(upid_namespace)), level)
    }

    /// The task's id in its innermost PID namespace.
    #[inline(always)]
    pub fn inner_tid(self) -> u32 {
        let pid: u64 = field(self.0, offset!(task_pid));
        field(upid(pid, field(pid, offset!(pid_level))), offset!(upid_number))
    }

    /// The task's id in the recorder's PID namespace; 0 if it has none there.
    #[inline(never)]
    pub fn tid(self, control: &Control) -> u32 {
        let pid: u64 = field(self.0, offset!(task_pid));
        let level = control.pid_level as u32;
        let upid = upid(pid, level);
        let is_visible = field::<u32>(pid, offset!(pid_level)) >= level
            && field::<u64>(upid, offset!(upid_namespace)) == control.pid_namespace;
        if is_visible { field(upid, offset!(upid_number)) } else { 0 }
    }

    #[inline(always)]
    pub fn read_names(self, info: &mut ThreadInfo) {
        self.leader().read_name(&mut info.process_name);
        self.read_name(&mut info.thread_name);
    }

    #[inline(always)]
    fn read_name(self, name: &mut Comm) {
        read_into(name, self.name_address());
    }

    #[inline(always)]
    pub fn name_address(self) -> u64 {
        self.0.wrapping_add(offset!(task_comm).into())
    }

    #[inline(always)]
    pub fn read_usage(self, usage: &mut Usage) {
        let words: &mut [u64; Usage::FIELDS] = bytemuck::cast_mut(usage);
        for (index, word) in words.iter_mut().enumerate() {
            let offset = offset!(task_usage[index]);
            *word = if offset == ABSENT { 0 } else { field(self.0, offset) };
        }
    }

    #[inline(always)]
    pub fn peak_rss_pages(self) -> u64 {
        field(field(self.0, offset!(task_signal)), offset!(signal_maxrss))
    }
}

/// How a task left user space.
pub struct KernelEntry {
    /// Negative outside a system call.
    pub call: i32,
    pub pc: u64,
    pub sp: u64,
    pub arguments: [u64; 3],
}

/// A task whose type the verifier knows, so that its fields take a load and not a call.
#[derive(Clone, Copy)]
pub struct BtfTask(u64);

impl BtfTask {
    #[inline(always)]
    pub fn task(self) -> Task {
        Task(self.0)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.load(offset!(task_leader)))
    }

    #[inline(always)]
    pub fn mm(self) -> u64 {
        self.load(offset!(task_mm))
    }

    /// 0 for a CPU's idle task.
    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        self.load(offset!(task_global_tid))
    }

    #[inline(always)]
    pub fn global_pid(self) -> u64 {
        self.load::<u32>(offset!(task_global_pid)).into()
    }

    /// 0 without an address space: the verifier makes a load through a null pointer give that.
    #[inline(always)]
    pub fn stack_start(self) -> u64 {
        Self(self.mm()).load(offset!(mm_start_stack))
    }

    #[inline(always)]
    pub fn past_queue_time_ns(self) -> u64 {
        if offset!(task_queue_time) == ABSENT { 0 } else { self.load(offset!(task_queue_time)) }
    }

    #[inline(always)]
    pub fn kernel_entry(self) -> KernelEntry {
        // SAFETY: the verifier checks the task, and that a field lies at each place.
        unsafe {
            let registers = bpf_task_pt_regs(self.task().as_ptr()) as *const UserRegisters;
            let word = |at| registers.byte_add(at).cast::<u64>().read_volatile();
            KernelEntry {
                call: (&raw const (*registers).syscall).read_volatile() as _,
                pc: (&raw const (*registers).pc).read_volatile(),
                sp: (&raw const (*registers).sp).read_volatile(),
                arguments: [FIRST_ARGUMENT_AT, 8 * ARGUMENTS[1], 8 * ARGUMENTS[2]].map(word),
            }
        }
    }

    #[inline(always)]
    pub fn is_in_system_call(self) -> bool {
        self.flags() & PF_KTHREAD == 0 && (self.is_exiting() || self.kernel_entry().call >= 0)
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.flags() & PF_IDLE != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.flags() & PF_EXITING != 0
    }

    #[inline(always)]
    fn flags(self) -> u32 {
        self.load(offset!(task_flags))
    }

    /// The preemption count of the CPU that this task is on, where it can be found.
    #[inline(always)]
    pub fn preempt_count(self) -> Option<u32> {
        if offset!(task_preempt_count) != ABSENT {
            return Some(field(self.0, offset!(task_preempt_count)));
        }
        if offset!(task_cfs_rq) == ABSENT {
            return None;
        }
        let queue: u64 = Self(self.load(offset!(task_cfs_rq))).load(offset!(cfs_rq_rq));
        let address = queue.wrapping_add_signed(offset!(rq_to_preempt_count).into());
        (queue != 0).then(|| field(address, 0))
    }

    #[inline(always)]
    pub fn read_name(self, name: &mut Comm) {
        let words = [0, 8].map(|at| self.load::<u64>(offset!(task_comm) + at));
        // SAFETY: a `ThreadInfo` keeps its names aligned.
        unsafe { name.as_mut_ptr().cast::<[u64; 2]>().write(words) };
    }

    #[inline(always)]
    pub fn load<T>(self, offset: u32) -> T {
        // SAFETY: the verifier checks that a field of this size lies there.
        unsafe { core::ptr::read_volatile(self.0.wrapping_add(offset.into()) as *const T) }
    }
}

#[inline(always)]
fn upid(pid: u64, level: u32) -> u64 {
    let offset = offset!(pid_numbers).wrapping_add(level.wrapping_mul(offset!(upid_size)));
    pid.wrapping_add(offset.into())
}
