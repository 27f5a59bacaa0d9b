//! What a thread was waiting for, judged by its system call and its frames; and what a task was.

use super::conventions::{GIL_FUNCTIONS, GIL_MARKERS};
use WaitKind::*;
use clap::ValueEnum;
use hotwait_capture::schema::TaskWaitKind;

/// It numbers the system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    /// As a capture has it.
    pub fn named(name: &str) -> Self {
        if name == "aarch64" { Self::Arm64 } else { Self::X86_64 }
    }

    /// `epoll_wait`, `epoll_pwait` or `epoll_pwait2`.
    pub fn is_epoll(self, call: u32) -> bool {
        [&[232, 281, 441][..], &[22, 441]][self as usize].contains(&call)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
pub enum WaitKind {
    Runnable,
    Throttled,
    Mutex,
    Rwlock,
    Condvar,
    Semaphore,
    Barrier,
    Join,
    Futex,
    Gil,
    KernelLock,
    Sleep,
    Poll,
    Net,
    Pipe,
    Disk,
    PageFault,
    Child,
    Channel,
    Select,
    Await,
    Gc,
    Other,
}

impl WaitKind {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The frame that ends an off-CPU stack.
    pub fn label(self) -> String {
        if self.wants_cpu() {
            format!("[{}]", self.name())
        } else {
            format!("[wait:{}]", self.name())
        }
    }

    pub fn wants_cpu(self) -> bool {
        matches!(self, Runnable | Throttled)
    }

    pub fn is_lock(self) -> bool {
        matches!(self, Mutex | Rwlock | Gil | KernelLock)
    }
}

impl From<TaskWaitKind> for WaitKind {
    fn from(kind: TaskWaitKind) -> Self {
        match kind {
            TaskWaitKind::Other => Other,
            TaskWaitKind::Runnable => Runnable,
            TaskWaitKind::Mutex => Mutex,
            TaskWaitKind::Rwlock => Rwlock,
            TaskWaitKind::Condvar => Condvar,
            TaskWaitKind::Semaphore => Semaphore,
            TaskWaitKind::Join => Join,
            TaskWaitKind::Sleep => Sleep,
            TaskWaitKind::Net => Net,
            TaskWaitKind::Pipe => Pipe,
            TaskWaitKind::Channel => Channel,
            TaskWaitKind::Select => Select,
            TaskWaitKind::Await => Await,
            TaskWaitKind::Gc => Gc,
        }
    }
}

/// What is known of a blocked thread. Frames are leaf first.
pub struct Evidence<'a> {
    pub architecture: Architecture,
    pub syscall: Option<u32>,
    pub in_iowait: bool,
    pub is_on_gil: bool,
    pub kernel: Vec<&'a str>,
    pub user: Vec<&'a str>,
}

/// Kernel functions, by the start of their names.
pub const KERNEL_LOCKS: &[&str] = &[
    "__mutex_lock",
    "mutex_lock",
    "rwsem_down_",
    "down_read",
    "down_write",
    "__down",
    "percpu_rwsem_wait",
    "percpu_down_",
    "__percpu_down_",
    "__lock_sock",
    "lock_sock",
];
pub const FILE_LOCKS: &[&str] = &["locks_lock_", "flock_lock_", "fcntl_setlk"];
const PAGE_FAULTS: &[&str] = &[
    "handle_mm_fault",
    "do_user_addr_fault",
    "exc_page_fault",
    "asm_exc_page_fault",
    "do_mem_abort",
];
const OTHER_FRAMES: &[(WaitKind, &[&str])] = &[
    (Poll, &["do_sys_poll", "do_select", "ep_poll", "do_epoll_wait", "io_cqring_wait"]),
    (Sleep, &["do_nanosleep", "hrtimer_nanosleep", "msleep", "usleep_range"]),
    (
        Pipe,
        &[
            "pipe_",
            "anon_pipe_",
            "fifo_",
            "splice_from_pipe",
            "ipipe_prep",
            "opipe_prep",
            "wait_for_partner",
        ],
    ),
    (
        Net,
        &[
            "sock_",
            "__sock_",
            "sk_wait",
            "sk_stream_wait",
            "tcp_",
            "udp_",
            "inet_",
            "unix_",
            "__skb_wait",
            "rpc_wait",
        ],
    ),
    (
        Disk,
        &[
            "io_schedule",
            "blk_",
            "submit_bio",
            "folio_wait",
            "jbd2_log_wait",
            "jbd2_journal_",
            "wait_transaction_locked",
            "balance_dirty_pages",
            "wb_wait_for",
            "xlog_",
            "btrfs_sync_",
            "btrfs_commit_",
            "vfs_fsync",
        ],
    ),
    (Child, &["do_wait", "wait_for_vfork_done"]),
];

