//! Each thread's exact totals and usage, and its long runs on a CPU.

use super::collector::{Collector, Context, Input, Sweep};
use super::threads::{SWEEPS_UNTIL_GONE, ThreadKey, is_recorded};
use crate::capture::{CaptureBuilder, InUse};
use crate::options::Options;
use crate::stacks::StackResolver;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Run, ThreadState, Totals};
use hotwait_common::account::{State, TimeRange};
use hotwait_common::message::{CgroupId, LONG_RUN_NS, RunMessage, Snapshot, Usage, snapshot, tag};
use hotwait_sys::procfs;
use rustc_hash::FxHashMap;

/// While these stay the same, the thread has done nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Activity {
    sequence: u64,
    runtime_ns: u64,
    discarded_ns: u64,
    cgroup: CgroupId,
}

/// What a thread had when the scheduler's probes were last attached or detached.
#[derive(Clone, Copy, Default)]
struct Carried {
    running_ns: u64,
    runnable_ns: u64,
    blocked_ns: u64,
    /// The kernel's own count.
    runtime_ns: u64,
}

struct ThreadTotals {
    baseline: Usage,
    carried: Carried,
    latest: Totals,
    activity: Activity,
    /// Nothing is written while a thread stays as it is.
    is_written: bool,
    /// The run that was going on at the recording's end.
    last_run: Option<Run>,
    sweeps_missed: u32,
}

#[derive(Default)]
pub struct TotalsCollector {
    has_waits: bool,
    threads: FxHashMap<ThreadKey, ThreadTotals>,
    /// Each process's peak, read once in a sweep.
    peaks: FxHashMap<u32, u64>,
    threads_seen: u64,
    running_ns: u64,
}

impl Collector for TotalsCollector {
    fn new(options: &Options, _: &mut Context) -> Result<Option<Self>> {
        Ok(Some(Self { has_waits: options.threshold.is_some(), ..Self::default() }))
    }

    fn receive(&mut self, input: Input, Context { stacks, capture, .. }: &mut Context) {
        match input {
            Input::Thread(thread) => self.add(thread, stacks, capture),
            Input::Message(message) => {
                message.decode(tag::RUN).iter().for_each(|run| self.add_run(run, stacks, capture))
            }
            _ => {}
        }
    }

    /// Forgets the threads that are gone. One whose end went unreported ends where it was last seen.
    fn end_sweep(&mut self, _: &Sweep, Context { capture, .. }: &mut Context) {
        self.peaks.clear();
        self.threads.retain(|_, thread| {
            thread.sweeps_missed += 1;
            let is_gone = thread.sweeps_missed > SWEEPS_UNTIL_GONE;
            if is_gone {
                thread.end(capture);
            }
            !is_gone
        });
    }

    fn switch_waits(&mut self, cx: &mut Context) {
        self.has_waits = cx.recording.has_waits;
        for ThreadTotals { carried, latest, activity, .. } in self.threads.values_mut() {
            *carried = Carried {
                running_ns: latest.running_ns + latest.probe_ns,
                runnable_ns: latest.runnable_ns - latest.probe_ns,
                blocked_ns: latest.blocked_ns,
                runtime_ns: activity.runtime_ns,
            };
            activity.sequence = u64::MAX;
        }
    }

    fn mark(&self, in_use: &mut InUse) {
        in_use.threads.extend(self.threads.values().map(|it| it.latest.thread_id()));
    }

    fn flush(&mut self, Context { capture, .. }: &mut Context) {
        for thread in self.threads.values_mut() {
            capture.chunk().runs.extend(thread.last_run);
            if thread.sweeps_missed > 1 {
                thread.end(capture);
            }
        }
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        (summary.threads, summary.running_ns) = (self.threads_seen, self.running_ns);
        Ok(())
    }

    fn has_live_threads(&self) -> bool {
        self.threads.values().any(|thread| thread.latest.state() != ThreadState::Ended)
    }
}

impl TotalsCollector {
    fn add_run(
        &mut self,
        message: &RunMessage,
        stacks: &StackResolver,
        capture: &mut CaptureBuilder,
    ) {
        if let Some(thread) = self.threads.get_mut(&ThreadKey::of(&message.thread)) {
            thread.last_run = None;
        }
        let run = run_of(message, stacks, capture);
        capture.chunk().runs.push(run);
    }

