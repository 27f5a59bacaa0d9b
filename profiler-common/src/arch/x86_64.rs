//! x86-64.

use super::register::Register;
use super::syscalls::{FileCall, Syscalls};
use bytemuck::{Pod, Zeroable};

pub const FRAME_POINTER: Register = Register::RBP;
pub const STACK_POINTER: Register = Register::RSP;
pub const RESULT: Register = Register::RAX;
/// A call leaves its return address here; `None` where it pushes it.
pub const LINK: Option<Register> = None;
/// What a call puts on the stack.
pub const CALL_BYTES: i32 = 8;
/// A function may keep saved registers this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
/// How far the thread pointer may lie above the thread's `pthread_t`.
pub const PTHREAD_REACH: u64 = 0;
/// The registers that a perf event's context opens with.
pub const SAMPLED_WORDS: usize = 21;
pub const SYSCALLS: Syscalls = Syscalls {
    futex: 202,
    mmap: 9,
    mprotect: 10,
    pkey_mprotect: 329,
    execve: 59,
    execveat: 322,
    kill: [62, 234],
    wait: [61, 247],
    lock_file: [73, 72],
};

#[inline(always)]
pub const fn file_call(number: i32) -> Option<FileCall> {
    match number {
        // read, readv, accept, recvfrom, recvmsg, splice, accept4, recvmmsg
        0 | 19 | 43 | 45 | 47 | 275 | 288 | 299 => Some(FileCall::Receive),
        // write, writev, sendfile, sendto, sendmsg, sendmmsg
        1 | 20 | 40 | 44 | 46 | 307 => Some(FileCall::Send),
        42 => Some(FileCall::Connect),
        7 | 271 => Some(FileCall::Poll),
        23 | 270 => Some(FileCall::Select),
        232 | 281 | 441 => Some(FileCall::Epoll),
        _ => None,
    }
}

impl Register {
    pub const RBP: Self = Self(4);
    pub const RBX: Self = Self(5);
    pub const R9: Self = Self(8);
    pub const RAX: Self = Self(10);
    pub const RCX: Self = Self(11);
    pub const RSP: Self = Self(19);
}

/// Whether a frame that hangs on this register across a call can count on its callees to leave it alone.
pub const fn is_scratch(register: Register) -> bool {
    register.0 > Register::RBX.0
}

pub fn register_from_dwarf(number: u16) -> Option<Register> {
    const PLACES: [u8; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    PLACES.get(usize::from(number)).copied().map(Register)
}

/// `pt_regs`, which is part of the kernel's ABI.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UserRegisters {
    /// Indexed by [`Register`].
    pub general: [u64; 15],
    /// Negative outside a system call.
    pub syscall: i64,
    pub pc: u64,
    /// The code segment.
    pub mode: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

/// Where a system call's first argument stays while the call lasts.
pub const FIRST_ARGUMENT_AT: usize = 8 * ARGUMENTS[0];
/// The same for its fourth, which are the flags of `mmap`.
pub const SYSCALL_FLAGS_AT: usize = 8 * 7;
/// The places of a function's first arguments, and a system call's first three.
pub const ARGUMENTS: [usize; 4] = [14, 13, 12, 11];

pub const fn is_user_mode(mode: u64) -> bool {
    mode & 3 != 0
}

impl UserRegisters {
    pub const fn is_32_bit(&self) -> bool {
        self.mode & 0xffff == 0x23
    }

    pub const fn syscall_arguments(&self) -> [u64; 2] {
        [self.general[ARGUMENTS[0]], self.general[ARGUMENTS[1]]]
    }

    /// The instruction leaves its return address in rcx. After `exec`, or on the way into a
    /// signal's handler, the kernel returns somewhere else.
    pub const fn is_past_syscall(&self) -> bool {
        self.syscall >= 0 && self.general[Register::RCX.0 as usize] == self.pc
    }
}

/// The kernel's `ucontext`, which lies at the stack pointer of a signal's trampoline.
pub mod signal_frame {
    use super::Register;

    pub const REGISTERS: u64 = 40;
    /// From those.
    pub const SP: u64 = 15 * 8;
    pub const PC: u64 = 16 * 8;

    #[inline(always)]
    pub const fn place(register: Register) -> u64 {
        // That of each `pt_regs` register in a `sigcontext`, four bits each.
        const PLACES: u64 = 0x089c_ed01_23ba_4567;
        (PLACES >> ((register.0 & 15) * 4) & 15) * 8
    }
}

/// A function is sure to have no frame pointer of its own on its way in and out. Following the
/// frame pointer from there would miss its caller. Gives the distance to the caller's stack pointer.
#[inline(always)]
pub fn frameless_bytes(code: u64) -> Option<u64> {
    match code.to_le_bytes() {
        // push rbp; ret; jmp [rip+N]
        [0x55 | 0xc3 | 0xc2, ..] | [0xff, 0x25, ..] => Some(8),
        // mov rbp, rsp
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => Some(16),
        _ => None,
    }
}
