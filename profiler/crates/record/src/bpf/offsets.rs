//! Where the running kernel keeps the fields that the probes read.

use super::btf::Btf;
use anyhow::{Context, Result};
use bytemuck::Zeroable;
use hotwait_common::settings::{
    ABSENT, CgroupOffsets, Offsets, QuotaOffsets, SegmentOffsets, SocketOffsets, StepOffsets,
};

/// Older kernels pass this before the flag.
const MMAP_LOCK_CGROUP_PATH: &str =
    "trace_event_raw_mmap_lock_acquire_returned.__data_loc_memcg_path";

pub(super) fn lacks(what: &str) -> String {
    format!(
        "this kernel's BTF has no `{what}`, which the probes read\n  \
         Use a newer hotwait, or report this with the output of `uname -r`."
    )
}

pub fn find(btf: &Btf) -> Result<Offsets> {
    let needed = |path: &str| btf.offset(path).with_context(|| lacks(path));
    let optional = |path: &str| btf.offset(path).unwrap_or(ABSENT);
    let needed_bit = |path: &str| btf.bit_offset(path).with_context(|| lacks(path));
    let cgroup = cgroups(btf).unwrap_or(CgroupOffsets { task_set: ABSENT, ..Zeroable::zeroed() });
    let task_preempt_count = optional("task_struct.thread_info.preempt.count");
    let rq_to_preempt_count = preempt_count_from_run_queue(btf);
    let (task_cfs_rq, cfs_rq_rq) = btf
        .offset("task_struct.se.cfs_rq")
        .zip(btf.offset("cfs_rq.rq"))
        .filter(|_| task_preempt_count != ABSENT || rq_to_preempt_count.is_some())
        .unwrap_or((ABSENT, 0));
    Ok(Offsets {
        task_state: needed("task_struct.__state")?,
        task_flags: needed("task_struct.flags")?,
        task_on_cpu: optional("task_struct.on_cpu"),
        task_exit_state: needed("task_struct.exit_state")?,
        task_in_iowait: needed_bit("task_struct.in_iowait")?,
        task_in_execve: needed_bit("task_struct.in_execve")?,
        task_cpu: optional("task_struct.thread_info.cpu"),
        task_thread_node: needed("task_struct.thread_node")?,
        task_signal_stack: needed("task_struct.sas_ss_sp")?,
        task_signal_stack_bytes: needed("task_struct.sas_ss_size")?,
        task_mm: needed("task_struct.mm")?,
        task_comm: needed("task_struct.comm")?,
        task_leader: needed("task_struct.group_leader")?,
        task_parent: needed("task_struct.real_parent")?,
        task_pid: needed("task_struct.thread_pid")?,
        task_global_tid: needed("task_struct.pid")?,
        task_global_pid: needed("task_struct.tgid")?,
        // It is read by a clock that only the task's queue leads to.
        task_queue_time: btf
            .offset("task_struct.sched_info.run_delay")
            .filter(|_| task_cfs_rq != ABSENT)
            .unwrap_or(ABSENT),
        task_queued_at: optional("task_struct.sched_info.last_queued"),
        task_signal: needed("task_struct.signal")?,
        task_start_time: needed("task_struct.start_time")?,
        task_thread_pointer: needed("task_struct.thread.uw.tp_value")
            .or_else(|_| needed("task_struct.thread.fsbase"))?,
        task_preempt_count,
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
        mm_arguments: needed("mm_struct.arg_start")?,
        mm_arguments_end: needed("mm_struct.arg_end")?,
        // Newer kernels may keep only the bitmap whose first word these flags are.
        vma_flags: needed("vm_area_struct.vm_flags").or_else(|_| needed("vm_area_struct.flags"))?,
        signal_threads: needed("signal_struct.thread_head")?,
        signal_maxrss: needed("signal_struct.maxrss")?,
        mmap_lock_write_argument: 1 + u32::from(btf.offset(MMAP_LOCK_CGROUP_PATH).is_some()),
        cfs_rq_rq,
        rq_clock: needed("rq.clock")?,
        rq_to_preempt_count: rq_to_preempt_count.unwrap_or(0),
        hard_interrupt_bits: hard_interrupt_bits(btf),
        cgroup,
        segment: SegmentOffsets {
            start: needed("vm_area_struct.vm_start")?,
            end: needed("vm_area_struct.vm_end")?,
            file: needed("vm_area_struct.vm_file")?,
            file_entry: needed("file.f_path.dentry")?,
            entry_name: needed("dentry.d_name.name")?,
            entry_hash: needed("dentry.d_name.hash_len")?,
            heap_start: needed("mm_struct.start_brk")?,
            heap_end: needed("mm_struct.brk")?,
        },
        step: StepOffsets {
            task_state: optional("task_struct.utask"),
            address: optional("uprobe_task.vaddr"),
            copy_address: optional("uprobe_task.xol_vaddr"),
        },
        socket: sockets(btf).unwrap_or(SocketOffsets { task_files: ABSENT, ..Zeroable::zeroed() }),
        quota: quotas(btf).filter(|_| task_cfs_rq != ABSENT).unwrap_or(QuotaOffsets {
            throttle_count: ABSENT,
            task_is_throttled: ABSENT,
            ..Zeroable::zeroed()
        }),
    })
}

