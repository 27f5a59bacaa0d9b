//! Finding out what the running kernel can do. Its version says little, as distributions backport.

use super::bpf_descriptor;
use super::btf::Btf;
use super::multi::BPF_TRACE_UPROBE_MULTI;
use super::perf::BPF_LINK_CREATE;
use std::os::fd::AsRawFd;

/// The helpers that the probes call and that are newer than BTF itself, with their numbers.
const HELPERS: [(&str, u32); 17] = [
    ("loop", 181),
    ("find_vma", 180),
    ("ringbuf_reserve_dynptr", 198),
    ("ringbuf_submit_dynptr", 199),
    ("ringbuf_discard_dynptr", 200),
    ("dynptr_data", 203),
    ("copy_from_user_task", 191),
    ("task_pt_regs", 175),
    ("get_attach_cookie", 174),
    ("get_current_task_btf", 158),
    ("get_task_stack", 141),
    ("ringbuf_output", 130),
    ("ringbuf_reserve", 131),
    ("ringbuf_submit", 132),
    ("ringbuf_discard", 133),
    ("ringbuf_query", 134),
    ("seq_write", 127),
];

/// Other features, each with a field that came with it.
const FIELDS: [(&str, &str); 3] = [
    ("BPF's memory allocator (bpf_mem_alloc)", "bpf_htab.ma"),
    ("BPF task iterators", "bpf_iter__task.task"),
    ("BPF links to perf events (CONFIG_BPF_EVENTS)", "bpf_perf_link.perf_file"),
];

/// What the probes need and this kernel lacks. Asking its BTF takes no privileges.
pub fn missing(btf: &Btf) -> Vec<String> {
    let lacks = |name: &str, number| {
        btf.constant("bpf_func_id", &format!("BPF_FUNC_{name}")) != Some(number)
    };
    let helpers = HELPERS.iter().filter(|(name, number)| lacks(name, *number));
    let others = FIELDS.iter().filter(|(_, field)| btf.offset(field).is_none());
    let lacks_state = btf.tracepoint_arguments("sched_switch").is_none_or(|count| count < 4);
    (helpers.map(|(name, _)| format!("bpf_{name}")))
        .chain(others.map(|(name, _)| (*name).to_owned()))
        .chain(lacks_state.then(|| "prev_state in the sched_switch tracepoint".to_owned()))
        .collect()
}

/// Whether a `uprobe_multi` link sees every thread of its process; at first it saw only one. The fix
/// also had the kernel refuse a negative pid before it looks at the path. Nothing gets attached, as
/// the path is a folder's.
pub fn has_uprobe_multi_for_processes() -> bool {
    const BPF_PROG_LOAD: libc::c_long = 5;
    const BPF_PROG_TYPE_KPROBE: u64 = 2;
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    let (code, attach_type) = (RETURN_ZERO, u64::from(BPF_TRACE_UPROBE_MULTI));
    let mut load = [0; 9];
    load[0] = BPF_PROG_TYPE_KPROBE | (code.len() as u64) << 32;
    (load[1], load[2]) = (code.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64);
    load[8] = attach_type << 32;
    // SAFETY: that is the layout of the call, and all that it points to outlives it.
    let Ok(program) = (unsafe { bpf_descriptor(BPF_PROG_LOAD, load) }) else { return false };
    let offsets = [0u64];
    let refusal = |pid: u32| {
        let (path, offsets) = (c"/".as_ptr() as u64, offsets.as_ptr() as u64);
        let call = [program.as_raw_fd() as u64, attach_type, path, offsets, 0, 0, 1, pid.into()];
        // SAFETY: the same.
        unsafe { bpf_descriptor(BPF_LINK_CREATE, call) }.err()?.raw_os_error()
    };
    refusal(std::process::id()) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_newer_helper_that_the_probes_call_is_looked_for() {
        const CALL: u8 = 0x85;
        /// Linux 5.5's last, and that release brought the tracepoints with BTF.
        const NEWEST_IN_ALL: u32 = 115;
        let object = aya_obj::Object::parse(crate::bpf::load::OBJECT).unwrap();
        let instructions = object.functions.values().flat_map(|it| &it.instructions);
        let called = instructions.filter(|it| it.code == CALL && it.src_reg() == 0);
        let newer: Vec<_> =
            called.map(|it| it.imm as u32).filter(|it| *it > NEWEST_IN_ALL).collect();
        assert!(!newer.is_empty());
        for number in newer {
            assert!(HELPERS.iter().any(|it| it.1 == number), "helper {number} is not listed");
        }
    }
}
