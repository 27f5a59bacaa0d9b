//! The mappings and unwind tables that the recorder publishes.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps;
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap};
use hotwait_common::interpreter::{MAX_WALKERS, Walker};
use hotwait_common::table::{
    AddressSpace, MAX_MODULES, MAX_RULES, Mapping, Rule, SEGMENT_BITS, SEGMENTS, Span,
};

/// By pid.
#[map]
pub static SPACES: HashMap<u32, AddressSpace> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static WALKERS: HashMap<u64, Walker> =
    HashMap::with_max_entries(MAX_WALKERS, BPF_F_NO_PREALLOC);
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
