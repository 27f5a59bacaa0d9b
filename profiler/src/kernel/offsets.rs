//! Where the running kernel keeps the fields that the probes read.

use super::btf::Btf;
use crate::common::settings::{ABSENT, Offsets};
use anyhow::{Context, Result};

/// Older kernels pass this before the flag.
const MMAP_LOCK_CGROUP_PATH: &str =
    "trace_event_raw_mmap_lock_acquire_returned.__data_loc_memcg_path";

pub fn find(btf: &Btf) -> Result<Offsets> {
    let lacks = |what: &str| {
        format!(
            "this kernel's BTF has no `{what}`, which the probes read\n  \
             Use a newer hotwait, or report this with the output of `uname -r`."
        )
    };
    let needed = |path: &str| btf.offset(path).with_context(|| lacks(path));
    let optional = |path: &str| btf.offset(path).unwrap_or(ABSENT);
    let in_iowait = "task_struct.in_iowait";
    let (task_cfs_rq, cfs_rq_rq, rq_to_preempt_count) =
        way_to_preempt_count(btf).unwrap_or((ABSENT, 0, 0));
    Ok(Offsets {
        task_state: needed("task_struct.__state")?,
        task_flags: needed("task_struct.flags")?,
        task_on_cpu: optional("task_struct.on_cpu"),
        task_exit_state: needed("task_struct.exit_state")?,
        task_in_iowait: btf.bit_offset(in_iowait).with_context(|| lacks(in_iowait))?,
        task_mm: needed("task_struct.mm")?,
        task_comm: needed("task_struct.comm")?,
        task_leader: needed("task_struct.group_leader")?,
        task_parent: needed("task_struct.real_parent")?,
        task_pid: needed("task_struct.thread_pid")?,
        task_signal: needed("task_struct.signal")?,
        task_start_time: needed("task_struct.start_time")?,
        task_fsbase: needed("task_struct.thread.fsbase")?,
        task_cfs_rq,
        task_usage: [
            needed("task_struct.se.sum_exec_runtime")?,
            needed("task_struct.utime")?,
            needed("task_struct.stime")?,
            needed("task_struct.min_flt")?,
            needed("task_struct.maj_flt")?,
            needed("task_struct.nvcsw")?,
            needed("task_struct.nivcsw")?,
            optional("task_struct.ioac.rchar"),
            optional("task_struct.ioac.wchar"),
            optional("task_struct.ioac.read_bytes"),
            optional("task_struct.ioac.write_bytes"),
        ],
        pid_level: needed("pid.level")?,
        pid_numbers: needed("pid.numbers")?,
        upid_size: btf.size_of("upid").with_context(|| lacks("upid"))?,
        upid_number: needed("upid.nr")?,
        upid_namespace: needed("upid.ns")?,
        mm_start_stack: needed("mm_struct.start_stack")?,
        mm_vdso: needed("mm_struct.context.vdso")?,
        // Newer kernels may keep only the bitmap whose first word these flags are.
        vma_flags: needed("vm_area_struct.vm_flags").or_else(|_| needed("vm_area_struct.flags"))?,
        signal_maxrss: needed("signal_struct.maxrss")?,
        mmap_lock_write_argument: 1 + u32::from(btf.offset(MMAP_LOCK_CGROUP_PATH).is_some()),
        cfs_rq_rq,
        rq_to_preempt_count,
        hard_interrupt_bits: hard_interrupt_bits(btf),
    })
}

/// Kernels that count how often interrupts are disabled have put that where these bits were.
fn hard_interrupt_bits(btf: &Btf) -> u32 {
    let have_moved = btf.per_cpu_offset("local_interrupt_disable_state").is_some();
    if have_moved { 0x7f00_0000 } else { 0x00ff_0000 }
}

/// The preemption count says exactly whether a CPU is in an interrupt. Its address is hidden, but
/// a task points to its CPU's run queue, and per-CPU variables lie at fixed distances.
fn way_to_preempt_count(btf: &Btf) -> Option<(u32, u32, i32)> {
    let count = btf.per_cpu_offset("__preempt_count").or_else(|| {
        btf.per_cpu_offset("pcpu_hot")?.checked_add(btf.offset("pcpu_hot.preempt_count")?)
    })?;
    let distance = count.wrapping_sub(btf.per_cpu_offset("runqueues")?) as i32;
    Some((btf.offset("task_struct.se.cfs_rq")?, btf.offset("cfs_rq.rq")?, distance))
}
