//! Taking a stack: the kernel's frames from its own unwinder, the process's from ours.

use super::{copy, managed, trap, walk};
use crate::interpreter;
use crate::kernel::constants::{offset, setting};
use crate::kernel::helpers::{BREAK, CONTINUE, now_ns, repeat};
use crate::kernel::source::{SamplePoint, StackSource};
use crate::kernel::task::{Task, field, read_into};
use crate::maps::control::{count, hash_seed};
use crate::maps::ring::{SENT, send_start_of};
use crate::maps::scratch::Scratch;
use crate::maps::tables::SPACES;
use crate::maps::threads::Thread;
use aya_ebpf::helpers::bpf_task_pt_regs;
use hotwait_common::counter::Counter;
use hotwait_common::frame::{Frame, Incomplete, MAX_FRAMES, MAX_KERNEL_FRAMES, StackKey, mix};
use hotwait_common::interpreter::bytecode::register;
use hotwait_common::message::{StackHeader, tag};

const FRAMES_HASHED_IN_A_ROUND: u32 = 16;
/// So many cost as much as a whole native stack, and count as one more in the budget for waits' stacks.
const MANAGED_STEPS_OF_A_STACK: u64 = 8;
/// A JIT reuses its addresses, so a stack through its code keeps its id for only 67 ms.
const JIT_EPOCH_BITS: u32 = 26;

/// Takes the source's stack, and sees to it that the recorder will know its id. Without `thread`
/// only kernel frames are taken. [`StackKey::NONE`] means that the ring was full.
#[inline(always)]
pub fn take<S: StackSource>(
    source: S,
    thread: Option<&Thread>,
    point: SamplePoint,
    scratch: &mut Scratch,
) -> StackKey {
    // In the scratch, the verifier doesn't follow each value of it through all that comes after.
    scratch.is_waker = matches!(point, SamplePoint::Waking).into();
    scratch.stack.header.interrupted = if scratch.is_waker == 0 { point as u32 } else { 0 };
    scratch.managed_steps = 0;
    let key = take_frames(source, thread, scratch);
    let more = scratch.managed_steps / MANAGED_STEPS_OF_A_STACK;
    if matches!(point, SamplePoint::InKernelCall | SamplePoint::Waking) && more != 0 {
        count(Counter::WaitStacks, more);
    }
    key
}

#[inline(never)]
fn take_frames<S: StackSource>(
    source: S,
    thread: Option<&Thread>,
    scratch: &mut Scratch,
) -> StackKey {
    (scratch.stack.header.is_partial, scratch.has_jit_frames) = (0, 0);
    (scratch.space.interpreter.walker, scratch.has_lost_code) = (0, 0);
    (scratch.space.virtual_machine.kind, scratch.cursor.first.syscall) = (0, -1);
    if scratch.stack.header.interrupted == SamplePoint::UserInterrupted as u32 {
        (scratch.stack.header.frames, scratch.stack.header.incomplete) = (0, 0);
    } else {
        take_kernel_frames(source, scratch);
    }
    if let Some(thread) = thread
        && thread.mm != 0
        && thread.mm == source.task().btf().mm()
    {
        take_user_frames(source, thread, scratch);
    }
    let id = publish(scratch);
    match thread {
        Some(thread) if scratch.stack.header.is_partial != 0 && id != StackKey::NONE => {
            copy::send(source, thread, id, scratch)
        }
        _ => id,
    }
}

#[inline(never)]
fn take_kernel_frames<S: StackSource>(source: S, scratch: &mut Scratch) {
    let frames = scratch.stack.frames.as_mut_ptr().cast();
    let bytes = source.read_kernel_frames(frames, (MAX_KERNEL_FRAMES * size_of::<Frame>()) as u32);
    let frames = (bytes.max(0) as usize / size_of::<Frame>()) as u32;
    let is_cut = bytes < 0 || frames >= setting!(kernel_frames);
    scratch.stack.header.frames = frames;
    scratch.stack.header.incomplete = if is_cut { Incomplete::KernelStack as u32 } else { 0 };
}

