//! The figures of `stalls`, which are also its JSON.

use crate::model::{
    ClassifiedWait, Profile, ThreadSeries, WaitKind, micros, overlap, process_name, thread_name,
};
use crate::views::heading::missing_peers;
use crate::views::wait_stats::{WaitStats, falls_anywhere, grouped, heaviest};
use hotwait_capture::{StackId, ThreadId, scaled, sum};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

const MAX_LONGEST: usize = 10;
const MAX_LINKS: usize = 8;
/// Over less time than this, a thread's sampled waits say too little of what it did.
const THRESHOLDS_FOR_AN_ESTIMATE: u64 = 4;
const RUNNING: &str = "running";
pub const OTHER_PLACES: &str = "[other places]";

#[derive(Serialize)]
pub struct Stalls {
    pub stalls: Vec<StallGroup>,
    pub idle: Vec<StallGroup>,
    pub longest: Vec<LongWait>,
    pub runs: Vec<LongRun>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct StallGroup {
    pub comm: String,
    pub kind: String,
    pub place: String,
    pub peer: Option<String>,
    pub is_idle: bool,
    /// The evidence for that verdict on most of the time.
    pub reason: String,
    #[serde(flatten)]
    pub figures: WaitStats,
    /// Behind most of the time. Nothing wakes a runnable thread.
    pub woken_by: Option<String>,
    /// The same for people, with a timer, a disk and the network told apart.
    pub ended_by: Option<String>,
}

#[derive(Serialize)]
pub struct ThreadInfo {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

#[derive(Serialize)]
pub struct LongWait {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub kind: String,
    pub place: String,
    pub peer: Option<String>,
    pub start_us: u64,
    pub wait_us: u64,
    pub stack: Vec<String>,
    pub woken_by: Option<String>,
    pub ended_by: Option<String>,
    /// The thread that woke it, then the thread that woke that one, and so on.
    pub chain: Vec<ChainLink>,
}

/// What a waker spent most of the time on, while the thread before it in the chain was waiting.
#[derive(Serialize)]
pub struct ChainLink {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    /// A kind of wait, or `running`.
    pub kind: String,
    pub place: Option<String>,
    pub overlap_us: u64,
    pub woken_by: Option<String>,
    pub ended_by: Option<String>,
}

#[derive(Serialize)]
pub struct LongRun {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub start_us: u64,
    pub run_us: u64,
    /// Of its last clock sample.
    pub place: Option<String>,
}

/// Each thread's waits and totals, by its tid and serial number.
struct Histories<'a> {
    waits: FxHashMap<(u32, u64), Vec<ClassifiedWait<'a>>>,
    totals: FxHashMap<(u32, u64), ThreadSeries<'a>>,
}

impl Stalls {
    pub fn of(profile: &Profile) -> Self {
        let all: Vec<ClassifiedWait> = profile.all_waits().collect();
        let (idle, stalled): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|classified| profile.passes(classified))
            .cloned()
            .partition(|classified| classified.site.is_idle);
        let asked_for_idle = idle.iter().filter(|_| profile.shows_idle());
        let mut longest: Vec<&ClassifiedWait> = stalled.iter().chain(asked_for_idle).collect();
        // These have their stacks and wakers from other waits.
        longest.retain(|it| it.wait.borrowed_ns == 0);
        longest.sort_by_key(|classified| Reverse(classified.wait.length_ns));
        // An agent has a row of a long wait in each of its intervals.
        let mut summed = FxHashSet::default();
        longest.retain(|it| {
            it.wait.span_ns == 0 || summed.insert((it.wait.thread_id(), it.wait.stack_id()))
        });
        let histories = Histories {
            waits: grouped(all, |classified| profile.identity_of(classified.wait.thread_id())),
            totals: profile
                .thread_series()
                .map(|it| (profile.identity_of(it.thread), it))
                .collect(),
        };
        let longest = longest
            .into_iter()
            .take(MAX_LONGEST)
            .map(|it| long_wait(profile, it, &histories))
            .collect();
        Stalls {
            stalls: groups(profile, stalled),
            idle: groups(profile, idle),
            longest,
            runs: long_runs(profile),
            notes: missing_peers(profile).into_iter().collect(),
        }
    }
}

