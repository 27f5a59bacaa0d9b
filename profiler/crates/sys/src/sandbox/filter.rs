//! The system calls that a worker may make. None of them takes a path or makes a socket or a process.

use anyhow::Result;
use libc::{MAP_ANONYMOUS, MAP_SHARED, PROT_EXEC, PROT_WRITE};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::collections::BTreeMap;
use std::os::fd::RawFd;

const WITH_ANY_ARGUMENTS: [libc::c_long; 21] = [
    // The files that it was handed.
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_fstat,
    libc::SYS_pread64,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    // Memory.
    libc::SYS_brk,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Rust's runtime and the C library.
    libc::SYS_clock_gettime,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
];

/// Any other call raises SIGSYS instead of running.
pub fn apply(scratch: RawFd) -> Result<()> {
    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let first_is = |value| SeccompRule::new(vec![argument(0, SeccompCmpOp::Eq, value)?]);
    let lacks = |index, bits: i32| argument(index, SeccompCmpOp::MaskedEq(bits as u64), 0);
    let private = vec![lacks(2, PROT_EXEC)?, lacks(3, MAP_SHARED)?];
    let read_only_file = vec![lacks(2, PROT_EXEC | PROT_WRITE)?, lacks(3, MAP_ANONYMOUS)?];
    let this_process = std::process::id() as i32;

    let mut rules = BTreeMap::from(WITH_ANY_ARGUMENTS.map(|call| (call, Vec::new())));
    rules.extend([
        (libc::SYS_mmap, vec![SeccompRule::new(private)?, SeccompRule::new(read_only_file)?]),
        (libc::SYS_mprotect, vec![SeccompRule::new(vec![lacks(2, PROT_EXEC)?])?]),
        (libc::SYS_write, vec![first_is(libc::STDERR_FILENO)?]),
        (libc::SYS_pwrite64, vec![first_is(scratch)?]),
        (libc::SYS_ftruncate, vec![first_is(scratch)?]),
        // For `abort`, in glibc and in musl.
        (libc::SYS_tgkill, vec![first_is(this_process)?]),
        (libc::SYS_tkill, vec![first_is(this_process)?]),
    ]);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
