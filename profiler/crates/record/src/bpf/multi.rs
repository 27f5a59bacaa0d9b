//! The uprobes' program for `uprobe_multi` links, each of which holds many uprobes. The kernel must be
//! told so as it is loaded, which aya has no way to do.

use super::object::OBJECT;
use super::syscall::{self, FunctionInfo};
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::generated::bpf_insn;
use rustix::io::Errno;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// Whether such a link sees every thread of its process; at first it saw only one. The fix also had
/// the kernel refuse a negative pid before it looks at the path. Nothing gets attached, as the path
/// is a directory's.
pub fn is_supported() -> bool {
    const MOVE_ZERO_TO_R0: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let code = [MOVE_ZERO_TO_R0, EXIT].map(|code| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(0, 0),
        off: 0,
        imm: 0,
    });
    let Ok(program) = syscall::load_uprobe_multi("", &code, c"Dual MIT/GPL", None) else {
        return false;
    };
    let error_for = |pid| {
        let link = syscall::link_uprobe_multi(program.as_fd(), c"/", pid, [(0, 0)]);
        Errno::from_io_error(&link.err()?)
    };
    error_for(std::process::id()) == Some(Errno::BADF) && error_for(u32::MAX) == Some(Errno::INVAL)
}

/// With the maps that `bpf` has made.
pub fn load(bpf: &Ebpf, name: &str) -> Result<OwnedFd> {
    let mut object = aya_obj::Object::parse(OBJECT)?;
    let features = aya::features().btf().context("the kernel takes no BTF")?;
    let btf = object.fixup_and_sanitize_btf(features)?.context("the probes have no BTF")?;
    let btf = syscall::load_btf(&btf.to_bytes())?;

    let definitions = std::mem::take(&mut object.maps);
    let made = definitions.iter().filter_map(|(name, definition)| match bpf.map(name)? {
        Map::Array(map)
        | Map::ArrayOfMaps(map)
        | Map::HashMap(map)
        | Map::LruHashMap(map)
        | Map::PerCpuArray(map)
        | Map::RingBuf(map) => Some((name.as_str(), map.fd().as_fd().as_raw_fd(), definition)),
        _ => None,
    });
    let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.programs.retain(|found, _| found == name);
    object.relocate_maps(made, &code_sections)?;
    object.relocate_calls(&code_sections)?;
    let program = object.programs.get(name).context("a probe is missing")?;
    let function = object.functions.get(&program.function_key()).context("a probe has no code")?;
    let functions = FunctionInfo {
        btf: btf.as_fd(),
        records: &function.func_info.func_info_bytes(),
        record_bytes: function.func_info_rec_size,
    };
    Ok(syscall::load_uprobe_multi(name, &function.instructions, &program.license, Some(functions))?)
}
