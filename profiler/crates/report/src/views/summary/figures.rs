//! The figures of `summary`, which are also its JSON.

use crate::model::{
    Leaders, Moment, ProcessKey, Profile, SumError, ThreadSeries, Usage, add_to, micros,
    process_name, thread_name,
};
use hotwait_capture::schema::{Health, Loss};
use hotwait_capture::{StackId, ThreadId, scaled, sum};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Serialize)]
pub struct Summary {
    pub recording: RecordingRow,
    pub threads: Vec<ThreadRow>,
    pub processes: Vec<ProcessRow>,
    pub intervals: Vec<Interval>,
    pub host: HostRow,
    pub samples: SampleRow,
    pub waits: Option<WaitRow>,
    /// By the view that lacks them.
    pub lost_events: BTreeMap<String, u64>,
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct RecordingRow {
    pub target: String,
    pub start_unix_us: u64,
    /// Of the time range that is shown.
    pub elapsed_us: u64,
    pub is_whole: bool,
}

#[derive(Serialize)]
pub struct ThreadRow {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
    pub observed_us: u64,
    pub cpu_us: u64,
    pub runnable_us: Option<u64>,
    pub blocked_us: Option<u64>,
    /// The part of `runnable_us` for which hotwait's probes held the thread's CPU.
    pub probe_us: u64,
}

#[derive(Serialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    pub container: Option<String>,
    pub cgroup: Option<String>,
    pub user_us: u64,
    pub system_us: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub disk_read_bytes: Option<u64>,
    pub disk_written_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Interval {
    pub start_us: u64,
    pub end_us: Moment,
    pub steal_us: Option<u64>,
    /// Those that did anything.
    pub processes: Vec<ProcessRow>,
}

#[derive(Serialize)]
pub struct HostRow {
    pub name: String,
    pub kernel: String,
    pub cpus: u32,
    pub steal_us: Option<u64>,
}

/// The first four follow the filters. What was lost can't, and is the whole recording's.
#[derive(Serialize)]
pub struct SampleRow {
    pub total: u64,
    pub incomplete: u64,
    pub incomplete_by_cause: BTreeMap<String, u64>,
    /// The part of `total` in stacks that an agent kept to stand for other rare ones.
    pub thinned: u64,
    pub lost: u64,
    pub lost_by_cause: BTreeMap<String, u64>,
    pub sampled: u64,
    pub unwound_in_kernel: u64,
    pub unwound_from_copies: u64,
    pub missed_ticks: u64,
}

#[derive(Serialize)]
pub struct WaitRow {
    pub total_us: u64,
    pub idle_us: u64,
    pub idle_margin_us: u64,
    /// The part of the stalls' time that was sampled, or has a stack of other waits like them.
    pub estimated_stall_us: u64,
    pub incomplete_us: u64,
    pub incomplete_us_by_cause: BTreeMap<String, u64>,
    pub lost_us: u64,
    pub lost_us_by_cause: BTreeMap<String, u64>,
    pub highest_threshold_us: u64,
}

/// hotwait's own CPU time, over the whole recording.
#[derive(Serialize)]
pub struct Cost {
    pub bpf_us: Option<u64>,
    pub user_space_us: u64,
}

/// A process's threads, summed.
#[derive(Default)]
struct ProcessUsage {
    /// The one that it is named after.
    thread: Option<ThreadId>,
    used: Usage,
    peak_rss_bytes: u64,
}

impl Summary {
    pub fn of(profile: &Profile) -> Self {
        let (recording, health) = (&profile.capture.recording, profile.capture.health());
        let all: Vec<ThreadSeries> = profile.thread_series().collect();
        let leaders = Leaders::of(all.iter().map(|series| profile.thread(series.thread)));
        let selected = all.iter().filter(|series| series.is_selected);
        let series: Vec<(ProcessKey, &ThreadSeries)> =
            selected.map(|it| (leaders.of_thread(profile.thread(it.thread)), it)).collect();
        let mut threads: Vec<ThreadRow> =
            series.iter().filter_map(|(_, it)| thread_row(profile, it)).collect();
        threads.sort_by_key(|row| Reverse((row.cpu_us, row.observed_us)));
        let mut sums = BTreeMap::new();
        series
            .iter()
            .for_each(|(key, it)| add_thread(profile, &mut sums, *key, it, profile.range.clone()));
        let intervals = intervals(profile, &series);
        let steal_us = health.steal_ns.map(|_| sum(intervals.iter().filter_map(|it| it.steal_us)));
        Summary {
            recording: RecordingRow {
                target: profile.target(),
                start_unix_us: micros(recording.start_unix_ns),
                elapsed_us: micros(profile.range.end - profile.range.start),
                is_whole: profile.capture.is_whole,
            },
            threads,
            processes: process_rows(profile, sums),
            intervals,
            host: HostRow {
                name: recording.host.clone(),
                kernel: recording.kernel.clone(),
                cpus: recording.cpus,
                steal_us,
            },
            samples: sample_row(profile, &health),
            waits: recording.has_waits.then(|| wait_row(profile, &health)),
            lost_events: losses(&health.lost_events, |count| count),
            cost: Cost {
                bpf_us: health.bpf_cpu_ns.map(micros),
                user_space_us: micros(health.recorder_cpu_ns),
            },
        }
    }
}

fn thread_row(profile: &Profile, series: &ThreadSeries) -> Option<ThreadRow> {
    let (thread, used) =
        (profile.thread(series.thread), series.shown_between(profile.range.clone()));
    // Rounding the running sums keeps the parts adding up to the whole.
    let [running, runnable, blocked] = [0, used.runnable_ns, used.runnable_ns + used.blocked_ns]
        .map(|ns| micros(used.running_ns + ns));
    (used.observed_ns > 0).then(|| ThreadRow {
        pid: thread.pid,
        tid: thread.tid,
        comm: thread_name(thread),
        observed_us: micros(used.observed_ns),
        cpu_us: running,
        runnable_us: series.has_waits.then_some(runnable - running),
        blocked_us: series.has_waits.then_some(blocked - runnable),
        probe_us: micros(used.probe_ns),
    })
}

fn add_thread(
    profile: &Profile,
    sums: &mut BTreeMap<ProcessKey, ProcessUsage>,
    key: ProcessKey,
    series: &ThreadSeries,
    times: Range<u64>,
) {
    let (thread, used) = (profile.thread(series.thread), series.shown_between(times.clone()));
    if used.observed_ns > 0 {
        let sum = sums.entry(key).or_default();
        if sum.thread.is_none() || thread.pid == thread.tid {
            sum.thread = Some(series.thread);
        }
        sum.used = sum.used.combine(used, u64::saturating_add);
        sum.peak_rss_bytes = sum.peak_rss_bytes.max(series.peak_rss_bytes(times.end));
    }
}

fn process_rows(profile: &Profile, sums: BTreeMap<ProcessKey, ProcessUsage>) -> Vec<ProcessRow> {
    let io = |bytes| profile.capture.recording.has_io.then_some(bytes);
    let row = |((pid, _), ProcessUsage { thread, used, peak_rss_bytes })| {
        let thread = profile.thread(thread.unwrap_or_default());
        // The kernel splits the exact time in the same way, and also calls it all user time
        // where no tick fell.
        let ticks_ns = used.user_ticks_ns.saturating_add(used.system_ticks_ns);
        let system_us = micros(scaled(used.running_ns, used.system_ticks_ns, ticks_ns));
        ProcessRow {
            pid,
            comm: process_name(thread),
            container: profile.container_of(thread),
            cgroup: profile.cgroup_of(thread),
            user_us: micros(used.running_ns) - system_us,
            system_us,
            minor_faults: used.minor_faults,
            major_faults: used.major_faults,
            voluntary_switches: used.voluntary_switches,
            involuntary_switches: used.involuntary_switches,
            read_bytes: io(used.read_bytes),
            written_bytes: io(used.written_bytes),
            disk_read_bytes: io(used.disk_read_bytes),
            disk_written_bytes: io(used.disk_written_bytes),
            peak_rss_bytes: (peak_rss_bytes > 0).then_some(peak_rss_bytes),
        }
    };
    let mut rows: Vec<ProcessRow> = sums.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.user_us + row.system_us));
    rows
}

