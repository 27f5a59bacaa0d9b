//! The waits: those that ended, and those that a sweep found open.
//!
//! An open wait is written once, and lasts until a closed one with the same start replaces it. So
//! an idle thread costs nothing for each further second, and a killed recorder leaves it counted.

use crate::catalog::Catalog;
use crate::stacks::finish::Stacks;
use crate::stacks::mappings::Mappings;
use hotwait_capture::schema::{Futex, Holder, HolderKind, Wait, Waker, WakerKind};
use hotwait_common::account::Part;
use hotwait_common::frame::{ProcessAddress, StackId};
use hotwait_common::message;
use hotwait_common::message::{Party, Snapshot, WaitMessage, Who, open, party, snapshot};
use rustc_hash::FxHashMap;

const SYS_FUTEX: i32 = hotwait_common::arch::SYSCALLS.futex;
const SYS_FUTEX_WAIT: i32 = 455;

pub type ThreadKey = (u32, u64);

pub fn key_of(who: &Who) -> ThreadKey {
    (who.tid, who.began_ns)
}

struct Pending {
    thread: ThreadKey,
    stack: StackId,
    waker_stack: StackId,
    /// Blocked, throttled and runnable.
    parts: [Option<Wait>; 3],
}

struct Open {
    start_ns: u64,
    /// Up to when it was last seen to go on.
    length_ns: u64,
    /// As it was written, once its stack was ready; and whether that stack is incomplete.
    written: Option<(Wait, bool)>,
    /// Sweeps that have ended since it was last seen to go on.
    sweeps_missed: u32,
}

#[derive(Default)]
pub struct WaitCollector {
    pending: Vec<Pending>,
    /// Both a sweep and the thread's own probe may report a wait: the first one counts.
    closed_until_ns: FxHashMap<ThreadKey, u64>,
    open: FxHashMap<ThreadKey, Open>,
    pub recorded_ns: u64,
    pub incomplete_ns: u64,
    pub without_stack_ns: u64,
    /// Of waits that the probes count as lost whole: the part that a sweep had seen.
    pub rescued_ns: u64,
}

impl WaitCollector {
    pub fn add(&mut self, message: &WaitMessage, catalog: &mut Catalog, mappings: &Mappings) {
        let thread = key_of(&message.who);
        let common = Wait {
            thread: catalog.thread(&message.who),
            syscall: message.syscall.try_into().ok(),
            ..Wait::default()
        };
        let blocked =
            self.accept(thread, &message.blocked, message.open == open::BLOCKED, common, catalog);
        let blocked = blocked.map(|wait| Wait {
            in_iowait: message.in_iowait != 0,
            futex: futex(message, catalog, mappings),
            waker: waker(&message.waker, catalog),
            ..wait
        });
        let runnable = Wait { is_runnable: true, ..common };
        let runnable = self.accept(
            thread,
            &message.runnable,
            message.open == open::RUNNABLE,
            runnable,
            catalog,
        );
        let [throttled, runnable] =
            runnable.map_or([None; 2], |wait| split(wait, message.throttled_ns));
        let runnable =
            runnable.map(|wait| Wait { holder: holder(&message.holder, catalog), ..wait });
        let has_waker = blocked.is_some_and(|wait| wait.waker.is_some());
        let waker_stack = if has_waker { message.waker.stack } else { StackId::NONE };
        self.pending.push(Pending {
            thread,
            stack: message.stack,
            waker_stack,
            parts: [blocked, throttled, runnable],
        });
    }

