//! The memory that the recorder shares with the probes, and the probes' counters.

use crate::kernel::atomic;
use crate::kernel::constants::setting;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::counter::Counter;
use hotwait_common::settings::Control;

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Each CPU's in turn. The recorder reads them without a system call.
#[map]
static COUNTERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    // SAFETY: an array's entry lives as long as the program.
    CONTROL.get_ptr_mut(0).map(|control| unsafe { &mut *control })
}

/// Whether the scheduler's probes are attached now.
#[inline(always)]
pub fn records_waits() -> bool {
    setting!(records_waits) != 0 && control().is_some_and(|it| it.waits_are_paused == 0)
}

#[inline(always)]
pub fn count(counter: Counter, amount: u64) {
    count_at(counter as u32, amount);
}

#[inline(always)]
pub fn count_at(place: u32, amount: u64) {
    // SAFETY: the helper has no preconditions.
    let first = unsafe { bpf_get_smp_processor_id() }.wrapping_mul(Counter::COUNT as u32);
    if let Some(word) = COUNTERS.get_ptr_mut(first.wrapping_add(place)) {
        // SAFETY: an array's entry lives as long as the program.
        atomic::add(unsafe { &mut *word }, amount);
    }
}

/// It changes when the recorder wants everything sent again.
#[inline(always)]
pub fn hash_seed() -> u64 {
    setting!(hash_seed).wrapping_add(control().map_or(0, |it| it.stack_generation << 40))
}
