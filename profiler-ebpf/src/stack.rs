//! Taking a stack: the kernel's frames from its own unwinder, the process's from ours.

use crate::maps::{SENT, SPACES, control, now_ns, offset, send_start_of, setting};
use crate::repeat::{GO_ON, STOP, repeat};
use crate::scratch::Scratch;
use crate::task::{Task, field, read_into};
use crate::thread::Thread;
use crate::{copy, python, trap, walk};
use aya_ebpf::helpers::{bpf_get_stack, bpf_get_task_stack, bpf_task_pt_regs, generated};
use core::ffi::c_void;
use core::mem::offset_of;
use hotwait_common::arch;
use hotwait_common::frame::{Frame, Incomplete, MAX_FRAMES, MAX_KERNEL_FRAMES, StackId, mix};
use hotwait_common::message::{StackHeader, tag};

const FRAMES_HASHED_IN_A_ROUND: u32 = 16;
/// A JIT reuses its addresses, so a stack through its code keeps its id for only 67 ms.
const MOMENT_BITS: u32 = 26;

/// Where the thread was when its stack was taken.
#[derive(Clone, Copy)]
pub enum Moment {
    InKernelCall = 0,
    KernelInterrupted,
    UserInterrupted,
}

/// Whose stack is taken, and how it is reached.
pub trait Source: Copy {
    fn task(self) -> Task;
    /// Returns the bytes written, or an error below zero.
    fn read_kernel_frames(self, frames: *mut c_void, bytes: u32) -> i64;
    fn read_user(self, into: *mut c_void, bytes: u32, address: u64) -> bool;

    /// 0 where it can't be read.
    #[inline(always)]
    fn word(self, base: u64, offset: u32) -> u64 {
        let mut word = 0u64;
        self.read_user((&raw mut word).cast(), 8, base.wrapping_add(offset.into()));
        word
    }
}

/// The task on this CPU, with the context that the program was given.
#[derive(Clone, Copy)]
pub struct Current(pub *mut c_void);

impl Current {
    /// For a perf event, whose context opens with the interrupted registers.
    #[inline(always)]
    pub fn interrupted_moment(self) -> Moment {
        if arch::is_user_mode(self.context_word(offset_of!(arch::UserRegisters, mode) / 8)) {
            Moment::UserInterrupted
        } else {
            Moment::KernelInterrupted
        }
    }

    #[inline(always)]
    pub fn context_word(self, index: usize) -> u64 {
        // SAFETY: the verifier checks the place.
        unsafe { core::ptr::read_volatile(self.0.cast::<u64>().add(index)) }
    }
}

impl Source for Current {
    #[inline(always)]
    fn task(self) -> Task {
        Task::current()
    }

    #[inline(always)]
    fn read_kernel_frames(self, frames: *mut c_void, bytes: u32) -> i64 {
        // SAFETY: the verifier checks the context and the buffer.
        unsafe { bpf_get_stack(self.0, frames, bytes, 0) }
    }

    #[inline(always)]
    fn read_user(self, into: *mut c_void, bytes: u32, address: u64) -> bool {
        // SAFETY: the verifier checks the buffer, and the helper the address.
        unsafe { generated::bpf_probe_read_user(into, bytes, address as *const _) == 0 }
    }
}

/// A task that is off the CPU. Only a program that may sleep can read it.
#[derive(Clone, Copy)]
pub struct Sleeper(pub Task);

impl Source for Sleeper {
    #[inline(always)]
    fn task(self) -> Task {
        self.0
    }

    #[inline(always)]
    fn read_kernel_frames(self, frames: *mut c_void, bytes: u32) -> i64 {
        let frames = frames.cast::<u64>();
        // SAFETY: the verifier checks the task and the buffer, which has room for two frames.
        unsafe {
            let written = bpf_get_task_stack(self.0.as_ptr(), frames.add(1).cast(), bytes - 8, 0);
            *frames = callee_before(*frames.add(1));
            if written > 0 { written + 8 } else { written }
        }
    }

    #[inline(always)]
    fn read_user(self, into: *mut c_void, bytes: u32, address: u64) -> bool {
        let (task, address) = (self.0.as_ptr(), address as *const _);
        // SAFETY: the verifier checks the task and the buffer, and the helper the address.
        unsafe { generated::bpf_copy_from_user_task(into, bytes, address, task, 0) == 0 }
    }
}

/// The kernel leaves its locking and scheduling functions out of a sleeper's stack. The outermost
/// of them says what the wait is for, and the call before the first return address names it.
/// Gives an address just inside that function, or else one in no function.
#[inline(never)]
fn callee_before(return_address: u64) -> u64 {
    if arch::LINK.is_some() {
        const BRANCH_WITH_LINK: i32 = 0x25;
        let call = return_address.wrapping_sub(4);
        let word: i32 = field(call, 0);
        let callee = call.wrapping_add_signed((word << 6 >> 4).into());
        return if word >> 26 & 0x3f == BRANCH_WITH_LINK {
            callee.wrapping_add(1)
        } else {
            u64::MAX
        };
    }
    const CALL: u8 = 0xe8;
    let call = return_address.wrapping_sub(5);
    if field::<u8>(call, 0) != CALL {
        return u64::MAX;
    }
    return_address.wrapping_add_signed(field::<i32>(call, 1).into()).wrapping_add(1)
}

