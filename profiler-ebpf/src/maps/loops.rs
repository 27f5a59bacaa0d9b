//! What is noted of the threads that poll. One shares its entry with those whose tids end alike, and
//! the last to come has it.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::handover::{TURNS, Turn};

const ENTRIES: u32 = 1 << 12;

/// The flag aligns the entries with the cache's lines.
#[map]
static LOOPS: Array<LoopState> = Array::with_max_entries(ENTRIES, BPF_F_MMAPABLE);

#[repr(C)]
pub struct LoopState {
    tid: u32,
    /// The descriptor through which it last woke another process in this turn, plus one.
    pub answered_file: u32,
    /// When it was last known to be in its poll, or 0.
    pub polled_ns: u64,
    /// Its own, then those that led to it.
    pub turns: [Turn; TURNS],
    unused: [u64; 2],
}

const _: () = assert!(size_of::<LoopState>() == 128);

impl LoopState {
    #[inline(always)]
    pub fn of(tid: u32) -> Option<&'static mut Self> {
        Self::entry(tid).filter(|it| it.tid == tid)
    }

    #[inline(always)]
    pub fn claim(tid: u32) -> Option<&'static mut Self> {
        let state = Self::entry(tid)?;
        if state.tid != tid {
            state.forget();
            state.tid = tid;
        }
        Some(state)
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        (self.answered_file, self.polled_ns) = (0, 0);
        (self.turns[0].began_ns, self.turns[0].place) = (0, 0);
    }

    #[inline(always)]
    fn entry(tid: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program.
        LOOPS.get_ptr_mut(tid % ENTRIES).map(|state| unsafe { &mut *state })
    }
}
