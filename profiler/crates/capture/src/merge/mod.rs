//! Several captures as one. Those that overlap in time keep their distance, and the gaps between
//! the others are closed.

mod definitions;
mod threads;
mod waits;

use crate::capture::{Capture, RecordingSpan};
use crate::health;
use crate::ids::{LocationId, ThreadId};
use crate::schema::Recording;
use definitions::{Definitions, Numbers};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use threads::Threads;

/// Where one capture's times and numbers go.
struct Shift {
    time_ns: u64,
    thread: u32,
    first_location: LocationId,
    numbers: Numbers,
}

impl Shift {
    fn move_stack(&self, stack: &mut u32) {
        *stack = self.numbers.stacks[*stack as usize];
    }
}

impl Capture {
    /// Of no captures, an empty one. An agent's files become what one recording would be.
    pub fn merged(mut captures: Vec<Self>) -> Self {
        let has_history = captures.iter().any(|it| it.recording.is_summed);
        if captures.len() == 1 && !has_history {
            return captures.swap_remove(0);
        }
        captures.sort_by_key(|it| it.recording.start_unix_ns);
        let mut whole = Self { recording: describe(&captures), is_whole: true, ..Self::default() };
        let (mut definitions, mut threads) = (Definitions::default(), Threads::default());
        let (mut snapshots, mut latest_unix_ns) = (Vec::new(), 0u64);
        for (index, mut capture) in captures.into_iter().enumerate() {
            let start_unix_ns = capture.recording.start_unix_ns;
            let follows = |it: &RecordingSpan| {
                it.recording.agent() == capture.recording.agent() && it.times.end == whole.end_ns
            };
            // Any overlap is then only of a clock that was set back.
            if capture.recording.is_continued && whole.spans.last().is_some_and(follows) {
                latest_unix_ns = start_unix_ns;
            }
            let overlap_ns = latest_unix_ns.saturating_sub(start_unix_ns);
            let time_ns = whole.end_ns.saturating_sub(overlap_ns);
            latest_unix_ns = latest_unix_ns.max(start_unix_ns.saturating_add(capture.end_ns));
            snapshots.extend(
                capture.health_log.drain(..).map(|it| (it.end_ns + time_ns, index, it.health)),
            );
            let shift = Shift {
                time_ns,
                thread: whole.threads.len() as u32,
                first_location: LocationId(whole.locations.len() as u32),
                numbers: definitions.take(&mut capture, &mut whole),
            };
            threads.take(&mut capture, time_ns, &mut whole);
            whole.take_events(capture, &shift);
        }
        whole.health_log = health::summed(snapshots, whole.spans.len());
        if has_history {
            whole.join_waits();
        }
        whole
    }

    fn take_events(&mut self, mut other: Self, shift: &Shift) {
        let move_thread = |thread: &mut u32| *thread += shift.thread;
        let move_time = |time_ns: &mut u64| *time_ns = time_ns.saturating_add(shift.time_ns);
        other.commands.iter_mut().for_each(|it| move_thread(&mut it.thread));
        for it in &mut other.samples {
            it.threads.iter_mut().for_each(move_thread);
            it.stacks.iter_mut().for_each(|stack| shift.move_stack(stack));
            [&mut it.start_ns, &mut it.end_ns].into_iter().for_each(move_time);
        }
        let links = other.causes.iter_mut().flat_map(|it| &mut it.links);
        for it in other.waits.iter_mut().chain(links.map(|it| &mut it.wait)) {
            it.threads_mut().for_each(move_thread);
            shift.move_stack(&mut it.stack);
            it.waker.iter_mut().for_each(|waker| shift.move_stack(&mut waker.stack));
            it.locations_mut().for_each(|it| *it = shift.numbers.locations[*it as usize]);
        }
        other.waits.iter_mut().for_each(|it| move_time(&mut it.start_ns));
        for it in other.causes.iter_mut().flat_map(|it| &mut it.groups) {
            move_thread(&mut it.thread);
            shift.move_stack(&mut it.stack);
            move_time(&mut it.start_ns);
        }
        for it in &mut other.poll_gaps {
            move_thread(&mut it.thread);
            move_time(&mut it.start_ns);
        }
        for it in &mut other.runs {
            move_thread(&mut it.thread);
            shift.move_stack(&mut it.stack);
            move_time(&mut it.start_ns);
        }
        other.measured.renumber(&self.measured, |thread, stack, time_ns| {
            move_thread(thread);
            shift.move_stack(stack);
            move_time(time_ns);
        });
        self.measured.append(other.measured);
        move_time(&mut other.end_ns);
        self.spans.push(RecordingSpan {
            times: shift.time_ns..other.end_ns,
            first_thread: ThreadId(shift.thread),
            first_location: shift.first_location,
            ..other.spans.swap_remove(0)
        });
        self.end_ns = self.end_ns.max(other.end_ns);
        self.is_whole &= other.is_whole;
        self.damage = self.damage.take().or(other.damage);
        self.commands.append(&mut other.commands);
        self.samples.append(&mut other.samples);
        self.waits.append(&mut other.waits);
        let unread = other.unread_tasks.into_iter();
        self.unread_tasks.extend(unread.map(|(it, why)| (ThreadId(it.0 + shift.thread), why)));
        self.causes.append(&mut other.causes);
        self.poll_gaps.append(&mut other.poll_gaps);
        self.runs.append(&mut other.runs);
        self.warnings.append(&mut other.warnings);
    }
}

/// What several recordings' targets or hosts are called together: "a + b + c + 2 more".
pub fn merged_name<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 3;
    let names: BTreeSet<&str> = names.filter(|it| !it.is_empty()).collect();
    let more = (names.len() > MAX_LISTED).then(|| format!("{} more", names.len() - MAX_LISTED));
    names.into_iter().take(MAX_LISTED).chain(more.as_deref()).collect::<Vec<_>>().join(" + ")
}

fn describe(captures: &[Capture]) -> Recording {
    let all = || captures.iter().map(|capture| &capture.recording);
    let joined = |field: fn(&Recording) -> &str| merged_name(all().map(field));
    let cpus: FxHashMap<&str, u32> = all().map(|it| (it.host.as_str(), it.cpus)).collect();
    let mut names = BTreeSet::new();
    Recording {
        counters: all()
            .flat_map(|it| &it.counters)
            .filter(|it| names.insert(&it.name))
            .cloned()
            .collect(),
        fault_page_bytes: all().map(|it| it.fault_page_bytes).max().unwrap_or(0),
        allocation_period: all().map(|it| it.allocation_period).max().unwrap_or(0),
        has_timers: all().any(|it| it.has_timers),
        trap_ns: all().map(|it| &it.trap_ns).max().cloned().unwrap_or_default(),
        target: joined(|it| &it.target),
        host: joined(|it| &it.host),
        kernel: joined(|it| &it.kernel),
        cpus: cpus.into_values().fold(0, u32::saturating_add),
        period_ns: all().map(|it| it.period_ns).filter(|ns| *ns > 0).min().unwrap_or(0),
        has_waits: all().any(|it| it.has_waits),
        has_sockets: all().all(|it| it.has_sockets || !it.has_waits),
        has_causes: all().any(|it| it.has_causes),
        has_tasks: all().any(|it| it.has_tasks),
        has_io: all().all(|it| it.has_io),
        ..all().next().cloned().unwrap_or_default()
    }
}
