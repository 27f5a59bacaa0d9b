//! Targets that a running task can join and leave: a cgroup, or a name.

use super::follow::follow;
use super::{cgroup, snapshot};
use crate::kernel::constants::{offset, setting};
use crate::kernel::helpers::{BREAK, CONTINUE, now_ns, repeat};
use crate::kernel::task::{Task, field, read_string};
use crate::maps::control::{control, count, records_waits};
use crate::maps::ring::send_in_place;
use crate::maps::threads::Thread;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use hotwait_common::account::State;
use hotwait_common::counter::Counter;
use hotwait_common::message::snapshot::{DORMANT, LAST, LEFT};
use hotwait_common::message::{Comm, tag};
use hotwait_common::settings::{Control, scope};

const MAX_THREADS_IN_PROCESS: u32 = 1 << 17;

/// The names that the user gave, padded with zeros.
#[map]
static NAMES: HashMap<Comm, u8> = HashMap::with_max_entries(1, 0);

/// False for any other kind of target.
#[inline(always)]
pub fn matches(task: Task, control: &Control) -> bool {
    match setting!(scope) {
        scope::CGROUP => cgroup::is_inside(task, control.cgroup),
        scope::NAMES => is_wanted_name(task.leader().name_address()),
        _ => false,
    }
}

#[inline(never)]
pub fn is_wanted_name(address: u64) -> bool {
    let mut name = Comm::default();
    read_string(&mut name, address);
    NAMES.get_ptr(name).is_some()
}

#[inline(never)]
pub fn join(task: Task, control: &Control) {
    if task.has_exited() {
        return;
    }
    let now_ns = now_ns();
    match Thread::entry(task) {
        Some(thread) if thread.flags & LEFT != 0 => thread.restart(task, task.tid(control), now_ns),
        Some(_) => return,
        None if follow(task, 0, now_ns, control) => {}
        // A change of cgroup is traced with interrupts off, when a map has only an entry or two to give.
        None if send_in_place(|message: &mut u32| *message = tag::ADOPT) => return,
        None => return count(Counter::ThreadsLost, 1),
    }
    if let Some(thread) = Thread::of(task) {
        // No probe has watched it map code so far.
        thread.mappings_changed_ns = now_ns;
        thread.read_state(task);
        snapshot::send_now(task, thread);
    }
}

#[inline(never)]
pub fn leave(task: Task, control: &Control) {
    let Some(thread) = Thread::of(task).filter(|thread| thread.flags & LAST == 0) else { return };
    let account = *thread.account();
    // A wait that goes on will get no stack now.
    if records_waits() && account.times.state() != Some(State::Running) && !account.is_announced() {
        let open_ns = control.window.clip(account.times.since_ns, now_ns()).length();
        thread.discarded_ns += open_ns + thread.due_ns();
    }
    thread.flags |= LEFT;
    snapshot::send_last(task, thread);
    thread.flags |= DORMANT;
    thread.show_account(0);
}

/// A place in a process's list of threads.
struct Threads {
    head: u64,
    node: u64,
}

/// The body of a loop over a process's threads.
pub trait Visitor {
    fn visit(task: Task, control: &Control);
}

#[inline(always)]
pub fn for_each_thread<V: Visitor>(of: Task) {
    extern "C" fn advance<V: Visitor>(_: u64, threads: &mut Threads) -> u64 {
        threads.node = field(threads.node, 0);
        let Some(control) = control() else { return BREAK };
        if threads.node == threads.head || threads.node == 0 {
            return BREAK;
        }
        V::visit(Task(threads.node.wrapping_sub(offset!(task_thread_node).into())), control);
        CONTINUE
    }

    let signal: u64 = field(of.0, offset!(task_signal));
    let head = signal.wrapping_add(offset!(signal_threads).into());
    repeat(MAX_THREADS_IN_PROCESS, advance::<V>, &mut Threads { head, node: head });
}
