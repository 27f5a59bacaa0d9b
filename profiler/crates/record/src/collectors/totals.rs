//! Each thread's exact totals and usage, and its long runs on a CPU.

use super::waits::{ThreadKey, key_of};
use crate::catalog::Catalog;
use crate::stacks::finish::Stacks;
use hotwait_capture::schema::{Run, ThreadState, Totals};
use hotwait_common::account::{State, Stretch};
use hotwait_common::message::{CgroupId, LONG_RUN_NS, RunMessage, Snapshot, Usage, snapshot, tag};
use hotwait_sys::procfs;
use rustc_hash::FxHashMap;

/// While these stay the same, the thread has done nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Activity {
    turn: u64,
    runtime_ns: u64,
    discarded_ns: u64,
    cgroup: CgroupId,
}

struct Followed {
    baseline: Usage,
    latest: Totals,
    activity: Activity,
    /// Nothing is written while a thread stays as it is.
    is_written: bool,
    /// The run that was going on at the recording's end.
    last_run: Option<Run>,
    sweeps_missed: u32,
}

pub struct TotalsCollector {
    has_waits: bool,
    threads: FxHashMap<ThreadKey, Followed>,
    /// Each process's peak, read once in a sweep.
    peaks: FxHashMap<u32, u64>,
    pub threads_seen: u64,
    pub running_ns: u64,
}

impl TotalsCollector {
    pub fn new(has_waits: bool) -> Self {
        let (threads, peaks) = Default::default();
        Self { has_waits, threads, peaks, threads_seen: 0, running_ns: 0 }
    }

    pub fn are_all_ended(&self) -> bool {
        self.threads.values().all(|thread| thread.latest.state() == ThreadState::Ended)
    }

    pub fn add_run(&mut self, message: &RunMessage, stacks: &Stacks, catalog: &mut Catalog) {
        if let Some(thread) = self.threads.get_mut(&key_of(&message.who)) {
            thread.last_run = None;
        }
        let run = run_of(message, stacks, catalog);
        catalog.chunk.runs.push(run);
    }

    pub fn add(&mut self, found: &Snapshot, stacks: &Stacks, catalog: &mut Catalog) {
        let (window, key) = (catalog.window, key_of(&found.who));
        let (is_last, is_forked) =
            (found.flags & snapshot::LAST != 0, found.flags & snapshot::FORKED != 0);
        if let Some(thread) = self.threads.get_mut(&key) {
            thread.sweeps_missed = 0;
            if thread.latest.state() == ThreadState::Ended {
                if !self.has_waits && is_last {
                    self.running_ns += thread.add_exit_time(found, catalog);
                }
                return;
            }
        }
        let is_born_inside = is_forked && window.holds(found.who.began_ns);
        let is_usable = found.flags & (snapshot::DORMANT | snapshot::TORN) == 0
            && found.time_ns >= window.start_ns
            && found.who.began_ns < window.stop_ns
            && (!is_last || is_born_inside || self.threads.contains_key(&key));
        if !is_usable {
            return;
        }
        let thread = self.threads.entry(key).or_insert_with(|| {
            self.threads_seen += 1;
            Followed {
                baseline: if is_born_inside { Usage::default() } else { found.usage },
                latest: Totals::default(),
                // No ledger has this turn, so the first snapshot is written.
                activity: Activity {
                    turn: u64::MAX,
                    runtime_ns: 0,
                    discarded_ns: 0,
                    cgroup: CgroupId(0),
                },
                is_written: true,
                last_run: None,
                sweeps_missed: 0,
            }
        });
        let mut totals = totals_of(found, &thread.baseline, self.has_waits, catalog);
        let activity = Activity {
            turn: found.ledger.turn,
            runtime_ns: found.usage.runtime_ns,
            discarded_ns: found.discarded_ns,
            cgroup: found.who.cgroup,
        };
        let is_unchanged =
            activity == thread.activity && !is_last && totals.state() != ThreadState::Running;
        // Memory comes by page faults, even where the kernel takes them on the thread's behalf.
        let faults = |it: &Totals| (it.minor_faults, it.major_faults);
        let may_have_grown = !is_unchanged
            && (thread.latest.peak_rss_bytes == 0 || faults(&totals) != faults(&thread.latest));
        totals.peak_rss_bytes = thread.latest.peak_rss_bytes.max(match (may_have_grown, is_last) {
            (_, true) => found.peak_rss_pages * hotwait_sys::memory::page_bytes() as u64,
            (false, _) => 0,
            _ => *self
                .peaks
                .entry(found.who.pid)
                .or_insert_with(|| procfs::peak_rss_bytes(found.who.tid).unwrap_or(0)),
        });
        if !is_unchanged {
            // Readers interpolate, so they must know how long the quiet lasted.
            catalog.chunk.totals.extend((!thread.is_written).then_some(thread.latest));
            catalog.chunk.totals.push(totals);
        }
        self.running_ns =
            (self.running_ns + totals.running_ns).saturating_sub(thread.latest.running_ns);
        (thread.latest, thread.activity, thread.is_written) = (totals, activity, !is_unchanged);

        let run = window.clip(found.ledger.since_ns, found.time_ns);
        let is_running_at_end =
            totals.state() == ThreadState::Running && found.time_ns >= window.stop_ns;
        thread.last_run = (is_running_at_end && run.length() >= LONG_RUN_NS)
            .then(|| run_of(&run_message(found, run), stacks, catalog));
    }

