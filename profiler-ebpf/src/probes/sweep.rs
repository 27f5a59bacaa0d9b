//! A pass over all tasks, run by the recorder: finds the targets, reports their totals, and takes
//! the stacks of waits that have not ended.
//!
//! The threads run on meanwhile, and only their own probes write their times.

use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::{SleepingTask, StackSource};
use crate::kernel::task::{KernelEntry, Task};
use crate::maps::control::{control, count, records_waits};
use crate::maps::scratch::{self, Scratch};
use crate::maps::threads::Thread;
use crate::sched::{cgroup, follow, loops, snapshot, target, wait};
use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::bpf_seq_write;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use hotwait_common::account::{State, TimeRange, WaitPhase};
use hotwait_common::arch::SYSCALLS;
use hotwait_common::barrier::barrier;
use hotwait_common::counter::Counter;
use hotwait_common::frame::mix;
use hotwait_common::futex::FutexCall;
use hotwait_common::message::snapshot::{DORMANT, LAST, LEFT, TORN};
use hotwait_common::message::{Snapshot, context_kind, open};
use hotwait_common::settings::{Control, scope};

/// How many generations lie between a running process and the root that it descends from, at most.
const MAX_ANCESTORS: u32 = 64;

/// The pids that the user named.
#[map]
static ROOTS: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct TaskIteration {
    /// The first field of the kernel's `bpf_iter_meta`.
    output: *const *mut seq_file,
    task: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
pub fn sweep(iteration: &TaskIteration) -> u32 {
    let task = Task(iteration.task);
    if task.0 == 0 {
        return 0;
    }
    let (Some(control), Some(scratch)) = (control(), scratch::for_sweep()) else { return 0 };
    if control.sweep_adopts != 0 {
        adopt(task, control);
    }
    let Some(thread) =
        Thread::entry(task).filter(|thread| thread.tid != 0 && thread.flags & LEFT == 0)
    else {
        return 0;
    };
    if control.sweep_resets != 0 {
        thread.reset_account(task);
    } else if control.sweep_adopts != 0 {
        thread.read_state(task);
    }
    // Its path may have found no room in the ring before.
    thread.cgroup = cgroup::identify(task);
    snapshot::fill(task, thread, &mut scratch.snapshot);
    if records_waits() && scratch.snapshot.flags & (DORMANT | LAST | TORN) == 0 {
        announce_open_wait(task, thread, control, scratch);
        find_awaited(task, thread, &mut scratch.snapshot);
        if control.window.stop_ns != u64::MAX {
            loops::send_last_gap(task, thread, control.window.stop_ns);
        }
    }
    let snapshot = (&raw const scratch.snapshot).cast();
    // SAFETY: the verifier checks all three. A record that doesn't fit is visited again.
    unsafe { bpf_seq_write(*iteration.output, snapshot, size_of::<Snapshot>() as u32) };
    0
}

#[inline(never)]
fn adopt(task: Task, control: &mut Control) {
    if control.pid_namespace == 0 {
        // A sweep runs in the recorder's own task.
        let (namespace, level) = Task::current().pid_namespace();
        (control.pid_level, control.recorder) = (level.into(), Task::current().leader().0);
        barrier(control);
        control.pid_namespace = namespace;
    }
    let is_target = match setting!(scope) {
        scope::HOST => true,
        scope::ROOTS => descends_from_root(task, control),
        _ => target::matches(task, control),
    };
    if !is_target {
        return;
    }
    // A dead leader's entry still serves the threads that outlive it.
    let flags = match (task.has_exited(), setting!(starts_at_exec) != 0) {
        (true, _) if task.leader() != task => return,
        (true, _) => LAST,
        (false, true) => DORMANT,
        (false, false) => 0,
    };
    if !follow(task, flags, now_ns(), control) {
        count(Counter::ThreadsLost, 1);
    }
    if let Some(thread) = Thread::entry(task).filter(|it| it.flags & LEFT != 0 && flags == 0) {
        thread.restart(task, task.tid(control), now_ns());
    }
}

#[inline(never)]
fn descends_from_root(task: Task, control: &Control) -> bool {
    let generations = if setting!(follows_children) != 0 { MAX_ANCESTORS } else { 1 };
    let mut process = task.leader();
    for _ in 0..generations {
        let pid = process.tid(control);
        // The recorder may well descend from the shell that it is to record.
        if pid == 0 || process == Task::current().leader() {
            return false;
        }
        if ROOTS.get_ptr(pid).is_some() {
            return true;
        }
        process = process.parent().leader();
    }
    false
}

/// Nothing is kept across the walk, which the verifier would follow again for each value.
#[inline(always)]
fn announce_open_wait(task: Task, thread: &mut Thread, control: &Control, scratch: &mut Scratch) {
    if !is_due(thread, control, &mut scratch.snapshot) {
        return;
    }
    wait::describe(SleepingTask(task), thread, scratch);
    add_open_part(task, thread, control, scratch);
    thread.run_queue.explain(task, &mut scratch.wait, control);
    wait::add_socket(SleepingTask(task), scratch);
    if !send_if_unchanged(thread, scratch) {
        scratch.snapshot.flags |= TORN;
    }
}

/// Its open wait so far, and whether that is long enough to be announced.
#[inline(always)]
fn open_range(snapshot: &Snapshot, control: &Control) -> (TimeRange, bool) {
    let range = control.window.clip(snapshot.times.since_ns, snapshot.time_ns);
    (range, range.length() >= control.sweep_waits_over_ns)
}

#[inline(never)]
fn is_due(thread: &Thread, control: &Control, snapshot: &mut Snapshot) -> bool {
    if snapshot.times.state() == Some(State::Running) || is_announced(thread) {
        return false;
    }
    let is_final = control.window.stop_ns != u64::MAX;
    let (range, is_long) = open_range(snapshot, control);
    if is_final && !is_long {
        snapshot.discarded_ns += range.length();
    }
    is_long || is_final && thread.due_ns() != 0
}

#[inline(never)]
fn add_open_part(task: Task, thread: &Thread, control: &Control, scratch: &mut Scratch) {
    let Scratch { snapshot, wait: message, .. } = scratch;
    let (range, is_long) = open_range(snapshot, control);
    let part = if is_long { WaitPhase::exact(range) } else { WaitPhase::default() };
    if snapshot.times.state() == Some(State::Blocked) && has_slept(task, thread, snapshot.time_ns) {
        (message.open, message.blocked) = (open::BLOCKED, part);
        message.waker.context.kind = context_kind::UNKNOWN;
    } else {
        (message.open, message.runnable) = (open::RUNNABLE, part);
    }
}

/// A lock changes hands while a thread waits for it, so each sweep looks again.
#[inline(never)]
fn find_awaited(task: Task, thread: &Thread, into: &mut Snapshot) {
    into.inner_tid = task.inner_tid();
    into.pid_namespace = mix(setting!(hash_seed), task.pid_namespace().0) as u32;
    let KernelEntry { call, arguments: [address, operation, expected], .. } =
        task.btf().kernel_entry();
    let futex = FutexCall { operation: operation as u32, expected: expected as u32 };
    if call != SYSCALLS.futex || !futex.may_name_thread() || !is_announced(thread) {
        return;
    }
    let mut words = [0u32; 4];
    SleepingTask(task).read_user(words.as_mut_ptr().cast(), size_of_val(&words) as u32, address);
    if atomic::load(&thread.account().times.sequence) == into.times.sequence {
        into.awaited = futex.awaited(words);
    }
}

#[inline(never)]
fn is_announced(thread: &Thread) -> bool {
    thread.account().is_announced()
}

/// A thread that is booked as blocked may have been woken before it left the CPU, or unseen since.
#[inline(never)]
fn has_slept(task: Task, thread: &Thread, now_ns: u64) -> bool {
    if !task.wants_cpu() {
        return true;
    }
    let queue_time_ns = task.queue_time_ns();
    let account = thread.account();
    let woken_ns = account.missed_wake(queue_time_ns, now_ns);
    woken_ns.is_some_and(|it| it > account.times.since_ns.midpoint(now_ns))
}

/// If the thread has moved on, the stack may be wrong, and its own probes will report the wait.
#[inline(never)]
fn send_if_unchanged(thread: &mut Thread, scratch: &mut Scratch) -> bool {
    let (account, sequence) = (&mut thread.slot().account, scratch.snapshot.times.sequence);
    // First, or a wait that ends in between could be thinned, and so counted twice. Any atomic
    // operation keeps the two in order.
    account.announce(sequence);
    atomic::add(&mut scratch.hash, 0);
    let is_sent =
        atomic::load(&account.times.sequence) == sequence && wait::send_described(scratch);
    if !is_sent {
        account.retract();
    }
    is_sent
}
