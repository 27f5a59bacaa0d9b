//! The worker's side: giving up everything that it has inherited.

use super::channel::Channel;
use super::{filter, opens};
use crate::users;
use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid, geteuid, getrlimit, getuid,
    set_dumpable_behavior, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{self, CapabilitySet};
use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;

/// Of address space, so the files that it maps count too.
pub const MEMORY_BYTES: u64 = 8 << 30;
const NOBODY: u32 = 65534;
const LIMITS: [(Resource, u64); 5] = [
    (Resource::As, MEMORY_BYTES),
    (Resource::Stack, 8 << 20),
    (Resource::Fsize, 256 << 20),
    (Resource::Nofile, 256),
    (Resource::Core, 0),
];

/// Call this first of all in a process that [`super::Worker::spawn`] has started, before any thread.
/// Returns the channel to the parent, and an empty file in memory: the only one that it can write.
pub fn enter() -> Result<(Channel, File)> {
    let is_socket = rustix::net::sockopt::socket_type(rustix::stdio::stdin()).is_ok();
    ensure!(is_socket, "this command is only for hotwait itself to run");
    block_signals();
    close_inherited_descriptors().context("can't list /proc/self/fd")?;
    if let Some(Ok(name)) = std::env::args_os().next().map(|it| CString::new(it.into_vec())) {
        thread::set_name(&name)?;
    }
    // Where memory runs out before the limit does, the kernel is to kill the worker first. A program
    // with file capabilities may not say so, and /proc may be read-only.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let scratch = File::from(memfd_create("scratch", MemfdFlags::CLOEXEC)?);
    for (resource, most) in LIMITS {
        let limit = Some(getrlimit(resource).current.map_or(most, |now| now.min(most)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit }).context("setrlimit")?;
    }
    drop_privileges().context("can't drop its privileges")?;
    // A change of user resets both. A parent that has died already has closed the channel.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    opens::emulate().context("can't handle SIGSYS")?;
    filter::apply(scratch.as_raw_fd()).context("can't install a seccomp filter")?;
    // SAFETY: stdin is a socket, and nothing else in a worker uses it.
    let channel = Channel::to_parent(unsafe { UnixStream::from_raw_fd(0) });
    channel.send(&[], None)?;
    Ok((channel, scratch))
}

/// A service manager or `pkill` signals the worker along with hotwait, which still needs it to finish.
fn block_signals() {
    // SAFETY: `sigset_t` is plain data, which the calls fill and read.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        for fault in [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT] {
            libc::sigdelset(&mut set, fault);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
    }
}

/// hotwait's own close at `exec`, but not those that it was started with.
fn close_inherited_descriptors() -> std::io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|it| *it > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn drop_privileges() -> std::io::Result<()> {
    let held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SETPCAP) {
        // It fails past the kernel's last capability.
        let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        all.for_each(|it| _ = thread::remove_capability_from_bounding_set(it));
    }
    // Without CAP_KILL the parent could not end a process of another user.
    let can_switch = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL;
    if (getuid().is_root() || geteuid().is_root()) && held.contains(can_switch) {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let switched = thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_res_gid(group, group, group))
            .and_then(|()| thread::set_thread_res_uid(user, user, user));
        // A user namespace may have no other user.
        if !matches!(switched, Err(Errno::INVAL | Errno::PERM)) {
            switched?;
        }
    }
    // This empties the ambient set too.
    users::drop_capabilities()?;
    Ok(thread::set_no_new_privs(true)?)
}
