//! How this process's threads are scheduled.

const SHORTEST_SLICE_NS: u64 = 100_000;

/// Has the calling thread run as soon after it wakes as the kernel allows, and with no more CPU time than
/// before. Since Linux 6.12, a short time slice lets it go ahead of a running thread.
pub fn wake_promptly() {
    // SAFETY: it is plain data.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    attributes.size = size_of_val(&attributes) as u32;
    attributes.sched_flags = libc::SCHED_FLAG_KEEP_POLICY as u64;
    attributes.sched_nice = rustix::process::getpriority_process(None).unwrap_or(0);
    attributes.sched_runtime = SHORTEST_SLICE_NS;
    // SAFETY: the call reads `attributes`, which says its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
