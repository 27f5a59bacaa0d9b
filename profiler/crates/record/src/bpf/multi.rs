//! Loading the uprobes' program for links that hold many places at once. The kernel must be told so
//! as it is loaded, which aya has no way to do.

use super::bpf_descriptor;
use super::load::OBJECT;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub const BPF_TRACE_UPROBE_MULTI: u32 = 48;
const BPF_PROG_LOAD: libc::c_long = 5;
const BPF_BTF_LOAD: libc::c_long = 18;
const BPF_PROG_TYPE_KPROBE: u32 = 2;

/// The start of the call's part of `bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct LoadCall {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log: [u64; 2],
    version_and_flags: u64,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
    types: u32,
    function_bytes: u32,
    functions: u64,
    function_count: u32,
    unused: u32,
}

/// With the maps that `bpf` has made.
pub fn load(bpf: &Ebpf, name: &str) -> Result<OwnedFd> {
    let mut object = aya_obj::Object::parse(OBJECT)?;
    let features = aya::features().btf().context("the kernel takes no BTF")?;
    let types =
        object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?.to_bytes();
    // SAFETY: the call is a pointer to the types, one to no log, and the types' length.
    let types =
        unsafe { bpf_descriptor(BPF_BTF_LOAD, [types.as_ptr() as u64, 0, types.len() as u64]) }?;

    let shapes = std::mem::take(&mut object.maps);
    let made = shapes.iter().filter_map(|(name, shape)| match bpf.map(name)? {
        Map::Array(map)
        | Map::ArrayOfMaps(map)
        | Map::HashMap(map)
        | Map::LruHashMap(map)
        | Map::PerCpuArray(map)
        | Map::RingBuf(map) => Some((name.as_str(), map.fd().as_fd().as_raw_fd(), shape)),
        _ => None,
    });
    let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.programs.retain(|found, _| found == name);
    object.relocate_maps(made, &code_sections)?;
    object.relocate_calls(&code_sections)?;
    let program = object.programs.get(name).context("a probe is missing")?;
    let function = object.functions.get(&program.function_key()).context("a probe has no code")?;
    let functions = function.func_info.func_info_bytes();
    let mut call = LoadCall {
        kind: BPF_PROG_TYPE_KPROBE,
        instruction_count: function.instructions.len() as u32,
        instructions: function.instructions.as_ptr() as u64,
        license: program.license.as_ptr() as u64,
        attach_type: BPF_TRACE_UPROBE_MULTI,
        types: types.as_raw_fd() as u32,
        function_bytes: function.func_info_rec_size as u32,
        functions: functions.as_ptr() as u64,
        function_count: function.func_info.func_info.len() as u32,
        ..LoadCall::default()
    };
    call.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: all that it points to outlives the call.
    Ok(unsafe { bpf_descriptor(BPF_PROG_LOAD, call) }?)
}