fn cgroups(btf: &Btf) -> Option<CgroupOffsets> {
    let controllers = Controllers::find(btf);
    Some(CgroupOffsets {
        task_set: btf.offset("task_struct.cgroups")?,
        unified: btf.offset("css_set.dfl_cgrp")?,
        // Every container runtime sets these two, and systemd the second.
        controllers: ["cpu", "pids"].map(|name| controllers.state_offset(name).unwrap_or(ABSENT)),
        target_controller: ABSENT,
        state_cgroup: btf.offset("cgroup_subsys_state.cgroup")?,
        // A cgroup opens with its own state, so that state's parent is the parent cgroup.
        parent: btf.offset("cgroup.self.parent")?,
        level: btf.offset("cgroup.level")?,
        node: btf.offset("cgroup.kn")?,
        root: btf.offset("cgroup.root")?,
        root_hierarchy: btf.offset("cgroup_root.hierarchy_id")?,
        node_id: btf.offset("kernfs_node.id")?,
        node_name: btf.offset("kernfs_node.name")?,
    })
}

/// Where a `css_set` keeps the state of each cgroup controller, by the controller's name.
pub(super) struct Controllers(Vec<(Vec<u8>, u32)>);

impl Controllers {
    pub fn find(btf: &Btf) -> Self {
        let first = btf.offset("css_set.subsys");
        let states = btf.constants("cgroup_subsys_id").filter_map(|(constant, index)| {
            let name = constant.strip_suffix(b"_cgrp_id")?;
            Some((name.to_vec(), first?.checked_add(index.checked_mul(8)?)?))
        });
        Self(states.collect())
    }

    pub fn state_offset(&self, name: &str) -> Option<u32> {
        let name = if name == "blkio" { "io" } else { name };
        self.0.iter().find(|(found, _)| found == name.as_bytes()).map(|(_, offset)| *offset)
    }
}

