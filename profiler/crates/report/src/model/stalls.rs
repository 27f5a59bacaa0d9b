//! The `stalls` view: waits by place, the longest ones with the chain behind each, and long runs.

use super::tally::{Figures, grouped, heaviest};
use super::threads::Series;
use super::waits::Waited;
use super::{Profile, WaitKind, micros, overlap, process_name, thread_name};
use hotwait_capture::{scaled, sum};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::ops::Range;

const MAX_SINGLES: usize = 10;
const MAX_LINKS: usize = 8;
/// Over less time than this, a thread's sampled waits say too little of what it did.
const THRESHOLDS_FOR_AN_ESTIMATE: u64 = 4;
const RUNNING: &str = "running";

#[derive(Serialize)]
pub struct Stalls {
    pub stalls: Vec<Group>,
    pub idle: Vec<Group>,
    pub longest: Vec<Single>,
    pub runs: Vec<LongRun>,
}

#[derive(Serialize)]
pub struct Group {
    pub comm: String,
    pub kind: String,
    pub place: String,
    pub is_idle: bool,
    #[serde(flatten)]
    pub figures: Figures,
    /// Behind most of the time. Nothing wakes a runnable thread.
    pub woken_by: Option<String>,
}

#[derive(Serialize)]
pub struct ThreadId {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

#[derive(Serialize)]
pub struct Single {
    #[serde(flatten)]
    pub thread: ThreadId,
    pub kind: String,
    pub place: String,
    pub start_us: u64,
    pub wait_us: u64,
    pub stack: Vec<String>,
    pub woken_by: Option<String>,
    /// The thread that woke it, then the thread that woke that one, and so on.
    pub chain: Vec<Link>,
}

/// What a waker spent most of the time on, while the thread before it in the chain was waiting.
#[derive(Serialize)]
pub struct Link {
    #[serde(flatten)]
    pub thread: ThreadId,
    /// A kind of wait, or `running`.
    pub kind: String,
    pub place: Option<String>,
    pub overlap_us: u64,
    pub woken_by: Option<String>,
}

#[derive(Serialize)]
pub struct LongRun {
    #[serde(flatten)]
    pub thread: ThreadId,
    pub start_us: u64,
    pub run_us: u64,
    /// Of its last clock sample.
    pub place: Option<String>,
}

/// Each thread's waits and totals, by its tid and serial number.
struct Histories<'a> {
    waits: FxHashMap<(u32, u64), Vec<Waited<'a>>>,
    totals: FxHashMap<(u32, u64), Series<'a>>,
}

