//! Finding out what the running kernel can do. Its version says little, as distributions backport.

use super::btf::Btf;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_newer_helper_that_the_probes_call_is_looked_for() {
        const CALL: u8 = 0x85;
        /// Linux 5.5's last, and that release brought the tracepoints with BTF.
        const NEWEST_IN_ALL: u32 = 115;
        let object = aya_obj::Object::parse(crate::bpf::object::OBJECT).unwrap();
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