/// One for each chunk.
fn intervals(profile: &Profile, series: &[(ProcessKey, &ThreadSeries)]) -> Vec<Interval> {
    let (mut intervals, mut start_ns, mut stolen_ns) = (Vec::new(), 0, 0);
    for snapshot in &profile.capture.health_log {
        let steal = snapshot
            .health
            .steal_ns
            .map(|total| total.saturating_sub(std::mem::replace(&mut stolen_ns, total)));
        let steal_us =
            steal.map(|ns| micros(profile.share_in_range(ns, start_ns..snapshot.end_ns)));
        let times = start_ns.max(profile.range.start)..snapshot.end_ns.min(profile.range.end);
        intervals.extend((!times.is_empty()).then(|| (times, steal_us, BTreeMap::new())));
        start_ns = snapshot.end_ns;
    }
    for (key, series) in series {
        let active = series.active();
        let first = intervals.partition_point(|(times, ..)| times.end <= active.start);
        for (times, _, sums) in
            intervals[first..].iter_mut().take_while(|(times, ..)| times.start < active.end)
        {
            add_thread(profile, sums, *key, series, times.clone());
        }
    }
    let interval = |(times, steal_us, mut sums): (Range<u64>, _, BTreeMap<_, ProcessUsage>)| {
        sums.retain(|_, sum| sum.used.running_ns > 0);
        Interval {
            start_us: micros(times.start),
            end_us: profile.moment(times.end),
            steal_us,
            processes: process_rows(profile, sums),
        }
    };
    intervals.into_iter().map(interval).collect()
}