/// The same on both architectures.
const IO_URING_ENTER: u32 = 426;
/// With their numbers on x86-64, and on arm64, which lacks the oldest.
const CALLS: &[(WaitKind, [&[u32]; 2])] = &[
    (Futex, [&[202, 449, 455], &[98, 449, 455]]),
    // poll, select, epoll_wait, pselect6, ppoll, epoll_pwait, epoll_pwait2
    (Poll, [&[7, 23, 232, 270, 271, 281, 441, IO_URING_ENTER], &[72, 73, 22, 441, IO_URING_ENTER]]),
    // pause, nanosleep, clock_nanosleep
    (Sleep, [&[34, 35, 230], &[101, 115]]),
    // connect, accept, sendto, recvfrom, sendmsg, recvmsg, accept4, recvmmsg, sendmmsg
    (
        Net,
        [&[42, 43, 44, 45, 46, 47, 288, 299, 307], &[203, 202, 206, 207, 211, 212, 242, 243, 269]],
    ),
    // msync, fsync, fdatasync, sync, io_getevents, sync_file_range, syncfs, io_pgetevents
    (Disk, [&[26, 74, 75, 162, 208, 277, 306, 333], &[227, 82, 83, 81, 4, 84, 267, 292]]),
    // clone, vfork, wait4, waitid, clone3
    (Child, [&[56, 58, 61, 247, 435], &[220, 260, 95, 435]]),
    // semop, semtimedop
    (Semaphore, [&[65, 220], &[193, 192]]),
];

/// Parts of the names of the functions that wait on a futex, in lower case.
const FUTEX_USERS: &[(WaitKind, &[&str])] = &[
    (
        Barrier,
        &["pthread_barrier_", "sync::barrier::", "gomp_barrier_wait", "gomp_team_barrier_wait"],
    ),
    (
        Condvar,
        &[
            "pthread_cond_",
            "cnd_wait",
            "cnd_timedwait",
            "condvar::",
            "condition_variable",
            "g_cond_wait",
        ],
    ),
    (Rwlock, &["pthread_rwlock_", "rwlock::"]),
    (
        Mutex,
        &[
            "pthread_mutex_",
            "lll_lock_wait",
            "mtx_lock",
            "mtx_timedlock",
            "mutex::",
            "g_mutex_lock",
        ],
    ),
    (
        Semaphore,
        &["sem_wait", "sem_timedwait", "sem_clockwait", "semaphore_base::", "__atomic_semaphore::"],
    ),
    (Join, &["pthread_join", "pthread_timedjoin", "pthread_clockjoin", "thrd_join"]),
];
/// A function further than this from the futex call says nothing of that call.
const NEAR_FRAMES: usize = 12;
/// A runtime builds these from the others, with many frames of its own between.
const RUNTIME_WAITS: &[(WaitKind, &[&str])] = &[
    (Sleep, &["JVM_Sleep", "System.Threading.Thread.Sleep"]),
    (Join, &["Thread.join (", "java.lang.Thread.join", "System.Threading.Thread.Join"]),
];
/// Ruby builds these from a condition variable or a poll, whichever suits the thread.
const BUILT_IN_WAITS: &[(WaitKind, &[&str])] = &[
    (Sleep, &["Kernel#sleep", "Kernel.sleep"]),
    (Join, &["Thread#join", "Thread#value"]),
    (Condvar, &["Thread::Queue#pop", "Thread::SizedQueue#p", "Thread::ConditionVariable#wait"]),
];

pub fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

pub fn classify(evidence: &Evidence) -> WaitKind {
    let passes_through =
        |starts: &[&str]| evidence.kernel.iter().any(|name| starts_with_any(name, starts));
    let is_call = |calls: &[u32]| evidence.syscall.is_some_and(|call| calls.contains(&call));
    let by_call = CALLS.iter().find(|(_, calls)| is_call(calls[evidence.architecture as usize]));
    let by_call = by_call.map(|(kind, _)| *kind);
    // Whatever the call was for, these stop it on the way.
    if passes_through(KERNEL_LOCKS) || passes_through(FILE_LOCKS) {
        KernelLock
    } else if passes_through(PAGE_FAULTS) {
        PageFault
    } else if evidence.in_iowait && !is_call(&[IO_URING_ENTER]) {
        Disk
    } else if by_call == Some(Futex) || passes_through(&["futex_wait"]) {
        let is_gil = evidence.is_on_gil
            || evidence.user.iter().take(NEAR_FRAMES).any(|it| GIL_FUNCTIONS.contains(it))
            || evidence.user.iter().any(|it| GIL_MARKERS.contains(it));
        if is_gil {
            Gil
        } else {
            built_in_kind(&evidence.user).unwrap_or_else(|| futex_kind(&evidence.user))
        }
    } else if by_call == Some(Poll) {
        built_in_kind(&evidence.user).unwrap_or(Poll)
    } else {
        let of_frame =
            |name: &&str| OTHER_FRAMES.iter().find(|(_, starts)| starts_with_any(name, starts));
        by_call
            .or_else(|| evidence.kernel.iter().find_map(of_frame).map(|(kind, _)| *kind))
            .unwrap_or(Other)
    }
}

