//! The threads that are followed. Being in `THREADS` is what makes a task a target.

use super::accounts::{AccountSlot, NO_SLOT};
use crate::kernel::atomic;
use crate::kernel::helpers::now_ns;
use crate::kernel::task::{BtfTask, Task};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use core::hint::cold_path;
use hotwait_common::account::{Account, State, WaitPhase};
use hotwait_common::barrier::barrier;
use hotwait_common::event::EventMessage;
use hotwait_common::frame::StackKey;
use hotwait_common::handover::Handover;
use hotwait_common::message::{CgroupId, ThreadInfo, Waker, snapshot};
use hotwait_common::quota::Throttling;
use hotwait_common::sampler::Sampler;

/// Every thread of the target, by the address of its `task_struct`.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// The account of a task that is being recorded.
#[inline(always)]
pub fn account_of(task: BtfTask) -> Option<&'static mut AccountSlot> {
    let slot = AccountSlot::of_pid(task.global_tid())?;
    let slot = if slot.task == task.task().0 {
        slot
    } else if slot.has_displaced == 0 {
        return None;
    } else {
        cold_path();
        Thread::entry(task.task()).filter(|it| it.home == NO_SLOT).map(|it| &mut it.spare)?
    };
    (slot.tid != 0).then_some(slot)
}

#[repr(C)]
pub struct Thread {
    pub tid: u32,
    /// Bits of [`snapshot`].
    pub flags: u32,
    /// The slot that has its account; [`NO_SLOT`] where `spare` has.
    pub home: u32,
    /// Its latest clock sample.
    pub last_sample: StackKey,
    pub last_sample_ns: u64,
    pub pid: u32,
    pub parent_pid: u32,
    pub creator_tid: u32,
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
    /// The parts of a wait that await the thread's stack, which is taken as it resumes.
    pub blocked: WaitPhase,
    pub runnable: WaitPhase,
    pub waker: Waker,
    pub handover: Handover,
    pub run_queue: RunQueueWait,
    /// The time of waits that were discarded as short.
    pub discarded_ns: u64,
    /// Under a fixed threshold: for its waits for a CPU, and for the others.
    pub samplers: [Sampler; 2],
    spare: AccountSlot,
    /// What its interpreter's walker has kept from the last walk, or 0.
    pub kept_by_walker: u64,
    /// The event that it is sending. A counter can interrupt a uprobe, and so has its own in the scratch.
    pub event: EventMessage,
    pub allocator_call: AllocatorCall,
    pub trap: UprobeState,
}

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

    #[inline(always)]
    pub fn slot(&mut self) -> &mut AccountSlot {
        AccountSlot::at(self.home).unwrap_or(&mut self.spare)
    }

    #[inline(always)]
    pub fn account(&self) -> &Account {
        &AccountSlot::at(self.home).map_or(&self.spare, |slot| slot).account
    }

    /// The time that awaits a stack.
    #[inline(always)]
    pub fn due_ns(&self) -> u64 {
        self.blocked.weight_ns.wrapping_add(self.runnable.weight_ns)
    }

    #[inline(always)]
    pub fn settle(&mut self) {
        (self.blocked.weight_ns, self.runnable.weight_ns) = (0, 0);
    }

    #[inline(always)]
    pub fn last_sample_since(&self, time_ns: u64) -> StackKey {
        if self.last_sample_ns >= time_ns { self.last_sample } else { StackKey::NONE }
    }

    /// What a task is doing can be misread while it switches, so this may be called again until
    /// the scheduler's probes have seen it.
    #[inline(never)]
    pub fn read_state(&mut self, task: Task) {
        let state = task.state();
        let times = &mut self.slot().account.times;
        let seen = *times;
        if seen.is_untouched() {
            atomic::replace_if(&mut times.sequence, seen.sequence, state as u64);
        }
    }

    /// Gives it a blank account, in the slot of the pid that it has now. The scheduler's probes see that
    /// once it has a tid.
    #[inline(never)]
    pub fn open_account(&mut self, task: Task, state: State, now_ns: u64) {
        self.home = AccountSlot::claim(task);
        self.clear_account(task, state, now_ns);
    }

    #[inline(always)]
    fn clear_account(&mut self, task: Task, state: State, now_ns: u64) {
        let slot = self.slot();
        (slot.account, slot.notes, slot.polling) = (Account::default(), 0, 0);
        (slot.account.times.since_ns, slot.account.times.sequence) = (now_ns, state as u64);
        slot.account.note_queue_time(task.past_queue_time_ns());
    }

    /// For the scheduler's probes, which have been detached and are still so.
    #[inline(never)]
    pub fn reset_account(&mut self, task: Task) {
        self.clear_account(task, task.state(), now_ns());
        self.settle();
        self.run_queue.clear();
    }

    #[inline(never)]
    pub fn show_account(&mut self, tid: u32) {
        self.slot().tid = tid;
    }

    #[inline(never)]
    pub fn close_account(&mut self) {
        let slot = self.slot();
        slot.tid = 0;
        barrier(slot);
        slot.task = 0;
        self.home = NO_SLOT;
    }

    /// Begins the thread's accounting anew, on the CPU.
    #[inline(always)]
    pub fn restart(&mut self, task: Task, tid: u32, now_ns: u64) {
        self.close_account();
        self.open_account(task, State::Running, now_ns);
        (self.tid, self.began_ns) = (tid, now_ns);
        (self.probe_ns, self.discarded_ns) = (0, 0);
        self.settle();
        self.run_queue.clear();
        // Last, as it may show the entry to the other probes.
        barrier(self);
        self.flags &= snapshot::KERNEL_THREAD;
        self.show_account(tid);
    }

    #[inline(always)]
    pub fn remove(task: Task) {
        if let Some(thread) = Self::entry(task) {
            thread.close_account();
            let _ = THREADS.remove(task.0);
        }
    }

    #[inline(never)]
    pub fn describe(&self, task: Task, info: &mut ThreadInfo) {
        self.number(info);
        task.read_names(info);
    }

    #[inline(always)]
    pub fn describe_btf(&self, task: BtfTask, info: &mut ThreadInfo) {
        self.number(info);
        task.leader().read_name(&mut info.process_name);
        task.read_name(&mut info.thread_name);
    }

    #[inline(always)]
    fn number(&self, info: &mut ThreadInfo) {
        (info.pid, info.tid, info.began_ns, info.cgroup) =
            (self.pid, self.tid, self.began_ns, self.cgroup);
    }
}

