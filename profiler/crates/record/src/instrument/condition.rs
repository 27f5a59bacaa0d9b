//! Whether a process can have uprobes, by what /proc says of its threads.

use hotwait_sys::procfs;
use rustix::process::Signal;
use std::fs;

const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Free,
    /// Some thread has a tracer, which may be a debugger.
    Traced,
    /// The kernel ties uprobes to the main thread, and that has ended before the others.
    Leaderless,
    Ended,
}

/// Cheap, and enough for a debugger that attaches to a whole process.
pub fn is_traced(thread: impl std::fmt::Display) -> bool {
    procfs::status_field(thread, "TracerPid").is_some_and(|tracer| tracer != "0")
}

/// Reads every thread.
pub fn of(pid: u32) -> Condition {
    let threads = || {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        entries.map(|it| format!("{pid}/task/{}", hotwait_text::decode_os(&it.file_name())))
    };
    let lives_on = |thread: String| {
        // A dying thread trades the pending signal for the flag.
        !procfs::signal_in_mask(&thread, "SigPnd", Signal::KILL)
            && flags(&thread).is_some_and(|it| it & (PF_EXITING | PF_SIGNALED) == 0)
    };
    match flags(&format!("{pid}/task/{pid}")).filter(|it| it & PF_SIGNALED == 0) {
        None => Condition::Ended,
        Some(_) if threads().any(is_traced) => Condition::Traced,
        Some(flags) if flags & PF_EXITING == 0 => Condition::Free,
        Some(_) if threads().any(lives_on) => Condition::Leaderless,
        Some(_) => Condition::Ended,
    }
}

fn flags(thread: &str) -> Option<u64> {
    const FLAGS: usize = 9;
    procfs::stat_field(thread, FLAGS)
}