/// Takes the source's stack, and sees to it that the recorder will know its id. Without `thread`
/// only kernel frames are taken. [`StackId::NONE`] means that the ring was full.
#[inline(always)]
pub fn take<S: Source>(
    source: S,
    thread: Option<&Thread>,
    moment: Moment,
    scratch: &mut Scratch,
) -> StackId {
    // In the scratch, the verifier doesn't follow each value of it through all that comes after.
    scratch.stack.header.interrupted = moment as u32;
    take_frames(source, thread, scratch)
}

#[inline(never)]
fn take_frames<S: Source>(source: S, thread: Option<&Thread>, scratch: &mut Scratch) -> StackId {
    (scratch.stack.header.is_partial, scratch.is_of_the_moment) = (0, 0);
    (scratch.space.python.interpreters, scratch.python.has_lost_code) = (0, 0);
    scratch.cursor.first.syscall = -1;
    if scratch.stack.header.interrupted == Moment::UserInterrupted as u32 {
        (scratch.stack.header.frames, scratch.stack.header.incomplete) = (0, 0);
    } else {
        take_kernel_frames(source, scratch);
    }
    if let Some(thread) = thread
        && thread.mm != 0
        && thread.mm == source.task().given().mm()
    {
        take_user_frames(source, thread, scratch);
    }
    let id = publish(scratch);
    match thread {
        Some(thread) if scratch.stack.header.is_partial != 0 && id != StackId::NONE => {
            copy::send(source, thread, id, scratch)
        }
        _ => id,
    }
}

#[inline(never)]
fn take_kernel_frames<S: Source>(source: S, scratch: &mut Scratch) {
    let frames = scratch.stack.frames.as_mut_ptr().cast();
    let bytes = source.read_kernel_frames(frames, (MAX_KERNEL_FRAMES * size_of::<Frame>()) as u32);
    let frames = (bytes.max(0) as usize / size_of::<Frame>()) as u32;
    let is_cut = bytes < 0 || frames >= setting!(kernel_frames);
    scratch.stack.header.frames = frames;
    scratch.stack.header.incomplete = if is_cut { Incomplete::KernelStack as u32 } else { 0 };
}

#[inline(always)]
fn take_user_frames<S: Source>(source: S, thread: &Thread, scratch: &mut Scratch) {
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
    scratch.python.first_native = scratch.stack.header.frames;
    if find_fresh_mappings(task, thread, scratch) && setting!(always_copies) == 0 {
        walk::walk(source, scratch);
    } else {
        scratch.stack.header.is_partial = 1;
    }
    if scratch.space.python.interpreters != 0 {
        python::add_own_frames(source, scratch);
    }
}

#[inline(never)]
fn find_fresh_mappings(task: Task, thread: &Thread, scratch: &mut Scratch) -> bool {
    scratch.mappings_changed_ns = thread.mappings_changed_ns;
    if thread.tid != thread.pid {
        scratch.mappings_changed_ns = 0;
        let Some(leader) = Thread::entry(task.given().leader().task()) else { return false };
        scratch.mappings_changed_ns = leader.mappings_changed_ns;
    }
    if load_space(thread.pid, scratch) {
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

/// It changes when the recorder wants everything sent again.
#[inline(always)]
pub fn hash_seed() -> u64 {
    setting!(hash_seed).wrapping_add(control().map_or(0, |it| it.stack_generation << 40))
}

extern "C" fn hash_frames(round: u64, scratch: &mut &mut Scratch) -> u64 {
    let first = round as usize * FRAMES_HASHED_IN_A_ROUND as usize;
    let (rounds, _) = scratch.stack.frames.as_chunks::<{ FRAMES_HASHED_IN_A_ROUND as usize }>();
    let Some(frames) = rounds.get(round as usize) else { return STOP };
    let left = (scratch.stack.header.frames as usize).wrapping_sub(first);
    scratch.hash = frames.iter().take(left).fold(scratch.hash, |hash, frame| mix(hash, frame.0));
    GO_ON
}

/// Sends the frames, unless the recorder has them already.
#[inline(never)]
pub fn publish(mut scratch: &mut Scratch) -> StackId {
    if scratch.python.has_lost_code != 0 {
        return StackId::NONE;
    }
    let StackHeader { incomplete, interrupted, is_partial, frames, pid, .. } = scratch.stack.header;
    let ending = u64::from(incomplete) << 32 | u64::from(is_partial) << 16 | u64::from(interrupted);
    scratch.hash = mix(hash_seed(), ending);
    if scratch.is_of_the_moment != 0 {
        scratch.stack.header.time_ns = now_ns();
        let moment = scratch.stack.header.time_ns >> MOMENT_BITS;
        scratch.hash = mix(scratch.hash, moment << 32 | u64::from(pid));
    }
    repeat(frames.div_ceil(FRAMES_HASHED_IN_A_ROUND), hash_frames, &mut scratch);
    let id = StackId::of_hash(scratch.hash);
    if SENT.get_ptr(id).is_some() {
        return id;
    }
    scratch.stack.header.tag = tag::STACK;
    scratch.stack.header.id = id;
    let frames = (scratch.stack.header.frames as usize).min(MAX_FRAMES);
    if !send_start_of(&scratch.stack, size_of::<StackHeader>() + frames * size_of::<Frame>()) {
        return StackId::NONE;
    }
    // A failure only means that the frames are sent again.
    let _ = SENT.insert(id, 1, 0);
    id
}