fn thread_info(profile: &Profile, thread: ThreadId) -> ThreadInfo {
    let thread = profile.thread(thread);
    ThreadInfo { pid: thread.pid, tid: thread.tid, comm: thread_name(thread) }
}

fn woken_by(profile: &Profile, ClassifiedWait { wait, .. }: &ClassifiedWait) -> Option<String> {
    (!wait.is_runnable).then(|| profile.waker_call_site(wait))
}

fn ended_by(profile: &Profile, ClassifiedWait { wait, .. }: &ClassifiedWait) -> Option<String> {
    (!wait.is_runnable).then(|| profile.ended_by(wait))
}

fn groups(profile: &Profile, waits: Vec<ClassifiedWait>) -> Vec<StallGroup> {
    let key = |ClassifiedWait { wait, site, .. }: &ClassifiedWait| {
        let comm = process_name(profile.thread(wait.thread_id()));
        (comm, site.kind, site.call_site.clone(), site.peer.clone())
    };
    let group = |((comm, kind, place, peer), waits): ((_, WaitKind, _, _), Vec<_>)| {
        let waker = |it: &ClassifiedWait| (it.wait.waker, it.wait.is_open);
        let mut reasons = heaviest(&waits, |it| Rc::as_ptr(&it.site), |it| it.site.reason.clone());
        StallGroup {
            comm,
            kind: kind.name(),
            place,
            peer,
            is_idle: waits[0].site.is_idle,
            reason: reasons.swap_remove(0).0,
            figures: WaitStats::of(profile, &waits),
            woken_by: heaviest(&waits, waker, |it| woken_by(profile, it)).swap_remove(0).0,
            ended_by: heaviest(&waits, waker, |it| ended_by(profile, it)).swap_remove(0).0,
        }
    };
    // Waits for a CPU begin at so many places that most have a sample or two, which is noise.
    let mut places = grouped(waits, key);
    let unsure = places.extract_if(|(_, kind, ..), waits| {
        falls_anywhere(*kind) && WaitStats::of(profile, waits).is_inside_margin()
    });
    let others = grouped(unsure.flat_map(|(_, waits)| waits), |it| {
        let (comm, kind, _, peer) = key(it);
        (comm, kind, OTHER_PLACES.to_owned(), peer)
    });
    let mut groups: Vec<StallGroup> = places.into_iter().chain(others).map(group).collect();
    groups.sort_by_cached_key(|group| (Reverse(group.figures.wait_us), group.place.clone()));
    groups
}

fn long_wait(profile: &Profile, classified: &ClassifiedWait, histories: &Histories) -> LongWait {
    let ClassifiedWait { wait, site, .. } = classified;
    LongWait {
        thread: thread_info(profile, wait.thread_id()),
        kind: site.kind.name(),
        place: site.call_site.clone(),
        peer: profile.peer_of(wait).map(str::to_owned),
        start_us: micros(wait.start_ns),
        wait_us: micros(wait.length_ns),
        stack: [
            vec![process_name(profile.thread(wait.thread_id()))],
            profile.frame_names(wait.stack_id()),
        ]
        .concat(),
        woken_by: woken_by(profile, classified),
        ended_by: ended_by(profile, classified),
        chain: chain(profile, classified.clone(), histories),
    }
}