impl Profile {
    pub fn stalls(&self) -> Stalls {
        let all: Vec<Waited> = self.all_waits().collect();
        let (idle, stalled): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|waited| self.passes(waited))
            .cloned()
            .partition(|waited| waited.site.is_idle);
        let asked_for_idle = idle.iter().filter(|_| self.shows_idle());
        let mut longest: Vec<&Waited> = stalled.iter().chain(asked_for_idle).collect();
        longest.sort_by_key(|waited| Reverse(waited.wait.length_ns));
        // An agent has a row of a long wait in each of its intervals.
        let mut summed = rustc_hash::FxHashSet::default();
        longest.retain(|it| it.wait.span_ns == 0 || summed.insert((it.wait.thread, it.wait.stack)));
        let histories = Histories {
            waits: grouped(all, |waited| self.identity_of(waited.wait.thread)),
            totals: self.thread_series().map(|it| (self.identity_of(it.thread), it)).collect(),
        };
        let longest =
            longest.into_iter().take(MAX_SINGLES).map(|it| self.single(it, &histories)).collect();
        Stalls {
            stalls: self.groups(stalled),
            idle: self.groups(idle),
            longest,
            runs: self.long_runs(),
        }
    }

    fn thread_id(&self, thread: u32) -> ThreadId {
        let thread = self.thread(thread);
        ThreadId { pid: thread.pid, tid: thread.tid, comm: thread_name(thread) }
    }

    fn woken_by(&self, Waited { wait, .. }: &Waited) -> Option<String> {
        (!wait.is_runnable).then(|| self.waker_place(wait))
    }

    fn groups(&self, waits: Vec<Waited>) -> Vec<Group> {
        let key = |it: &Waited| {
            (process_name(self.thread(it.wait.thread)), it.site.kind, it.site.place.clone())
        };
        let group = |((comm, kind, place), waits): ((_, WaitKind, _), Vec<_>)| {
            let mut wakers =
                heaviest(&waits, |it| (it.wait.waker, it.wait.is_open), |it| self.woken_by(it));
            Group {
                comm,
                kind: kind.name(),
                place,
                is_idle: waits[0].site.is_idle,
                figures: Figures::of(&waits),
                woken_by: wakers.swap_remove(0).0,
            }
        };
        let mut groups: Vec<Group> = grouped(waits, key).into_iter().map(group).collect();
        groups.sort_by_cached_key(|group| (Reverse(group.figures.wait_us), group.place.clone()));
        groups
    }

    fn single(&self, waited: &Waited, histories: &Histories) -> Single {
        let Waited { wait, site, .. } = waited;
        Single {
            thread: self.thread_id(wait.thread),
            kind: site.kind.name(),
            place: site.place.clone(),
            start_us: micros(wait.start_ns),
            wait_us: micros(wait.length_ns),
            stack: [vec![process_name(self.thread(wait.thread))], self.folded(wait.stack)].concat(),
            woken_by: self.woken_by(waited),
            chain: self.chain(waited.clone(), histories),
        }
    }

    fn chain<'a>(&self, mut waited: Waited<'a>, histories: &Histories<'a>) -> Vec<Link> {
        let mut times = overlap(waited.times(), &self.range);
        let mut links = Vec::new();
        // A waker that was not recorded has no serial number, and no history to look into.
        while let Some(waker) = waited.wait.waker.and_then(|waker| waker.thread)
            && self.thread(waker).serial != 0
            && links.len() < MAX_LINKS
            && let Some((ns, next)) = self.main_activity(waker, &times, histories)
        {
            links.push(Link {
                thread: self.thread_id(waker),
                kind: next.as_ref().map_or(RUNNING.to_owned(), |next| next.site.kind.name()),
                place: next.as_ref().map(|next| next.site.place.clone()),
                overlap_us: micros(ns.min(times.end - times.start)),
                woken_by: next.as_ref().and_then(|next| self.woken_by(next)),
            });
            let Some(next) = next else { break };
            times = overlap(next.times(), &times);
            waited = next;
        }
        links
    }

    /// What a thread spent most of some time on, and how long: waits in one place, given by the
    /// longest of them, or else running. `None` where sampled waits leave that in doubt.
    fn main_activity<'a>(
        &self,
        thread: u32,
        times: &Range<u64>,
        histories: &Histories<'a>,
    ) -> Option<(u64, Option<Waited<'a>>)> {
        let identity = self.identity_of(thread);
        let length_ns = times.end - times.start;
        let tick = self
            .capture
            .ticks
            .iter()
            .find(|tick| tick.end_ns >= times.end)
            .or(self.capture.ticks.last())?;
        let can_estimate = length_ns / THRESHOLDS_FOR_AN_ESTIMATE >= tick.health.wait_threshold_ns;
        let history = histories.waits.get(&identity).into_iter().flatten();
        let meanwhile = history
            .filter(|it| can_estimate || it.wait.sampled_weight_ns == 0)
            .map(|it| Waited { weight_ns: weight_in(it, times), ..it.clone() });
        let sites = grouped(meanwhile.filter(|it| it.weight_ns > 0), |it| {
            (it.site.kind, it.site.place.clone())
        });
        let time_of = |waits: &Vec<Waited>| sum(waits.iter().map(|it| it.weight_ns));
        let used = histories.totals.get(&identity)?.between(times.clone());
        let rest_ns = used.observed_ns.saturating_sub(sum(sites.values().map(time_of)));
        match sites.into_values().max_by_key(time_of) {
            Some(most) if time_of(&most) > rest_ns => {
                Some((time_of(&most), most.into_iter().max_by_key(|it| it.weight_ns)))
            }
            _ => (can_estimate && used.discarded_ns < rest_ns / 2)
                .then(|| (rest_ns - used.discarded_ns, None)),
        }
    }

    fn long_runs(&self) -> Vec<LongRun> {
        let runs = self.capture.runs.iter().filter(|run| {
            self.is_selected[run.thread as usize]
                && self.focus.keeps([run.stack])
                && !overlap(run.start_ns..run.start_ns + run.length_ns, &self.range).is_empty()
        });
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by_key(|run| Reverse(run.length_ns));
        let rows = runs.into_iter().take(MAX_SINGLES).map(|run| LongRun {
            thread: self.thread_id(run.thread),
            start_us: micros(run.start_ns),
            run_us: micros(run.length_ns),
            place: (run.stack != 0).then(|| self.place(run.stack, WaitKind::Runnable)),
        });
        rows.collect()
    }
}

/// The time that a wait stands for within `times`.
fn weight_in(waited: &Waited, times: &Range<u64>) -> u64 {
    let inside = overlap(waited.times(), times);
    let (inside_ns, wait) = (inside.end - inside.start, waited.wait);
    if wait.sampled_weight_ns == 0 {
        inside_ns
    } else {
        scaled(wait.sampled_weight_ns, inside_ns, wait.times().end - wait.start_ns)
    }
}
