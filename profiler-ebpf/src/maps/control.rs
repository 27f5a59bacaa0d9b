//! The memory that the recorder shares with the probes, and the probes' counters.

use crate::kernel::atomic;
use crate::kernel::constants::setting;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use hotwait_common::counter::Counter;
use hotwait_common::settings::Control;

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Counter::COUNT as u32, 0);

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    // SAFETY: an array's entry lives as long as the program.
    CONTROL.get_ptr_mut(0).map(|control| unsafe { &mut *control })
}

#[inline(always)]
pub fn count(counter: Counter, amount: u64) {
    count_at(counter as u32, amount);
}

#[inline(always)]
pub fn count_at(place: u32, amount: u64) {
    if let Some(word) = COUNTERS.get_ptr_mut(place) {
        // SAFETY: an array's entry lives as long as the program.
        atomic::add(unsafe { &mut *word }, amount);
    }
}

/// It changes when the recorder wants everything sent again.
#[inline(always)]
pub fn hash_seed() -> u64 {
    setting!(hash_seed).wrapping_add(control().map_or(0, |it| it.stack_generation << 40))
}