fn chain<'a>(
    profile: &Profile,
    mut classified: ClassifiedWait<'a>,
    histories: &Histories<'a>,
) -> Vec<ChainLink> {
    let mut times = overlap(classified.times(), &profile.range);
    let mut links = Vec::new();
    // A waker that was not recorded has no serial number, and no history to look into.
    while let Some(waker) = classified.wait.waker.and_then(|waker| waker.thread_id())
        && profile.thread(waker).serial != 0
        && links.len() < MAX_LINKS
        && let Some((ns, next)) = main_activity(profile, waker, &times, histories)
    {
        links.push(ChainLink {
            thread: thread_info(profile, waker),
            kind: next.as_ref().map_or(RUNNING.to_owned(), |next| next.site.kind.name()),
            place: next.as_ref().map(|next| next.site.call_site.clone()),
            overlap_us: micros(ns.min(times.end - times.start)),
            woken_by: next.as_ref().and_then(|next| woken_by(profile, next)),
            ended_by: next.as_ref().and_then(|next| ended_by(profile, next)),
        });
        let Some(next) = next.filter(|next| next.wait.borrowed_ns == 0) else { break };
        times = overlap(next.times(), &times);
        classified = next;
    }
    links
}

/// What a thread spent most of some time on, and how long: waits at one call site, given by the
/// longest of them, or else running. `None` where sampled waits leave that in doubt.
fn main_activity<'a>(
    profile: &Profile,
    thread: ThreadId,
    times: &Range<u64>,
    histories: &Histories<'a>,
) -> Option<(u64, Option<ClassifiedWait<'a>>)> {
    let identity = profile.identity_of(thread);
    let length_ns = times.end - times.start;
    let snapshot = profile
        .capture
        .health_log
        .iter()
        .find(|snapshot| snapshot.end_ns >= times.end)
        .or(profile.capture.health_log.last())?;
    let can_estimate = length_ns / THRESHOLDS_FOR_AN_ESTIMATE >= snapshot.health.wait_threshold_ns;
    let history = histories.waits.get(&identity).into_iter().flatten();
    let meanwhile = history
        .filter(|it| can_estimate || it.wait.sampled_weight_ns == 0)
        .map(|it| ClassifiedWait { weight_ns: weight_in(it, times), ..it.clone() });
    let sites = grouped(meanwhile.filter(|it| it.weight_ns > 0), |it| {
        (it.site.kind, it.site.call_site.clone())
    });
    let time_of = |waits: &Vec<ClassifiedWait>| sum(waits.iter().map(|it| it.weight_ns));
    let used = histories.totals.get(&identity)?.between(times.clone());
    let rest_ns = used.observed_ns.saturating_sub(sum(sites.values().map(time_of)));
    match sites.into_values().max_by_key(time_of) {
        Some(most) if time_of(&most) > rest_ns => Some((
            time_of(&most),
            most.into_iter().max_by_key(|it| (it.wait.borrowed_ns == 0, it.weight_ns)),
        )),
        _ => (can_estimate && used.discarded_ns < rest_ns / 2)
            .then(|| (rest_ns - used.discarded_ns, None)),
    }
}

fn long_runs(profile: &Profile) -> Vec<LongRun> {
    let runs = profile.capture.runs.iter().filter(|run| {
        profile.is_selected(run.thread_id())
            && profile.focus.keeps([run.stack_id()])
            && !overlap(run.start_ns..run.start_ns + run.length_ns, &profile.range).is_empty()
    });
    let mut runs: Vec<_> = runs.collect();
    runs.sort_by_key(|run| Reverse(run.length_ns));
    let rows = runs.into_iter().take(MAX_LONGEST).map(|run| LongRun {
        thread: thread_info(profile, run.thread_id()),
        start_us: micros(run.start_ns),
        run_us: micros(run.length_ns),
        place: (run.stack_id() != StackId::EMPTY)
            .then(|| profile.call_site(run.stack_id(), WaitKind::Runnable)),
    });
    rows.collect()
}

/// The time that a wait stands for within `times`.
fn weight_in(classified: &ClassifiedWait, times: &Range<u64>) -> u64 {
    let inside = overlap(classified.times(), times);
    let (inside_ns, wait) = (inside.end - inside.start, classified.wait);
    if wait.sampled_weight_ns == 0 {
        inside_ns
    } else {
        scaled(wait.sampled_weight_ns, inside_ns, wait.times().end - wait.start_ns)
    }
}