    fn accept(
        &mut self,
        thread: ThreadKey,
        part: &Part,
        is_open: bool,
        wait: Wait,
        catalog: &mut Catalog,
    ) -> Option<Wait> {
        let start_ns = catalog.time(part.stretch.start_ns);
        let closed_until_ns = self.closed_until_ns.entry(thread).or_default();
        if part.weight_ns == 0 || start_ns < *closed_until_ns {
            return None;
        }
        let length_ns = part.stretch.length();
        if !is_open {
            *closed_until_ns = start_ns + length_ns;
        }
        if let Some(earlier) = self.open.remove(&thread).filter(|open| open.start_ns != start_ns) {
            self.cut(&earlier, catalog);
        }
        if is_open {
            self.open.insert(thread, Open { start_ns, length_ns, written: None, sweeps_missed: 0 });
        }
        let sampled_weight_ns = if part.is_sampled != 0 { part.weight_ns } else { 0 };
        Some(Wait { start_ns, length_ns, sampled_weight_ns, is_open, ..wait })
    }

    /// Writes the waits whose stacks are ready.
    pub fn resolve(&mut self, stacks: &mut Stacks, catalog: &mut Catalog) {
        for pending in std::mem::take(&mut self.pending) {
            let awaits_waker = pending.waker_stack.is_copy()
                && stacks.peek(pending.waker_stack).is_none()
                && stacks.awaits_tables();
            let Some(stack) = (!awaits_waker).then(|| stacks.take(pending.stack)).flatten() else {
                self.pending.push(pending);
                continue;
            };
            let waker_stack = stacks.take(pending.waker_stack).map_or(0, |stack| stack.number);
            for mut wait in pending.parts.into_iter().flatten() {
                wait.stack = stack.number;
                wait.waker = wait.waker.map(|waker| with_stack(waker, waker_stack, catalog));
                self.write(pending.thread, wait, stack.is_incomplete, catalog);
            }
        }
    }

    fn write(&mut self, thread: ThreadKey, wait: Wait, is_incomplete: bool, catalog: &mut Catalog) {
        if wait.is_open {
            let open = self.open.get_mut(&thread).filter(|open| open.start_ns == wait.start_ns);
            // It has been closed while its stack was being finished.
            let Some(open) = open else { return };
            open.written = Some((wait, is_incomplete));
        } else {
            self.tally(wait.weight_ns(), is_incomplete);
        }
        catalog.chunk.waits.push(wait);
    }

    /// Notes whether the thread's open wait still goes on.
    pub fn check_on(&mut self, found: &Snapshot, catalog: &mut Catalog) {
        let thread = key_of(&found.who);
        if found.flags & snapshot::LAST != 0 {
            self.closed_until_ns.remove(&thread);
        }
        if let Some(open) = self.open.get_mut(&thread)
            && catalog.time(found.ledger.since_ns) == open.start_ns
        {
            open.length_ns = catalog.time(found.time_ns).saturating_sub(open.start_ns);
            open.sweeps_missed = 0;
        }
        if found.flags & snapshot::LEFT != 0
            && let Some(open) = self.open.remove(&thread)
        {
            self.close(&open, catalog);
        }
    }

    /// A wait that has ended unreported, for want of room in the ring, is closed where it was last seen.
    pub fn end_sweep(&mut self, catalog: &mut Catalog) {
        let missed = self.open.extract_if(|_, open| {
            open.sweeps_missed += 1;
            open.sweeps_missed > 2
        });
        for (thread, open) in missed.collect::<Vec<_>>() {
            if let Some(closed_ns) = self.closed_until_ns.get_mut(&thread) {
                *closed_ns = (open.start_ns + open.length_ns).max(*closed_ns);
            }
            self.cut(&open, catalog);
        }
    }

    /// At the end: counts what is still pending as lost, and settles the open waits.
    pub fn give_up(&mut self, catalog: &mut Catalog) {
        let parts = self.pending.drain(..).flat_map(|pending| pending.parts).flatten();
        self.without_stack_ns += parts.map(|wait| wait.weight_ns()).sum::<u64>();
        let end_ns = catalog.time(u64::MAX);
        for (_, open) in std::mem::take(&mut self.open) {
            if open.start_ns + open.length_ns < end_ns {
                self.cut(&open, catalog);
            } else if let Some((_, is_incomplete)) = open.written {
                self.tally(open.length_ns, is_incomplete);
            }
        }
    }

