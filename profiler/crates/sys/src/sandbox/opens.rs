//! Lets a library that takes only paths read the files that the worker was handed.
//!
//! The filter turns `open` and `stat` into SIGSYS. The handler answers them for `/proc/self/fd/N` from
//! descriptor N, and says that no other path exists. It is a convenience inside the sandbox, and no
//! part of its walls: it can make only the calls that the filter allows.

use libc::{c_int, c_long, c_void};
use rustix::fs::{Statx, StatxFlags};
use std::ffi::CStr;
use std::io;

/// The `si_code` of a SIGSYS from the filter.
const SYS_SECCOMP: c_int = 1;

pub fn emulate() -> io::Result<()> {
    // SAFETY: `sigaction` is plain data, and the handler has the signature that SA_SIGINFO asks for.
    let result = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_refused_call as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

extern "C" fn on_refused_call(_: c_int, signal: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both pointers, and the registers are those of the refused call.
    unsafe {
        if (*signal).si_code != SYS_SECCOMP {
            return;
        }
        let machine = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let (registers, number, result, arguments) = {
            use libc::{REG_R8, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};
            (&mut machine.gregs, REG_RAX, REG_RAX, [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8])
        };
        #[cfg(target_arch = "aarch64")]
        let (registers, number, result, arguments) = (&mut machine.regs, 8, 0, [0, 1, 2, 3, 4]);
        let read = |register: c_int| registers[register as usize] as usize;
        let answer = answer(read(number) as c_long, arguments.map(read));
        registers[result as usize] = answer.unwrap_or_else(|errno| -c_long::from(errno)) as _;
    }
}

/// # Safety
/// The arguments must be valid for that system call.
unsafe fn answer(call: c_long, arguments: [usize; 5]) -> Result<c_long, c_int> {
    let [first, second, third, _, fifth] = arguments;
    let checked = |result: c_long| if result < 0 { Err(libc::EBADF) } else { Ok(result) };
    // SAFETY: the paths are C strings or null, and the buffers have the sizes that their calls fill.
    unsafe {
        let descriptor = |folder: usize, path: usize| {
            let path = (path != 0).then(|| CStr::from_ptr(path as *const _)).ok_or(libc::EFAULT)?;
            let number = || path.to_str().ok()?.strip_prefix("/proc/self/fd/")?.parse().ok();
            if path.is_empty() { Ok(folder as c_int) } else { number().ok_or(libc::ENOENT) }
        };
        let open = |descriptor: c_int| checked(libc::syscall(libc::SYS_dup, descriptor));
        let stat =
            |descriptor: c_int, to: usize| checked(libc::syscall(libc::SYS_fstat, descriptor, to));
        match call {
            libc::SYS_openat => open(descriptor(first, second)?),
            libc::SYS_newfstatat => stat(descriptor(first, second)?, third),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => open(descriptor(usize::MAX, first)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_stat => stat(descriptor(usize::MAX, first)?, second),
            libc::SYS_statx => {
                let (mut found, mut status): (libc::stat, Statx) = std::mem::zeroed();
                stat(descriptor(first, second)?, &raw mut found as usize)?;
                status.stx_mask = (StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::SIZE).bits();
                (status.stx_mode, status.stx_size) = (found.st_mode as u16, found.st_size as u64);
                (fifth as *mut Statx).write(status);
                Ok(0)
            }
            _ => Err(libc::ENOSYS),
        }
    }
}