#[inline(always)]
fn take_user_frames<S: StackSource>(source: S, thread: &Thread, scratch: &mut Scratch) {
    let task = source.task();
    // SAFETY: the verifier checks the task.
    read_into(&mut scratch.cursor.first, unsafe { bpf_task_pt_regs(task.as_ptr()) } as u64);
    // io_uring's workers belong to a process, but never run its code.
    if scratch.cursor.first.pc == 0 && scratch.cursor.first.sp == 0 {
        scratch.cursor.first.syscall = -1;
        return;
    }
    if scratch.cursor.first.is_32_bit() {
        scratch.cursor.first.syscall = -1;
        scratch.stack.header.incomplete = Incomplete::Compat32 as u32;
        return;
    }
    // User frames above a cut kernel stack would seem to have called its outermost frame.
    if scratch.stack.header.incomplete != 0 {
        return;
    }
    if setting!(has_uprobes) != 0 {
        trap::undo(task, thread, scratch);
    }
    scratch.cursor.signature_bits = setting!(signature_bits);
    scratch.cursor.thread_pointer = field(task.0, offset!(task_thread_pointer));
    scratch.cursor.rewind();
    scratch.stack.header.pid = thread.pid;
    let is_fresh = find_fresh_mappings(task, thread, scratch);
    scratch.interpreter.machine.registers[usize::from(register::LOCK_HOLDER)] = 0;
    scratch.interpreter.jit_frames = 0;
    managed::mark_pause(source, scratch);
    scratch.interpreter.first_native = scratch.stack.header.frames;
    if is_fresh && setting!(always_copies) == 0 {
        walk::walk(source, scratch);
    } else {
        scratch.stack.header.is_partial = 1;
    }
    if scratch.space.interpreter.walker != 0 {
        interpreter::walk::add_frames(source, task, scratch);
    }
}

#[inline(never)]
fn find_fresh_mappings(task: Task, thread: &Thread, scratch: &mut Scratch) -> bool {
    scratch.mappings_changed_ns = thread.mappings_changed_ns;
    if thread.tid != thread.pid {
        scratch.mappings_changed_ns = 0;
        let Some(leader) = Thread::entry(task.btf().leader().task()) else { return false };
        scratch.mappings_changed_ns = leader.mappings_changed_ns;
    }
    if load_space(thread.pid, scratch) {
        // A managed frame that is cached must be sent again as well.
        scratch.space.digest ^= hash_seed();
        return scratch.space.as_of_ns >= scratch.mappings_changed_ns;
    }
    // A process that was just forked has its parent's interpreter. Elsewhere none will be found there.
    load_space(thread.parent_pid, scratch);
    false
}

#[inline(always)]
fn load_space(pid: u32, scratch: &mut Scratch) -> bool {
    // SAFETY: an entry that is replaced meanwhile stays readable until the program ends.
    unsafe { SPACES.get(pid) }.map(|space| scratch.space = *space).is_some()
}

extern "C" fn hash_frames(round: u64, scratch: &mut &mut Scratch) -> u64 {
    let first = round as usize * FRAMES_HASHED_IN_A_ROUND as usize;
    let (rounds, _) = scratch.stack.frames.as_chunks::<{ FRAMES_HASHED_IN_A_ROUND as usize }>();
    let Some(frames) = rounds.get(round as usize) else { return BREAK };
    let left = (scratch.stack.header.frames as usize).wrapping_sub(first);
    scratch.hash = frames.iter().take(left).fold(scratch.hash, |hash, frame| mix(hash, frame.0));
    CONTINUE
}

/// Sends the frames, unless the recorder has them already.
#[inline(never)]
pub fn publish(mut scratch: &mut Scratch) -> StackKey {
    if scratch.has_lost_code != 0 {
        return StackKey::NONE;
    }
    let StackHeader { incomplete, interrupted, is_partial, frames, pid, .. } = scratch.stack.header;
    let ending = u64::from(incomplete) << 32 | u64::from(is_partial) << 16 | u64::from(interrupted);
    scratch.hash = mix(hash_seed(), ending);
    if scratch.has_jit_frames != 0 {
        scratch.stack.header.time_ns = now_ns();
        let epoch = scratch.stack.header.time_ns >> JIT_EPOCH_BITS;
        scratch.hash = mix(scratch.hash, epoch << 32 | u64::from(pid));
    }
    repeat(frames.div_ceil(FRAMES_HASHED_IN_A_ROUND), hash_frames, &mut scratch);
    let id = StackKey::of_hash(scratch.hash);
    if SENT.get_ptr(id).is_some() {
        return id;
    }
    scratch.stack.header.tag = tag::STACK;
    scratch.stack.header.id = id;
    let frames = (scratch.stack.header.frames as usize).min(MAX_FRAMES);
    if !send_start_of(&scratch.stack, size_of::<StackHeader>() + frames * size_of::<Frame>()) {
        return StackKey::NONE;
    }
    // A failure only means that the frames are sent again.
    let _ = SENT.insert(id, 1, 0);
    id
}