    fn add(&mut self, found: &Snapshot, stacks: &StackResolver, capture: &mut CaptureBuilder) {
        let (window, key) = (capture.window, ThreadKey::of(&found.thread));
        let (is_last, is_forked) =
            (found.flags & snapshot::LAST != 0, found.flags & snapshot::FORKED != 0);
        if let Some(thread) = self.threads.get_mut(&key) {
            thread.sweeps_missed = 0;
            if thread.latest.state() == ThreadState::Ended {
                if !self.has_waits && is_last {
                    self.running_ns += thread.add_exit_time(found, capture);
                }
                return;
            }
        }
        let is_born_inside = is_forked && window.holds(found.thread.began_ns);
        let is_usable = is_recorded(found, window)
            && (!is_last || is_born_inside || self.threads.contains_key(&key));
        if !is_usable {
            return;
        }
        let thread = self.threads.entry(key).or_insert_with(|| {
            self.threads_seen += 1;
            let baseline = if is_born_inside { Usage::default() } else { found.usage };
            ThreadTotals {
                baseline,
                carried: Carried { runtime_ns: baseline.runtime_ns, ..Carried::default() },
                latest: Totals::default(),
                // No thread has this sequence number, so the first snapshot is written.
                activity: Activity {
                    sequence: u64::MAX,
                    runtime_ns: 0,
                    discarded_ns: 0,
                    cgroup: CgroupId(0),
                },
                is_written: true,
                last_run: None,
                sweeps_missed: 0,
            }
        });
        let mut totals = totals_of(found, thread, self.has_waits, capture);
        let activity = Activity {
            sequence: found.times.sequence,
            runtime_ns: found.usage.runtime_ns,
            discarded_ns: found.discarded_ns,
            cgroup: found.thread.cgroup,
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
                .entry(found.thread.pid)
                .or_insert_with(|| procfs::peak_rss_bytes(found.thread.tid).unwrap_or(0)),
        });
        if !is_unchanged {
            // Readers interpolate, so they must know how long the quiet lasted.
            capture.chunk().totals.extend((!thread.is_written).then_some(thread.latest));
            capture.chunk().totals.push(totals);
        }
        self.running_ns =
            (self.running_ns + totals.running_ns).saturating_sub(thread.latest.running_ns);
        (thread.latest, thread.activity, thread.is_written) = (totals, activity, !is_unchanged);

        let run = window.clip(found.times.since_ns, found.time_ns);
        let is_running_at_end =
            totals.state() == ThreadState::Running && found.time_ns >= window.stop_ns;
        thread.last_run = (is_running_at_end && run.length() >= LONG_RUN_NS)
            .then(|| run_of(&run_message(found, run), stacks, capture));
    }
}

impl ThreadTotals {
    /// Without the scheduler's probes a thread's end is seen as it starts to exit, and giving
    /// back its memory can take long after that.
    fn add_exit_time(&mut self, found: &Snapshot, capture: &mut CaptureBuilder) -> u64 {
        let before_ns = self.activity.runtime_ns;
        self.activity.runtime_ns = found.usage.runtime_ns.max(before_ns);
        let room_ns = capture.time(found.time_ns).saturating_sub(self.latest.time_ns);
        let gained_ns = found.usage.runtime_ns.saturating_sub(before_ns).min(room_ns);
        if gained_ns > 0 {
            self.latest.time_ns += gained_ns;
            self.latest.running_ns += gained_ns;
            self.latest.system_ticks_ns =
                found.usage.system_ns.saturating_sub(self.baseline.system_ns);
            capture.chunk().totals.push(self.latest);
        }
        gained_ns
    }

    fn end(&mut self, capture: &mut CaptureBuilder) {
        if self.latest.state() != ThreadState::Ended {
            self.latest.set_state(ThreadState::Ended);
            capture.chunk().totals.push(self.latest);
        }
    }
}

fn run_message(found: &Snapshot, range: TimeRange) -> RunMessage {
    RunMessage { tag: tag::RUN, unused: 0, thread: found.thread, range, stack: found.last_sample }
}

fn run_of(message: &RunMessage, stacks: &StackResolver, capture: &mut CaptureBuilder) -> Run {
    Run {
        thread: capture.thread(&message.thread).0,
        stack: stacks
            .peek(message.stack)
            .filter(|stack| !stack.is_own)
            .map_or(StackId::EMPTY, |stack| stack.id)
            .0,
        start_ns: capture.time(message.range.start_ns),
        length_ns: message.range.length(),
        earlier_ns: 0,
    }
}

fn totals_of(
    found: &Snapshot,
    ThreadTotals { baseline, carried, .. }: &ThreadTotals,
    has_waits: bool,
    capture: &mut CaptureBuilder,
) -> Totals {
    let used = |field: fn(&Usage) -> u64| field(&found.usage).saturating_sub(field(baseline));
    let is_last = found.flags & snapshot::LAST != 0;
    let mut times = found.times;
    let state = times.state().unwrap_or(State::Running);
    // A thread's last switch looks like the start of a wait.
    let has_died =
        has_waits && is_last && found.flags & snapshot::LEFT == 0 && state == State::Blocked;
    let now_ns = if has_died { times.since_ns } else { found.time_ns };
    times.book(state, state, now_ns, &capture.window);
    let from_ns = capture.time(found.thread.began_ns);
    let time_ns = capture.time(now_ns).max(from_ns);
    if !has_waits {
        times.running_ns =
            found.usage.runtime_ns.saturating_sub(carried.runtime_ns).min(time_ns - from_ns);
        (times.runnable_ns, times.blocked_ns) = (0, 0);
    }
    times.running_ns += carried.running_ns;
    times.runnable_ns += carried.runnable_ns;
    times.blocked_ns += carried.blocked_ns;
    let probe_ns = found.probe_ns.min(times.running_ns);
    let state = match state {
        _ if is_last => ThreadState::Ended,
        State::Running if has_waits => ThreadState::Running,
        State::Runnable if has_waits => ThreadState::Runnable,
        _ => ThreadState::Blocked,
    };
    Totals {
        thread: capture.thread(&found.thread).0,
        from_ns,
        time_ns,
        state: state.into(),
        running_ns: times.running_ns - probe_ns,
        runnable_ns: times.runnable_ns + probe_ns,
        blocked_ns: times.blocked_ns,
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
        parent_pid: found.parent_pid,
        creator_tid: found.creator_tid,
    }
}