    fn cut(&mut self, open: &Open, catalog: &mut Catalog) {
        self.rescued_ns += open.written.map_or(0, |_| open.length_ns);
        self.close(open, catalog);
    }

    fn close(&mut self, open: &Open, catalog: &mut Catalog) {
        if let Some((wait, is_incomplete)) = open.written {
            self.tally(open.length_ns, is_incomplete);
            catalog.chunk.waits.push(Wait { is_open: false, length_ns: open.length_ns, ..wait });
        }
    }

    fn tally(&mut self, weight_ns: u64, is_incomplete: bool) {
        self.recorded_ns += weight_ns;
        self.incomplete_ns += if is_incomplete { weight_ns } else { 0 };
    }
}

/// The frames have the last word on what is an interrupt: the probes go by a count whose layout
/// changes between kernels.
fn with_stack(waker: Waker, stack: u32, catalog: &mut Catalog) -> Waker {
    match catalog.interrupt_in(stack) {
        Some(stack) => Waker { kind: WakerKind::Interrupt.into(), thread: None, stack },
        None => Waker { stack, ..waker },
    }
}

fn futex(message: &WaitMessage, catalog: &mut Catalog, mappings: &Mappings) -> Option<Futex> {
    let [address, second] = message.syscall_arguments;
    let operation = match message.syscall {
        SYS_FUTEX => second as u32,
        SYS_FUTEX_WAIT => libc::FUTEX_WAIT_BITSET as u32,
        _ => return None,
    };
    let variable = mappings.variable_at(
        message.who.pid,
        message.blocked.stretch.end_ns,
        ProcessAddress(address),
    );
    let executables = &mappings.processes.executables;
    let variable = variable.map(|(module, address)| catalog.variable(module, address, executables));
    Some(Futex { address, operation, variable })
}

fn waker(found: &message::Waker, catalog: &mut Catalog) -> Option<Waker> {
    let (kind, thread) = match found.party.kind {
        party::TARGET | party::BYSTANDER => {
            (WakerKind::Task, Some(catalog.thread(&found.party.who)))
        }
        party::OUTSIDE_NAMESPACE => (WakerKind::Outside, None),
        party::INTERRUPT => (WakerKind::Interrupt, None),
        _ => return None,
    };
    Some(Waker { kind: kind.into(), thread, stack: 0 })
}

fn holder(found: &Party, catalog: &mut Catalog) -> Option<Holder> {
    let (kind, thread) = match found.kind {
        party::TARGET | party::BYSTANDER => (HolderKind::Task, Some(catalog.thread(&found.who))),
        party::OUTSIDE_NAMESPACE => (HolderKind::Outside, None),
        party::IDLE => (HolderKind::Idle, None),
        _ => return None,
    };
    Some(Holder { kind: kind.into(), thread })
}

/// A wait for the CPU as its throttled part and the rest. An open one has no end to share out, and
/// is all of what it has mostly been.
fn split(wait: Wait, throttled_ns: u64) -> [Option<Wait>; 2] {
    let throttled = Wait { is_throttled: true, ..wait };
    if throttled_ns == 0 || wait.is_open && throttled_ns < wait.length_ns / 2 {
        return [None, Some(wait)];
    }
    if throttled_ns >= wait.length_ns || wait.is_open {
        return [Some(throttled), None];
    }
    let share = |ns: u64| {
        (u128::from(wait.sampled_weight_ns) * u128::from(ns) / u128::from(wait.length_ns)) as u64
    };
    let rest_ns = wait.length_ns - throttled_ns;
    [
        Some(Wait { length_ns: throttled_ns, sampled_weight_ns: share(throttled_ns), ..throttled }),
        Some(Wait {
            start_ns: wait.start_ns + throttled_ns,
            length_ns: rest_ns,
            sampled_weight_ns: share(rest_ns),
            ..wait
        }),
    ]
}
