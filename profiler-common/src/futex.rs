//! The thread that a futex wait is for, where the futex says so.

const PRIVATE: u32 = 128;
const REALTIME: u32 = 256;
const WAIT: u32 = 0;
const LOCK_PI: u32 = 6;
const WAIT_BITSET: u32 = 9;
const LOCK_PI2: u32 = 13;
const HAS_WAITERS: u32 = 1 << 31;
const TID_BITS: u32 = (1 << 30) - 1;
/// The word of a glibc mutex that is locked and has waiters.
const CONTENDED: u32 = 2;
/// The kernel's limit for pids.
const MOST_THREADS: u32 = 1 << 22;

/// The arguments of a call of `futex`.
#[derive(Clone, Copy)]
pub struct FutexCall {
    pub operation: u32,
    pub expected: u32,
}

/// A tid in the waiter's own PID namespace, or 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Awaited {
    pub tid: u32,
    /// It may be a thread of another process.
    pub is_shared: u32,
}

impl FutexCall {
    /// False for most waits for conditions, whose memory then need not be read.
    #[inline(always)]
    pub fn may_name_thread(self) -> bool {
        self.is_inheriting() || self.is_as_glibc_waits() && self.expected >= CONTENDED
    }

    /// `words` lie at the futex's address. In a glibc mutex they are the lock, a count, the owner, and
    /// the number of its users.
    #[inline(always)]
    pub fn awaited(self, [word, _, owner, users]: [u32; 4]) -> Awaited {
        let is_shared = u32::from(self.operation & PRIVATE == 0);
        let is_robust = word & HAS_WAITERS != 0 && word & TID_BITS == owner;
        if self.is_inheriting() || is_robust {
            Awaited { tid: word & TID_BITS, is_shared }
        } else if word != self.expected {
            Awaited::default()
        } else if word == CONTENDED && (1..MOST_THREADS).contains(&users) {
            Awaited { tid: owner, is_shared }
        } else if self.operation == WAIT_BITSET | REALTIME && word > CONTENDED {
            // `pthread_join` waits for the kernel to clear the thread's tid.
            Awaited { tid: word, is_shared: 0 }
        } else {
            Awaited::default()
        }
    }

    #[inline(always)]
    fn is_inheriting(self) -> bool {
        matches!(self.operation & !(PRIVATE | REALTIME), LOCK_PI | LOCK_PI2)
    }

    /// Rust's mutex has the same states, but no owner, and goes by the monotonic clock.
    #[inline(always)]
    fn is_as_glibc_waits(self) -> bool {
        let operation = self.operation & !PRIVATE;
        operation == WAIT || operation == WAIT_BITSET | REALTIME
    }
}
