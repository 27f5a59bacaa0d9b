//! Marks a process's published mappings as stale.
//!
//! This runs under the address space's lock, just before the kernel stamps the side-band record of
//! the same change with the same clock. So the recorder's mappings are fresh exactly when it has
//! applied a later record.

use crate::kernel::constants::offset;
use crate::kernel::helpers::now_ns;
use crate::kernel::task::{Task, field};
use crate::maps::tables::SPACES;
use crate::maps::threads::Thread;
use aya_ebpf::helpers::bpf_task_pt_regs;
use aya_ebpf::macros::{btf_tracepoint, fentry};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext};
use core::mem::offset_of;
use hotwait_common::arch::{ARGUMENTS, MAP_ANONYMOUS, SYSCALL_FLAGS_AT, SYSCALLS, UserRegisters};
use hotwait_common::table::AddressSpace;

/// `VM_EXEC` and `PROT_EXEC` alike.
const EXECUTABLE: u64 = 4;

#[fentry(function = "perf_event_mmap")]
pub fn code_is_mapped(context: FEntryContext) -> u32 {
    if field::<u64>(context.arg(0), offset!(vma_flags)) & EXECUTABLE != 0 {
        mark_stale(Task::current());
    }
    0
}

/// For kernels that allow no fentry. It also marks calls that then change nothing, which costs
/// the recorder a look at /proc.
#[btf_tracepoint(function = "mmap_lock_acquire_returned")]
pub fn mappings_locked(context: BtfTracePointContext) -> u32 {
    let (second, third): (u64, u64) = core::hint::black_box((context.arg(1), context.arg(2)));
    let is_for_writing = if offset!(mmap_lock_write_argument) == 1 { second } else { third };
    if is_for_writing == 0 {
        return 0;
    }
    let task = Task::current();
    // SAFETY: the verifier checks the task.
    let registers = unsafe { bpf_task_pt_regs(task.as_ptr()) } as u64;
    let call: i32 = field(registers, offset_of!(UserRegisters, syscall) as u32);
    let maps_code = if call == SYSCALLS.execve || call == SYSCALLS.execveat {
        // It maps code from when the new address space is in place, and the vDSO last.
        field::<u64>(task.mm(), offset!(mm_vdso)) == 0
    } else {
        (call == SYSCALLS.mmap || call == SYSCALLS.mprotect || call == SYSCALLS.pkey_mprotect)
            && field::<u64>(registers, ARGUMENTS[2] as u32 * 8) & EXECUTABLE != 0
    };
    if maps_code {
        mark_stale(task);
    }
    0
}

#[inline(always)]
fn mark_stale(task: Task) {
    if let Some(leader) = Thread::entry(task.leader())
        && !is_room_for_jit(task, leader.pid)
    {
        leader.mappings_changed_ns = now_ns();
    }
}

/// Its code is not among the published mappings, and some protect it anew for each function.
#[inline(never)]
fn is_room_for_jit(task: Task, pid: u32) -> bool {
    // SAFETY: the verifier checks the task.
    let registers = unsafe { bpf_task_pt_regs(task.as_ptr()) } as u64;
    let call: i32 = field(registers, offset_of!(UserRegisters, syscall) as u32);
    let is_anonymous = field::<u64>(registers, SYSCALL_FLAGS_AT as u32) & MAP_ANONYMOUS != 0;
    let is_room = call == SYSCALLS.mprotect
        || call == SYSCALLS.pkey_mprotect
        || call == SYSCALLS.mmap && is_anonymous;
    // SAFETY: an entry that is replaced meanwhile stays readable until the program ends.
    is_room && unsafe { SPACES.get(pid) }.is_some_and(AddressSpace::has_jit)
}
