//! The part of a followed thread that every context switch touches.
//!
//! It fills one cache line, in an array by the task's pid: a hash map's lookup would cost as much as all
//! the rest of a switch. A thread whose slot is taken keeps this in its entry of `THREADS` instead.

use crate::kernel::atomic;
use crate::kernel::task::Task;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::account::Account;

const SLOTS: u32 = 1 << 14;
pub const NO_SLOT: u32 = u32::MAX;

/// The flag aligns the entries with the cache's lines.
#[map]
static ACCOUNTS: Array<AccountSlot> = Array::with_max_entries(SLOTS, BPF_F_MMAPABLE);

/// Bits of [`AccountSlot::notes`]: what the thread's entry in `THREADS` holds of this absence from the CPU.
pub mod note {
    pub const WAIT_IS_DUE: u8 = 1;
    pub const RUN_QUEUE: u8 = 2;
}

/// Bits of [`AccountSlot::polling`].
pub mod polling {
    pub const HAS_POLLED: u8 = 1;
    /// It is taken for an event loop, so each of its wake-ups begins a turn.
    pub const IS_LOOP: u8 = 2;
}

#[repr(C)]
pub struct AccountSlot {
    /// Its owner's address, or 0.
    pub task: u64,
    pub account: Account,
    /// 0 while the thread is not recorded.
    pub tid: u32,
    pub notes: u8,
    /// Some thread has found it taken.
    pub has_displaced: u8,
    /// Bits of [`polling`].
    pub polling: u8,
}

const _: () = assert!(size_of::<AccountSlot>() == 64);

impl AccountSlot {
    #[inline(always)]
    pub fn at(index: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program.
        ACCOUNTS.get_ptr_mut(index).map(|slot| unsafe { &mut *slot })
    }

    #[inline(always)]
    pub fn of_pid(pid: u32) -> Option<&'static mut Self> {
        Self::at(pid % SLOTS)
    }

    /// Returns the slot's index, or [`NO_SLOT`].
    #[inline(never)]
    pub fn claim(task: Task) -> u32 {
        let index = task.global_tid() % SLOTS;
        let Some(slot) = Self::at(index) else { return NO_SLOT };
        if atomic::replace_if(&mut slot.task, 0, task.0) {
            return index;
        }
        slot.has_displaced = 1;
        NO_SLOT
    }
}
