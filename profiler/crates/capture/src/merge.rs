//! Several captures as one. Those that overlap in time keep their distance, and the gaps between
//! the others are closed.

use crate::capture::{Capture, HealthSnapshot, RecordingSpan};
use crate::ids::ThreadId;
use crate::schema::{Health, LocationKind, Loss, Module, Recording};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

type ModuleNumbers = FxHashMap<(Vec<u8>, Vec<u8>, u64, i64, bool), u32>;

/// By how much each kind of number of one capture moves.
struct Shift {
    time_ns: u64,
    location: u32,
    stack: u32,
    thread: u32,
}

impl Shift {
    /// Stack 0 is the empty one.
    fn move_stack(&self, stack: &mut u32) {
        *stack += if *stack == 0 { 0 } else { self.stack };
    }
}

impl Capture {
    /// Of no captures, an empty one.
    pub fn merged(mut captures: Vec<Self>) -> Self {
        if captures.len() == 1 {
            return captures.swap_remove(0);
        }
        captures.sort_by_key(|it| it.recording.start_unix_ns);
        let mut whole = Self { recording: describe(&captures), is_whole: true, ..Self::default() };
        let (mut modules, mut snapshots, mut latest_unix_ns) =
            (ModuleNumbers::default(), Vec::new(), 0u64);
        for (index, mut capture) in captures.into_iter().enumerate() {
            let start_unix_ns = capture.recording.start_unix_ns;
            let overlap_ns = latest_unix_ns.saturating_sub(start_unix_ns);
            let time_ns = whole.end_ns.saturating_sub(overlap_ns);
            latest_unix_ns = latest_unix_ns.max(start_unix_ns.saturating_add(capture.end_ns));
            snapshots.extend(
                capture.health_log.drain(..).map(|it| (it.end_ns + time_ns, index, it.health)),
            );
            let shift = Shift {
                time_ns,
                location: whole.locations.len() as u32,
                stack: whole.stacks.len() as u32,
                thread: whole.threads.len() as u32,
            };
            whole.take_definitions(&mut capture, &shift, &mut modules);
            whole.take_events(capture, &shift);
        }
        whole.health_log = summed(snapshots, whole.spans.len());
        whole
    }

    fn take_definitions(&mut self, other: &mut Self, shift: &Shift, known: &mut ModuleNumbers) {
        let number = |module: Module| {
            let Module { path, build_id, bytes, modified_unix_ns, is_unread } = module.clone();
            let (bytes, modified) =
                if build_id.is_empty() { (bytes, modified_unix_ns) } else { (0, 0) };
            *known.entry((path, build_id, bytes, modified, is_unread)).or_insert_with(|| {
                self.modules.push(module);
                self.modules.len() as u32 - 1
            })
        };
        let modules: Vec<u32> = other.modules.drain(..).map(number).collect();
        for mut location in other.locations.drain(..) {
            if matches!(location.kind(), LocationKind::Native | LocationKind::Variable) {
                location.module = modules[location.module as usize];
            }
            self.locations.push(location);
        }
        let searches = other.searches.drain();
        self.searches
            .extend(searches.filter_map(|(at, it)| Some((*modules.get(at as usize)?, it))));
        for (_, mut symbol) in other.symbols.drain() {
            symbol.location += shift.location;
            self.set_symbol(symbol);
        }
        self.stacks.extend(other.stacks.drain(..).map(|mut node| {
            shift.move_stack(&mut node.callers.0);
            node.leaf.0 += shift.location;
            node
        }));
        // One thread that two captures saw has totals in each that start from nothing, so it counts
        // as two. Serial numbers only need to keep their order.
        let serials: BTreeSet<u64> = other.threads.iter().map(|it| it.serial).collect();
        let ranks: FxHashMap<u64, u64> =
            serials.into_iter().zip(u64::from(shift.thread) + 1..).collect();
        for mut thread in other.threads.drain(..) {
            thread.serial = if thread.serial == 0 { 0 } else { ranks[&thread.serial] };
            thread.cgroup = thread.cgroup.map(|it| it + self.cgroups.len() as u32);
            self.threads.push(thread);
        }
        self.cgroups.append(&mut other.cgroups);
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
            it.locations_mut().for_each(|it| *it += shift.location);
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
        for it in &mut other.totals {
            move_thread(&mut it.thread);
            [&mut it.from_ns, &mut it.time_ns].into_iter().for_each(move_time);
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
            ..other.spans.swap_remove(0)
        });
        self.end_ns = self.end_ns.max(other.end_ns);
        self.is_whole &= other.is_whole;
        self.damage = self.damage.take().or(other.damage);
        self.commands.append(&mut other.commands);
        self.samples.append(&mut other.samples);
        self.waits.append(&mut other.waits);
        self.causes.append(&mut other.causes);
        self.poll_gaps.append(&mut other.poll_gaps);
        self.runs.append(&mut other.runs);
        self.totals.append(&mut other.totals);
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
        has_io: all().all(|it| it.has_io),
        ..all().next().cloned().unwrap_or_default()
    }
}

/// At each snapshot of any recording, the sum of the latest of each.
fn summed(mut snapshots: Vec<(u64, usize, Health)>, spans: usize) -> Vec<HealthSnapshot> {
    snapshots.sort_by_key(|(end_ns, span, _)| (*end_ns, *span));
    let mut latest: Vec<Option<Health>> = vec![None; spans];
    let snapshot = |(end_ns, span, health): (u64, usize, Health)| {
        let wait_threshold_ns = health.wait_threshold_ns;
        latest[span] = Some(health);
        let sum = latest.iter().flatten().cloned().reduce(add).unwrap_or_default();
        HealthSnapshot { end_ns, health: Health { wait_threshold_ns, ..sum } }
    };
    snapshots.into_iter().map(snapshot).collect()
}

fn add(first: Health, second: Health) -> Health {
    let both = |field: fn(&Health) -> u64| field(&first).saturating_add(field(&second));
    let known =
        |field: fn(&Health) -> Option<u64>| Some(field(&first)?.saturating_add(field(&second)?));
    let losses = |field: fn(&Health) -> &[Loss]| {
        let mut losses = field(&first).to_vec();
        for loss in field(&second) {
            match losses.iter_mut().find(|known| known.cause == loss.cause) {
                Some(known) => known.amount = known.amount.saturating_add(loss.amount),
                None => losses.push(loss.clone()),
            }
        }
        losses
    };
    Health {
        sampled: both(|it| it.sampled),
        unwound_in_kernel: both(|it| it.unwound_in_kernel),
        unwound_from_copies: both(|it| it.unwound_from_copies),
        lost_samples: losses(|it| &it.lost_samples),
        lost_wait_ns: losses(|it| &it.lost_wait_ns),
        lost_events: losses(|it| &it.lost_events),
        own_samples: both(|it| it.own_samples),
        ticks_due: both(|it| it.ticks_due),
        ticks_missed: both(|it| it.ticks_missed),
        recorder_cpu_ns: both(|it| it.recorder_cpu_ns),
        bpf_cpu_ns: known(|it| it.bpf_cpu_ns),
        steal_ns: known(|it| it.steal_ns),
        wait_threshold_ns: 0,
    }
}