/// The total of some weighted stacks, and the part of it that each reason has cut short.
fn by_cause(
    profile: &Profile,
    stacks: impl Iterator<Item = (StackId, u64)>,
    unit: impl Fn(u64) -> u64,
) -> (u64, BTreeMap<String, u64>) {
    let (mut total_ns, mut causes) = (0, BTreeMap::<&str, u64>::new());
    for (stack, ns) in stacks {
        add_to(&mut total_ns, ns);
        if let Some(reason) = profile.capture.why_incomplete(stack) {
            add_to(causes.entry(reason).or_default(), ns);
        }
    }
    (unit(total_ns), causes.into_iter().map(|(cause, ns)| (cause.to_owned(), unit(ns))).collect())
}

fn sample_row(profile: &Profile, health: &Health) -> SampleRow {
    let mut thinned_ns = 0;
    let samples = profile.cpu_samples().map(|it| {
        let weight_ns = it.sampling.sample_weight_ns;
        let period_ns = profile.capture.span_of(it.thread).recording.period_ns;
        add_to(
            &mut thinned_ns,
            if weight_ns > period_ns && it.ns <= weight_ns { it.ns } else { 0 },
        );
        (it.stack, it.ns)
    });
    let (total, incomplete_by_cause) = by_cause(profile, samples, |ns| profile.as_samples(ns));
    let lost_by_cause = losses(&health.lost_samples, |count| count);
    SampleRow {
        total,
        thinned: profile.as_samples(thinned_ns),
        incomplete: sum(incomplete_by_cause.values().copied()),
        incomplete_by_cause,
        lost: sum(lost_by_cause.values().copied()),
        lost_by_cause,
        sampled: health.sampled,
        unwound_in_kernel: health.unwound_in_kernel,
        unwound_from_copies: health.unwound_from_copies,
        missed_ticks: health.ticks_missed,
    }
}

fn wait_row(profile: &Profile, health: &Health) -> WaitRow {
    let (mut idle_ns, mut idle_error, mut estimated_ns) = (0, SumError::default(), 0);
    let waits = profile.all_waits().filter(|it| {
        profile.is_selected(it.wait.thread_id()) && profile.focus.keeps([it.wait.stack_id()])
    });
    let waits = waits.inspect(|classified| {
        let (sampling, ns) = (profile.sampling_of(classified.wait), classified.weight_ns);
        if classified.site.is_idle {
            add_to(&mut idle_ns, ns);
            idle_error.add(sampling, ns);
        } else if sampling.is_estimate() {
            add_to(&mut estimated_ns, ns);
        }
    });
    let (total_us, incomplete_us_by_cause) =
        by_cause(profile, waits.map(|it| (it.wait.stack_id(), it.weight_ns)), micros);
    let lost_us_by_cause = losses(&health.lost_wait_ns, micros);
    let thresholds =
        profile.capture.health_log.iter().map(|snapshot| snapshot.health.wait_threshold_ns);
    WaitRow {
        total_us,
        idle_us: micros(idle_ns),
        idle_margin_us: micros(idle_error.margin_ns(profile.site_totals())),
        estimated_stall_us: micros(estimated_ns),
        incomplete_us: sum(incomplete_us_by_cause.values().copied()),
        incomplete_us_by_cause,
        lost_us: sum(lost_us_by_cause.values().copied()),
        lost_us_by_cause,
        highest_threshold_us: micros(thresholds.max().unwrap_or(0)),
    }
}

fn losses(losses: &[Loss], unit: fn(u64) -> u64) -> BTreeMap<String, u64> {
    losses.iter().map(|loss| (loss.cause.clone(), unit(loss.amount))).collect()
}
