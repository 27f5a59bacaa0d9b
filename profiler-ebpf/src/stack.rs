//! Taking a stack: the kernel's frames from its own unwinder, the process's from ours.

use crate::copy;
use crate::maps::{MAPPINGS, MODULES, ROWS, RULES, SENT, SPACES, control, send_start_of, setting};
use crate::repeat::{GO_ON, STOP, repeat};
use crate::scratch::Scratch;
use crate::task::{Task, field, read_into};
use crate::thread::Thread;
use aya_ebpf::helpers::{bpf_get_stack, bpf_get_task_stack, bpf_task_pt_regs, generated};
use core::ffi::c_void;
use hotwait_common::frame::{
    CodeOffset, Frame, Incomplete, MAX_FRAMES, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, ModuleId,
    ProcessAddress, StackId, mix,
};
use hotwait_common::message::{StackHeader, tag};
use hotwait_common::table::{MAPPING_BITS, Mapping, ROW_BITS, Rule, Span, bisect};
use hotwait_common::unwind::{Memory, Step, Tables};

/// Whose stack is taken, and how it is reached.
pub trait Source: Copy {
    fn task(self) -> Task;
    /// Returns the bytes written, or an error below zero.
    fn read_kernel_frames(self, frames: *mut c_void, bytes: u32) -> i64;
    fn read_user(self, into: *mut c_void, bytes: u32, address: u64) -> bool;
}

/// The task on this CPU, with the context that the program was given.
#[derive(Clone, Copy)]
pub struct Current(pub *mut c_void);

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
    const CALL: u8 = 0xe8;
    let call = return_address.wrapping_sub(5);
    if field::<u8>(call, 0) != CALL {
        return u64::MAX;
    }
    return_address.wrapping_add_signed(field::<i32>(call, 1).into()).wrapping_add(1)
}

struct UserStack<S>(S);

impl<S: Source> Memory for UserStack<S> {
    #[inline(always)]
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        let mut word = 0u64;
        let is_read = self.0.read_user((&raw mut word).cast(), 8, address);
        if is_read { Ok(word) } else { Err(Incomplete::UnreadableStack) }
    }
}

/// The shared arrays, seen through one process's mappings.
struct KernelTables(Span);

impl Tables for KernelTables {
    #[inline(always)]
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        MAPPINGS.get(mapping_index(self.0.first, self.0.count, address))
    }

    #[inline(always)]
    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        if setting!(frame_pointers_only) != 0 {
            return Some(&Rule::FRAME_POINTER);
        }
        RULES.get(ROWS.get(row_index(module, offset))?.rule)
    }
}

/// The searches are functions of their own, so that their many exits meet again for the verifier.
#[inline(never)]
fn mapping_index(first: u32, count: u32, address: ProcessAddress) -> u32 {
    let is_before = |index| Some(MAPPINGS.get(index)?.start <= address);
    bisect(Span { first, count }, MAPPING_BITS, is_before).unwrap_or(u32::MAX)
}

#[inline(never)]
fn row_index(module: ModuleId, offset: CodeOffset) -> u32 {
    let Some(rows) = MODULES.get(module.0) else { return u32::MAX };
    // One load: the recorder may be publishing this very table.
    // SAFETY: a `Span` is eight aligned bytes of plain data.
    let rows = bytemuck::cast(crate::atomic::load(unsafe { &*core::ptr::from_ref(rows).cast() }));
    bisect(rows, ROW_BITS, |index| Some(ROWS.get(index)?.start <= offset)).unwrap_or(u32::MAX)
}

/// Takes the source's stack, and sees to it that the recorder will know its id. Without `thread`
/// only kernel frames are taken. [`StackId::NONE`] means that the ring was full.
#[inline(never)]
pub fn take<S: Source>(
    source: S,
    thread: Option<&Thread>,
    interrupted: bool,
    scratch: &mut Scratch,
) -> StackId {
    scratch.stack.header.interrupted = interrupted.into();
    scratch.needs_copy = 0;
    scratch.cursor.first.syscall = -1;
    take_kernel_frames(source, scratch);
    if let Some(thread) = thread
        && thread.mm != 0
        && thread.mm == source.task().mm()
    {
        take_user_frames(source, thread, scratch);
    }
    let id = publish(scratch);
    match thread {
        Some(thread) if scratch.needs_copy != 0 && id != StackId::NONE => {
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

#[repr(C)]
struct Walk<'a, S> {
    scratch: &'a mut Scratch,
    source: S,
}

#[inline(always)]
fn take_user_frames<S: Source>(source: S, thread: &Thread, scratch: &mut Scratch) {
    let task = source.task();
    // SAFETY: the verifier checks the task.
    read_into(&mut scratch.cursor.first, unsafe { bpf_task_pt_regs(task.as_ptr()) } as u64);
    // io_uring's workers belong to a process, but never run its code.
    if scratch.cursor.first.rip == 0 && scratch.cursor.first.rsp == 0 {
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
    scratch.cursor.rewind();
    if !find_fresh_mappings(task, thread.pid, scratch) || setting!(always_copies) != 0 {
        scratch.needs_copy = 1;
        return;
    }
    // This stands unless a step ends the walk first.
    scratch.stack.header.incomplete = Incomplete::TooDeep as u32;
    repeat(MAX_USER_FRAMES as u32, step::<S>, &mut Walk { scratch, source });
}

#[inline(never)]
fn find_fresh_mappings(task: Task, pid: u32, scratch: &mut Scratch) -> bool {
    scratch.mappings_changed_ns = 0;
    let Some(leader) = Thread::entry(task.leader()) else { return false };
    scratch.mappings_changed_ns = leader.mappings_changed_ns;
    // SAFETY: an entry that is replaced meanwhile stays readable until the program ends.
    let Some(space) = (unsafe { SPACES.get(pid) }) else { return false };
    scratch.mappings = space.mappings;
    space.as_of_ns >= scratch.mappings_changed_ns
}

extern "C" fn step<S: Source>(_: u64, walk: &mut Walk<S>) -> u64 {
    let Scratch { cursor, stack, mappings, needs_copy, .. } = &mut *walk.scratch;
    let step = cursor.step(&KernelTables(*mappings), &UserStack(walk.source), |frame| {
        if let Some(place) = stack.frames.get_mut(stack.header.frames as usize) {
            *place = frame;
            stack.header.frames += 1;
        }
    });
    stack.header.incomplete = match step {
        Step::Caller => return GO_ON,
        Step::Root => 0,
        Step::Failed(reason) => reason as u32,
        Step::NeedsTable => {
            *needs_copy = 1;
            0
        }
    };
    STOP
}

extern "C" fn hash_frame(index: u64, scratch: &mut &mut Scratch) -> u64 {
    let Some(frame) = scratch.stack.frames.get(index as usize) else { return STOP };
    scratch.hash = mix(scratch.hash, frame.0);
    GO_ON
}

/// Sends the frames, unless the recorder has them already.
#[inline(never)]
fn publish(mut scratch: &mut Scratch) -> StackId {
    let StackHeader { incomplete, interrupted, frames, .. } = scratch.stack.header;
    let seed =
        setting!(hash_seed).wrapping_add(control().map_or(0, |it| it.stack_generation << 40));
    scratch.hash = mix(seed, u64::from(incomplete) << 32 | u64::from(interrupted));
    repeat(frames, hash_frame, &mut scratch);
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