fn built_in_kind(frames: &[&str]) -> Option<WaitKind> {
    // No deeper than the first frame with a file: that code has made the call.
    let depth = frames.iter().position(|it| it.ends_with(')')).map_or(frames.len(), |it| it + 1);
    let has = |starts| frames[..depth].iter().any(|it| starts_with_any(it, starts));
    BUILT_IN_WAITS.iter().find(|(_, starts)| has(starts)).map(|(kind, _)| *kind)
}

/// The innermost function that has a kind decides, as a condition variable that takes its mutex
/// back waits for the mutex. But a barrier is a barrier whatever it is built from.
fn futex_kind(frames: &[&str]) -> WaitKind {
    let kind_of = |name: &&str| {
        // Generic arguments and parameters name other types than the function's own.
        let name = name.trim_start_matches('<').split(['<', '(']).next()?.to_ascii_lowercase();
        let user =
            FUTEX_USERS.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
        user.map(|(kind, _)| *kind)
    };
    let kinds: Vec<WaitKind> = frames.iter().take(NEAR_FRAMES).filter_map(kind_of).collect();
    let kind =
        if kinds.contains(&Barrier) { Barrier } else { kinds.first().copied().unwrap_or(Futex) };
    let passes_through =
        |starts| frames.iter().take(2 * NEAR_FRAMES).any(|it| starts_with_any(it, starts));
    let of_runtime =
        RUNTIME_WAITS.iter().find(|(_, starts)| kind != Mutex && passes_through(starts));
    of_runtime.map_or(kind, |(kind, _)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(syscall: u32, kernel: &[&str], user: &[&str]) -> WaitKind {
        classify(&Evidence {
            architecture: Architecture::X86_64,
            syscall: Some(syscall),
            in_iowait: false,
            is_on_gil: false,
            kernel: kernel.into(),
            user: user.into(),
        })
    }

    #[test]
    fn the_innermost_known_function_decides() {
        assert_eq!(kind(202, &[], &["__lll_lock_wait", "pthread_cond_wait", "main"]), Mutex);
        assert_eq!(
            kind(
                202,
                &[],
                &["std::sync::poison::condvar::Condvar::wait", "std::sync::barrier::Barrier::wait"]
            ),
            Barrier
        );
        assert_eq!(
            kind(202, &[], &["syscall", "park<std::sync::mutex::Mutex<u8>>", "main"]),
            Futex
        );
        assert_eq!(
            kind(202, &["rwsem_down_read_slowpath", "get_futex_key"], &["pthread_join"]),
            KernelLock
        );
    }

    #[test]
    fn a_runtimes_sleep_and_join_are_not_what_they_are_built_from() {
        assert_eq!(kind(202, &[], &["pthread_cond_timedwait", "JVM_Sleep"]), Sleep);
        assert_eq!(kind(202, &[], &["sem_wait", "Thread.join (threading.py:9)"]), Join);
        assert_eq!(kind(202, &[], &["pthread_mutex_lock", "JVM_Sleep"]), Mutex);
        assert_eq!(kind(271, &[], &["ppoll", "Kernel#sleep", "nap (a.rb:1)"]), Sleep);
        assert_eq!(
            kind(271, &[], &["ppoll", "IO#read", "block in <main> (a.rb:1)", "Kernel#sleep"]),
            Poll
        );
        assert_eq!(
            kind(202, &[], &["pthread_cond_wait", "[waiting for the GVL]", "Kernel#sleep"]),
            Gil
        );
    }

    #[test]
    fn a_read_is_what_it_reads_from() {
        assert_eq!(kind(0, &["schedule", "anon_pipe_read", "vfs_read"], &[]), Pipe);
        assert_eq!(kind(0, &["schedule", "sk_wait_data", "vfs_read"], &[]), Net);
        assert_eq!(kind(0, &["schedule", "n_tty_read", "vfs_read"], &[]), Other);
    }
}