/// What is noted during one absence from the CPU.
#[repr(C)]
pub struct RunQueueWait {
    /// Its cgroup's queue on the CPU that it waits for; 0 where no quota can be in its way.
    pub queue: u64,
    /// On the CPUs that it waited for before.
    pub throttled_ns: u64,
    pub moved_ns: u64,
    pub moved_from_cpu: u64,
    pub at_mark: Throttling,
    pub marked_ns: u64,
}

impl RunQueueWait {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.queue, self.throttled_ns, self.moved_ns) = (0, 0, 0);
    }
}

/// The outermost call of an allocator's that a thread is in.
#[repr(C)]
pub struct AllocatorCall {
    /// 0 outside any.
    pub sp: u64,
    pub pc: u64,
    pub return_address: u64,
    pub since_ns: u64,
    pub role: u64,
    pub bytes: u64,
    /// 0 where the block is not sampled.
    pub weight: u64,
    pub stack: StackKey,
    pub first_argument: u64,
    pub sampler: Sampler,
}

impl AllocatorCall {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.sp = 0;
    }
}

/// What a thread's uprobes note.
#[repr(C)]
pub struct UprobeState {
    /// At the last one.
    pub pc: u64,
    pub sp: u64,
    /// Where that is a function's first instruction, or its last.
    pub return_address: u64,
    pub started_ns: u64,
    pub running_ns: u64,
    /// Of all so far.
    pub cost_ns: u64,
    pub calls_sent: u64,
}