    /// Forgets the threads that are gone. One whose end went unreported ends where it was last seen.
    pub fn end_sweep(&mut self, catalog: &mut Catalog) {
        self.peaks.clear();
        self.threads.retain(|_, thread| {
            thread.sweeps_missed += 1;
            let is_gone = thread.sweeps_missed > 2;
            if is_gone {
                thread.end(catalog);
            }
            !is_gone
        });
    }

    pub fn flush(&mut self, catalog: &mut Catalog) {
        for thread in self.threads.values_mut() {
            catalog.chunk.runs.extend(thread.last_run);
            if thread.sweeps_missed > 1 {
                thread.end(catalog);
            }
        }
    }
}

impl Followed {
    /// Without the scheduler's probes a thread's end is seen as it starts to exit, and giving
    /// back its memory can take long after that.
    fn add_exit_time(&mut self, found: &Snapshot, catalog: &mut Catalog) -> u64 {
        let before_ns = self.activity.runtime_ns;
        self.activity.runtime_ns = found.usage.runtime_ns.max(before_ns);
        let room_ns = catalog.time(found.time_ns).saturating_sub(self.latest.time_ns);
        let gained_ns = found.usage.runtime_ns.saturating_sub(before_ns).min(room_ns);
        if gained_ns > 0 {
            self.latest.time_ns += gained_ns;
            self.latest.running_ns += gained_ns;
            self.latest.system_ticks_ns =
                found.usage.system_ns.saturating_sub(self.baseline.system_ns);
            catalog.chunk.totals.push(self.latest);
        }
        gained_ns
    }

    fn end(&mut self, catalog: &mut Catalog) {
        if self.latest.state() != ThreadState::Ended {
            self.latest.set_state(ThreadState::Ended);
            catalog.chunk.totals.push(self.latest);
        }
    }
}

fn run_message(found: &Snapshot, stretch: Stretch) -> RunMessage {
    RunMessage { tag: tag::RUN, unused: 0, who: found.who, stretch, stack: found.last_sample }
}

fn run_of(message: &RunMessage, stacks: &Stacks, catalog: &mut Catalog) -> Run {
    Run {
        thread: catalog.thread(&message.who),
        stack: stacks
            .peek(message.stack)
            .filter(|stack| !stack.is_own)
            .map_or(0, |stack| stack.number),
        start_ns: catalog.time(message.stretch.start_ns),
        length_ns: message.stretch.length(),
    }
}

fn totals_of(found: &Snapshot, baseline: &Usage, has_waits: bool, catalog: &mut Catalog) -> Totals {
    let used = |field: fn(&Usage) -> u64| field(&found.usage).saturating_sub(field(baseline));
    let is_last = found.flags & snapshot::LAST != 0;
    let mut ledger = found.ledger;
    let state = ledger.state().unwrap_or(State::Running);
    // A thread's last switch looks like the start of a wait.
    let has_died =
        has_waits && is_last && found.flags & snapshot::LEFT == 0 && state == State::Blocked;
    let now_ns = if has_died { ledger.since_ns } else { found.time_ns };
    ledger.book(state, state, now_ns, &catalog.window);
    let from_ns = catalog.time(found.who.began_ns);
    let time_ns = catalog.time(now_ns).max(from_ns);
    if !has_waits {
        ledger.running_ns = used(|usage| usage.runtime_ns).min(time_ns - from_ns);
        (ledger.runnable_ns, ledger.blocked_ns) = (0, 0);
    }
    let probe_ns = found.probe_ns.min(ledger.running_ns);
    let state = match state {
        _ if is_last => ThreadState::Ended,
        State::Running if has_waits => ThreadState::Running,
        State::Runnable if has_waits => ThreadState::Runnable,
        _ => ThreadState::Blocked,
    };
    Totals {
        thread: catalog.thread(&found.who),
        from_ns,
        time_ns,
        state: state.into(),
        running_ns: ledger.running_ns - probe_ns,
        runnable_ns: ledger.runnable_ns + probe_ns,
        blocked_ns: ledger.blocked_ns,
        discarded_ns: found.discarded_ns,
        probe_ns,
        user_ticks_ns: used(|usage| usage.user_ns),
        system_ticks_ns: used(|usage| usage.system_ns),
        minor_faults: used(|usage| usage.minor_faults),
        major_faults: used(|usage| usage.major_faults),
        voluntary_switches: used(|usage| usage.voluntary_switches),
        involuntary_switches: used(|usage| usage.involuntary_switches),
        read_bytes: used(|usage| usage.read_bytes),
        written_bytes: used(|usage| usage.written_bytes),
        disk_read_bytes: used(|usage| usage.disk_read_bytes),
        disk_written_bytes: used(|usage| usage.disk_written_bytes),
        peak_rss_bytes: 0,
        summed_ns: 0,
        parent_pid: found.parent_pid as u32,
    }
}