fn sockets(btf: &Btf) -> Option<SocketOffsets> {
    Some(SocketOffsets {
        task_files: btf.offset("task_struct.files")?,
        files_table: btf.offset("files_struct.fdt")?,
        table_files: btf.offset("fdtable.fd")?,
        table_size: btf.offset("fdtable.max_fds")?,
        file_data: btf.offset("file.private_data")?,
        epoll_ready: btf.offset("eventpoll.rdllist")?,
        epoll_root: btf.offset("eventpoll.rbr")?,
        item_link: btf.offset("epitem.rdllink")?,
        item_file: btf.offset("epitem.ffd.file")?,
        item_events: btf.offset("epitem.event.events")?,
        socket_file: btf.offset("socket.file")?,
        socket_sock: btf.offset("socket.sk")?,
        socket_flags: btf.offset("socket.flags")?,
        family: btf.offset("sock_common.skc_family")?,
        state: btf.offset("sock_common.skc_state")?,
        port: btf.offset("sock_common.skc_dport")?,
        address_v4: btf.offset("sock_common.skc_daddr")?,
        address_v6: btf.offset("sock_common.skc_v6_daddr").unwrap_or(ABSENT),
        kind: btf.offset("sock.sk_type")?,
        shutdown: btf.offset("sock.sk_shutdown")?,
        locks: btf.offset("sock.sk_userlocks")?,
        backlog: btf.offset("sock.sk_max_ack_backlog")?,
        queued: btf.offset("sock.sk_receive_queue.qlen")?,
        first_packet: btf.offset("sock.sk_receive_queue.next")?,
        packet_head: btf.offset("sk_buff.head")?,
        packet_network: btf.offset("sk_buff.network_header")?,
        packet_transport: btf.offset("sk_buff.transport_header")?,
        sent: btf.offset("tcp_sock.data_segs_out")?,
        received: btf.offset("tcp_sock.data_segs_in")?,
        last_sent: btf.offset("tcp_sock.lsndtime")?,
        last_received: btf.offset("inet_connection_sock.icsk_ack.lrcvtime")?,
        unix_name: btf.offset("unix_sock.addr")?,
        unix_peer: btf.offset("unix_sock.peer")?,
        name_length: btf.offset("unix_address.len")?,
        name_path: btf.offset("unix_address.name")? + btf.offset("sockaddr_un.sun_path")?,
    })
}

fn quotas(btf: &Btf) -> Option<QuotaOffsets> {
    // Before 6.6 only the load tracker's clock counts a queue's throttled time.
    let (total, since, clock, clock_lost) = match btf.offset("cfs_rq.throttled_clock_self_time") {
        Some(total) => {
            (total, btf.offset("cfs_rq.throttled_clock_self")?, btf.offset("rq.clock")?, ABSENT)
        }
        None => (
            btf.offset("cfs_rq.throttled_clock_pelt_time")?,
            btf.offset("cfs_rq.throttled_clock_pelt")?,
            btf.offset("rq.clock_pelt")?,
            btf.offset("rq.lost_idle_time")?,
        ),
    };
    let task_is_throttled = btf.offset("task_struct.throttled");
    let for_whole_queues = |path| task_is_throttled.map(|_| 0).or_else(|| btf.offset(path));
    Some(QuotaOffsets {
        throttle_count: btf.offset("cfs_rq.throttle_count")?,
        total,
        since,
        clock,
        clock_lost,
        task_is_throttled: task_is_throttled.unwrap_or(ABSENT),
        queue_group: for_whole_queues("cfs_rq.tg")?,
        group_queues: for_whole_queues("task_group.cfs_rq")?,
    })
}

/// Kernels that count how often interrupts are disabled have put that where these bits were.
fn hard_interrupt_bits(btf: &Btf) -> u32 {
    let have_moved = btf.per_cpu_offset("local_interrupt_disable_state").is_some();
    if have_moved { 0x7f00_0000 } else { 0x00ff_0000 }
}

/// The preemption count says exactly whether a CPU is in an interrupt. On x86-64 its address is hidden, but
/// a task points to its CPU's run queue, and per-CPU variables lie at fixed distances.
fn preempt_count_from_run_queue(btf: &Btf) -> Option<i32> {
    let count = btf.per_cpu_offset("__preempt_count").or_else(|| {
        btf.per_cpu_offset("pcpu_hot")?.checked_add(btf.offset("pcpu_hot.preempt_count")?)
    })?;
    Some(count.wrapping_sub(btf.per_cpu_offset("runqueues")?) as i32)
}
