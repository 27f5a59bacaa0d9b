//! The threads that are followed. Being in `THREADS` is what makes a task a target.

use crate::allocation::Allocating;
use crate::maps::THREADS;
use crate::queued::Queued;
use crate::task::{Given, Task};
use crate::trap::Trap;
use crate::{atomic, cgroup};
use aya_ebpf::bindings::BPF_NOEXIST;
use hotwait_common::account::{Account, State};
use hotwait_common::barrier::barrier;
use hotwait_common::event::EventMessage;
use hotwait_common::frame::StackId;
use hotwait_common::message::{CgroupId, Waker, Who, snapshot};
use hotwait_common::settings::Control;

/// What each context switch touches comes first, on as few cache lines as can be.
#[repr(C)]
pub struct Thread {
    pub tid: u32,
    /// Bits of [`snapshot`].
    pub flags: u32,
    /// The latest clock sample since the thread was switched in.
    pub last_sample: StackId,
    pub account: Account,
    pub queued: Queued,
    pub pid: u32,
    pub parent_pid: u32,
    pub began_ns: u64,
    pub cgroup: CgroupId,
    /// The address space that the task's user registers belong to. In the midst of `exec` or of
    /// exit the task has another or none, and so no user stack.
    pub mm: u64,
    /// In a process's leader: when executable memory was last mapped.
    pub mappings_changed_ns: u64,
    pub probe_ns: u64,
    /// The kernel's note of the process's peak at its `exec`, which is the earlier program's.
    pub inherited_peak_pages: u64,
    pub waker: Waker,
    /// Where its Python thread state was last found, or 0.
    pub python_state: u64,
    /// The event that it is sending. A counter can interrupt a uprobe, and so has its own in the scratch.
    pub event: EventMessage,
    pub allocating: Allocating,
    pub trap: Trap,
}

// SAFETY: `Thread` is plain data.
static BLANK: Thread = unsafe { core::mem::zeroed() };

impl Thread {
    /// The task's entry, even if it is dormant.
    #[inline(always)]
    pub fn entry(task: Task) -> Option<&'static mut Self> {
        // SAFETY: an entry is removed only when its task is freed.
        THREADS.get_ptr_mut(task.0).map(|thread| unsafe { &mut *thread })
    }

    /// The task's entry, if it is being recorded.
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        Self::entry(task).filter(|thread| thread.is_recorded())
    }

    #[inline(always)]
    pub fn is_recorded(&self) -> bool {
        self.tid != 0 && self.flags & snapshot::DORMANT == 0
    }

    /// Starts to follow a task, unless it is followed already or outside the PID namespace. Returns
    /// whether there was room.
    #[inline(never)]
    pub fn follow(task: Task, flags: u32, now_ns: u64, control: &Control) -> bool {
        let tid = task.tid(control);
        if tid == 0 {
            return true;
        }
        let is_new = THREADS.insert(task.0, &BLANK, BPF_NOEXIST.into()).is_ok();
        let Some(thread) = Self::entry(task) else {
            return false;
        };
        if !is_new {
            return true;
        }
        let is_kernel_thread = task.is_kernel_thread();
        thread.flags = flags | if is_kernel_thread { snapshot::KERNEL_THREAD } else { 0 };
        thread.mm = if is_kernel_thread { 0 } else { task.mm() };
        thread.pid = task.leader().tid(control);
        thread.parent_pid = task.parent().leader().tid(control);
        thread.cgroup = cgroup::identify(task);
        thread.queued.begin(task, now_ns);
        // Later than whatever was published for an earlier user of the pid.
        thread.mappings_changed_ns = task.start_time_ns();
        thread.inherited_peak_pages = task.peak_rss_pages();
        thread.began_ns = now_ns;
        thread.account.ledger.since_ns = now_ns;
        thread.account.ledger.turn = State::Runnable as u64;
        // Last, as it shows the entry to the other probes.
        barrier(thread);
        thread.tid = tid;
        true
    }

    /// What a task is doing can be misread while it switches, so this may be called again until
    /// the scheduler's probes have seen it.
    #[inline(always)]
    pub fn look_at_state(&mut self, task: Task) {
        let seen = self.account.ledger;
        if seen.is_untouched() {
            atomic::replace_if(&mut self.account.ledger.turn, seen.turn, task.state() as u64);
        }
    }

    /// Begins the thread's books anew, on the CPU.
    #[inline(always)]
    pub fn restart(&mut self, tid: u32, now_ns: u64) {
        self.tid = tid;
        self.began_ns = now_ns;
        self.probe_ns = 0;
        self.account = Account::default();
        self.account.ledger.since_ns = now_ns;
        self.queued.clear();
        // Last, as it may show the entry to the other probes.
        barrier(self);
        self.flags &= snapshot::KERNEL_THREAD;
    }

    #[inline(never)]
    pub fn describe(&self, task: Task, who: &mut Who) {
        self.number(who);
        task.read_names(who);
    }

    #[inline(always)]
    pub fn describe_given(&self, task: Given, who: &mut Who) {
        self.number(who);
        task.leader().read_name(&mut who.process_name);
        task.read_name(&mut who.thread_name);
    }

    #[inline(always)]
    fn number(&self, who: &mut Who) {
        (who.pid, who.tid, who.began_ns, who.cgroup) =
            (self.pid, self.tid, self.began_ns, self.cgroup);
    }
}
