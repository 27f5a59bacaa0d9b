//! The task whose stack is taken: the one on this CPU, or one that sleeps.

use super::task::{Task, field};
use aya_ebpf::helpers::{bpf_get_stack, bpf_get_task_stack, generated};
use core::ffi::c_void;
use core::mem::offset_of;
use hotwait_common::arch;

/// Where the thread was when its stack was taken.
#[derive(Clone, Copy)]
pub enum SamplePoint {
    InKernelCall = 0,
    KernelInterrupted,
    UserInterrupted,
    /// In a kernel call that wakes another thread.
    Waking,
}

/// Whose stack is taken, and how it is reached.
pub trait StackSource: Copy {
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
    pub fn sample_point(self) -> SamplePoint {
        if arch::is_user_mode(self.context_word(offset_of!(arch::UserRegisters, mode) / 8)) {
            SamplePoint::UserInterrupted
        } else {
            SamplePoint::KernelInterrupted
        }
    }

    #[inline(always)]
    pub fn context_word(self, index: usize) -> u64 {
        // SAFETY: the verifier checks the place.
        unsafe { core::ptr::read_volatile(self.0.cast::<u64>().add(index)) }
    }
}

impl StackSource for Current {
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
pub struct SleepingTask(pub Task);

impl StackSource for SleepingTask {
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
