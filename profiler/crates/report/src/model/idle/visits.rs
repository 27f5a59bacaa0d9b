//! What each thread did at each place that it may have been idle at.

use super::places::{PlaceId, Places};
use super::verdict::Verdict;
use crate::model::arithmetic::add_to;
use crate::model::profile::Profile;
use crate::model::wait_kind::WaitKind;
use crate::model::wakers::InterruptSource;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A tid and its serial number.
pub type Identity = (u32, u64);

/// One thread's waits at one place.
#[derive(Default)]
pub struct Visits {
    pub weight_ns: u64,
    pub count: f64,
    /// From the start of the first to the end of the last.
    pub times: Range<u64>,
    /// The weight of those that only a signal or the recording's end cut short.
    pub unended_ns: u64,
    pub by_timer_ns: u64,
    pub by_network_ns: u64,
    pub by_threads: FxHashMap<Identity, u64>,
    /// A rule or a listening socket shows that the thread gets its work here.
    pub is_sure_home: bool,
    pub has_client: bool,
}

#[derive(Default)]
pub struct ThreadVisits {
    pub pid: u32,
    /// It stands for many short-lived threads.
    pub is_group: bool,
    /// From its first wait to its last.
    pub times: Range<u64>,
    /// The same for its whole process, as a length.
    pub process_ns: u64,
    /// It was all of a process, which has exited.
    pub has_ended_alone: bool,
    pub places: FxHashMap<PlaceId, Visits>,
}

pub type Threads = FxHashMap<Identity, ThreadVisits>;

pub fn gather(profile: &Profile, places: &Places, direct: &[Option<Verdict>]) -> Threads {
    let (mut threads, mut processes) = (Threads::default(), FxHashMap::default());
    let mut endings = FxHashMap::default();
    for ((wait, id), direct) in places.waits(profile).zip(direct).filter(|it| !it.0.0.is_of_tasks())
    {
        let info = profile.thread(wait.thread_id());
        let thread = threads.entry(profile.identity_of(wait.thread_id())).or_default();
        (thread.pid, thread.is_group) = (info.pid, info.is_group);
        widen(&mut thread.times, wait.times());
        widen(processes.entry(info.pid).or_default(), wait.times());
        if direct.is_some_and(|it| !it.is_idle() && !it.is_unsure()) {
            continue;
        }
        let (visits, ns) = (thread.places.entry(id).or_default(), wait.weight_ns());
        add_to(&mut visits.weight_ns, ns);
        visits.count += ns as f64 / wait.length_ns.max(1) as f64;
        widen(&mut visits.times, wait.times());
        visits.is_sure_home |= is_sure_home(places[id].kind, *direct);
        visits.has_client |= matches!(direct, Some(Verdict::Accepted | Verdict::Owing));
        let (source, is_signal) = *endings
            .entry(wait.waker.map(|it| (it.kind, it.stack)))
            .or_insert_with(|| (profile.interrupt_source(wait), profile.is_ended_by_signal(wait)));
        match (source, wait.waker.and_then(|waker| waker.thread_id())) {
            _ if wait.is_open || is_signal => add_to(&mut visits.unended_ns, ns),
            (Some(InterruptSource::Timer), _) => add_to(&mut visits.by_timer_ns, ns),
            (Some(InterruptSource::Network), _) => add_to(&mut visits.by_network_ns, ns),
            (_, Some(waker)) => {
                add_to(visits.by_threads.entry(profile.identity_of(waker)).or_default(), ns)
            }
            _ => {}
        }
    }
    // The only one of each pid, if that has ended.
    let mut loners = FxHashMap::<u32, Option<Identity>>::default();
    for series in profile.thread_series() {
        let ended = series.has_ended().then(|| profile.identity_of(series.thread));
        loners
            .entry(profile.thread(series.thread).pid)
            .and_modify(|it| *it = None)
            .or_insert(ended);
    }
    for (identity, thread) in &mut threads {
        thread.has_ended_alone = loners.get(&thread.pid) == Some(&Some(*identity));
        thread.process_ns = processes.get(&thread.pid).map_or(0, length);
    }
    threads
}

/// A thread may read from one client in the middle of a job. And a shell waits for a person, but
/// the command that the person types is no job that it is late with.
fn is_sure_home(kind: WaitKind, direct: Option<Verdict>) -> bool {
    match direct {
        Some(Verdict::IdleByRule) => {
            !matches!(kind, WaitKind::Other | WaitKind::Sleep | WaitKind::Child | WaitKind::Join)
        }
        Some(Verdict::Listening) => true,
        _ => false,
    }
}

pub fn length(times: &Range<u64>) -> u64 {
    times.end.saturating_sub(times.start)
}

fn widen(all: &mut Range<u64>, times: Range<u64>) {
    *all = if all.end == 0 { times } else { all.start.min(times.start)..all.end.max(times.end) };
}
