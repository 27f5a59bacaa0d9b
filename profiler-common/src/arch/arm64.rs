//! arm64.

use super::register::Register;
use super::syscalls::{FileCall, Syscalls};
use bytemuck::{Pod, Zeroable};

pub const FRAME_POINTER: Register = Register::X29;
pub const STACK_POINTER: Register = Register::SP;
pub const RESULT: Register = Register(0);
pub const LINK: Option<Register> = Some(Register::X30);
pub const CALL_BYTES: i32 = 0;
pub const RED_ZONE: u64 = 0;
/// The C library's own description of a thread lies below the thread pointer.
pub const PTHREAD_REACH: u64 = 4096;
pub const SAMPLED_WORDS: usize = 34;
pub const SYSCALLS: Syscalls = Syscalls {
    futex: 98,
    mmap: 222,
    mprotect: 226,
    pkey_mprotect: 288,
    execve: 221,
    execveat: 281,
    kill: [129, 131],
    wait: [260, 95],
    lock_file: [32, 25],
};

#[inline(always)]
pub const fn file_call(number: i32) -> Option<FileCall> {
    match number {
        // read, readv, splice, accept, recvfrom, recvmsg, accept4, recvmmsg
        63 | 65 | 76 | 202 | 207 | 212 | 242 | 243 => Some(FileCall::Receive),
        // write, writev, sendfile, sendto, sendmsg, sendmmsg
        64 | 66 | 71 | 206 | 211 | 269 => Some(FileCall::Send),
        203 => Some(FileCall::Connect),
        73 => Some(FileCall::Poll),
        72 => Some(FileCall::Select),
        22 | 441 => Some(FileCall::Epoll),
        _ => None,
    }
}

impl Register {
    pub const X29: Self = Self(29);
    pub const X30: Self = Self(30);
    pub const SP: Self = Self(31);
}

pub const fn is_scratch(_: Register) -> bool {
    false
}

pub fn register_from_dwarf(number: u16) -> Option<Register> {
    (number <= 31).then_some(Register(number as u8))
}

/// The start of `pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UserRegisters {
    /// Indexed by [`Register`].
    pub general: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    /// The processor's state.
    pub mode: u64,
    /// A system call's first argument, whose register takes the result.
    pub first_argument: u64,
    /// Negative outside a system call.
    pub syscall: i32,
    pub unused: u32,
}

pub const FIRST_ARGUMENT_AT: usize = core::mem::offset_of!(UserRegisters, first_argument);
pub const SYSCALL_FLAGS_AT: usize = 8 * 3;
pub const ARGUMENTS: [usize; 4] = [0, 1, 2, 3];

pub const fn is_user_mode(mode: u64) -> bool {
    mode & 0xf == 0
}

impl UserRegisters {
    pub const fn is_32_bit(&self) -> bool {
        self.mode & 0x10 != 0
    }

    pub const fn syscall_arguments(&self) -> [u64; 2] {
        [self.first_argument, self.general[1]]
    }

    /// The kernel forgets the call wherever it returns somewhere else.
    pub const fn is_past_syscall(&self) -> bool {
        self.syscall >= 0
    }
}

/// The kernel's `rt_sigframe`: a `siginfo`, and a `ucontext`.
pub mod signal_frame {
    use super::Register;

    pub const REGISTERS: u64 = 128 + 176 + 8;
    pub const SP: u64 = 31 * 8;
    pub const PC: u64 = 32 * 8;

    #[inline(always)]
    pub const fn place(register: Register) -> u64 {
        register.0 as u64 * 8
    }
}

#[inline(always)]
pub fn frameless_bytes(code: u64) -> Option<u64> {
    match code as u32 {
        // ret; bti c; paciasp; autiasp
        0xd65f_03c0 | 0xd503_245f | 0xd503_233f | 0xd503_23bf => Some(0),
        // stp x29, x30, [sp, #-N]!
        word if word & 0xffe0_7fff == 0xa9a0_7bfd => Some(0),
        // mov x29, sp. The size of the frame is not known, but nothing that follows needs it.
        0x9100_03fd => Some(16),
        _ => None,
    }
}
