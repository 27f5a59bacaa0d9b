//! The maps and constants. The recorder sets those sizes that are given as 1.

use crate::holder::{Departed, History};
use crate::walk::Memo;
use crate::{atomic, scratch::Scratch, thread::Thread};
use aya_ebpf::Global;
use aya_ebpf::bindings::{
    BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::btf_maps;
use aya_ebpf::helpers::{
    bpf_ktime_get_ns, bpf_ringbuf_output, bpf_ringbuf_reserve, bpf_ringbuf_submit,
};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use hotwait_common::counter::Counter;
use hotwait_common::event::BlockKey;
use hotwait_common::frame::StackId;
use hotwait_common::message::{CgroupId, Comm, SampleKey};
use hotwait_common::settings::{Control, Offsets, Settings};
use hotwait_common::table::{
    AddressSpace, MAX_MODULES, MAX_RULES, Mapping, Rule, SEGMENT_BITS, SEGMENTS, Span,
};

#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain data.
pub static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });
#[unsafe(no_mangle)]
// SAFETY: `Offsets` is plain data.
pub static OFFSETS: Global<Offsets> = Global::new(unsafe { core::mem::zeroed() });

/// Reads one field of a constant that the loader fills in.
macro_rules! constant {
    ($global:ident as $kind:ty, $($field:tt)+) => {{
        let whole = (&raw const $crate::maps::$global).cast::<$kind>();
        // SAFETY: `Global` is transparent, and the loader has written its value.
        unsafe { core::ptr::read_volatile(&raw const (*whole).$($field)+) }
    }};
}
macro_rules! setting {
    ($field:ident) => {
        $crate::maps::constant!(SETTINGS as hotwait_common::settings::Settings, $field)
    };
}
macro_rules! offset {
    ($($field:tt)+) => {
        $crate::maps::constant!(OFFSETS as hotwait_common::settings::Offsets, $($field)+)
    };
}
pub(crate) use {constant, offset, setting};

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Counter::COUNT as u32, 0);
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// The sweep's, one for each CPU, and one for each CPU's uprobes.
#[map]
pub static MEMOS: Array<Memo> = Array::with_max_entries(1, 0);

/// The pids that the user named.
#[map]
pub static ROOTS: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);
/// The names that the user gave, padded with zeros.
#[map]
pub static NAMES: HashMap<Comm, u8> = HashMap::with_max_entries(1, 0);

/// The cgroups whose paths the recorder has.
#[map]
pub static CGROUPS_SENT: LruHashMap<CgroupId, u8> = LruHashMap::with_max_entries(1 << 12, 0);

/// By CPU.
#[map]
pub static HISTORIES: Array<History> = Array::with_max_entries(1, 0);

/// The tasks that exited last, by the addresses that they had.
#[map]
pub static DEPARTED: LruHashMap<u64, Departed> = LruHashMap::with_max_entries(1 << 11, 0);

/// Every thread of the target, by the address of its `task_struct`.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// By pid.
#[map]
pub static SPACES: HashMap<u32, AddressSpace> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static MAPPINGS: Array<Mapping> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// Each executable's rows; empty until its table is loaded.
#[map]
pub static MODULES: Array<Span> = Array::with_max_entries(MAX_MODULES, BPF_F_MMAPABLE);
/// Of rows, as plain words: 6.1 takes a map of structs for another kind than one without BTF.
type Segment = btf_maps::Array<u64, { 1 << SEGMENT_BITS }, { BPF_F_MMAPABLE as usize }>;

#[btf_map]
pub static ROWS: btf_maps::ArrayOfMaps<Segment, { SEGMENTS as usize }> =
    btf_maps::ArrayOfMaps::new();
#[map]
pub static RULES: Array<Rule> = Array::with_max_entries(MAX_RULES, BPF_F_MMAPABLE);

/// The stacks whose frames the recorder has, and the code whose names it has.
#[map]
pub static SENT: LruHashMap<StackId, u8> = LruHashMap::with_max_entries(1, 0);
#[map]
pub static COUNTS_0: HashMap<SampleKey, u64> = HashMap::with_max_entries(1, 0);
#[map]
pub static COUNTS_1: HashMap<SampleKey, u64> = HashMap::with_max_entries(1, 0);

/// The sampled blocks that have not been freed.
#[map]
pub static BLOCKS: HashMap<BlockKey, u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// The addresses at which uprobes were hit lately, each in the place of its hash.
#[map]
pub static PROBED: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    // SAFETY: an array's entry lives as long as the program.
    CONTROL.get_ptr_mut(0).map(|control| unsafe { &mut *control })
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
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

/// Sends a whole message, and says whether there was room.
#[inline(always)]
pub fn send<T>(message: &T) -> bool {
    send_start_of(message, size_of::<T>())
}

/// The recorder looks at the ring on a timer, so it is woken only when the ring fills.
#[inline(always)]
pub fn send_start_of<T>(message: &T, bytes: usize) -> bool {
    let is_filling = EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= setting!(wake_at_bytes);
    let flags = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let ring = (&raw const EVENTS).cast_mut().cast();
    let data = core::ptr::from_ref(message).cast_mut().cast();
    let bytes = bytes.min(size_of::<T>()) as u64;
    // SAFETY: `RingBuf` is its map's definition, and no more than the message is read.
    unsafe { bpf_ringbuf_output(ring, data, bytes, flags.into()) == 0 }
}

/// Sends a message that is too large for the stack. `fill` must set all that is read of it.
#[inline(always)]
pub fn send_in_place<T: bytemuck::Pod>(fill: impl FnOnce(&mut T)) -> bool {
    let ring = (&raw const EVENTS).cast_mut().cast();
    // SAFETY: a reservation is aligned, any bytes are a valid `T`, and it is submitted once.
    unsafe {
        let place = bpf_ringbuf_reserve(ring, size_of::<T>() as u64, 0);
        let Some(message) = place.cast::<T>().as_mut() else { return false };
        fill(message);
        bpf_ringbuf_submit(place, BPF_RB_FORCE_WAKEUP.into());
    }
    true
}
