//! The figures of `stalls`, which are also its JSON.

use super::longest::{self, LongWait};
use crate::model::{
    ClassifiedWait, Ending, Moment, Profile, WaitKind, micros, overlap, process_name,
};
use crate::views::blocked_loops::{self, BlockedLoop};
use crate::views::cause::{Cause, unrecorded_advice};
use crate::views::deadlocks::{self, Deadlock};
use crate::views::heading::{missing_causes, missing_peers, notes_on_tasks};
use crate::views::pauses::{self, Pauses};
use crate::views::thread_info::ThreadInfo;
use crate::views::wait_stats::{WaitStats, falls_anywhere, grouped, heaviest};
use hotwait_capture::StackId;
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::cmp::Reverse;
use std::rc::Rc;

const MAX_LONGEST: usize = 10;
const MAX_UNRECORDED: usize = 3;
const OTHER_PLACES: &str = "[other places]";

#[derive(Serialize)]
pub struct Stalls {
    pub stalls: Vec<StallGroup>,
    pub idle: Vec<StallGroup>,
    pub longest: Vec<LongWait>,
    pub runs: Vec<LongRun>,
    pub blocked_loops: Vec<BlockedLoop>,
    pub gc_pauses: Vec<Pauses>,
    pub deadlocks: Vec<Deadlock>,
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
    /// The place at the end of most of its chains.
    pub caused_by: Option<String>,
    pub cause: Option<Cause>,
}

#[derive(Serialize)]
pub struct LongRun {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub start_us: Moment,
    pub run_us: u64,
    /// Of its last clock sample.
    pub place: Option<String>,
}

impl Stalls {
    pub fn of(profile: &Profile) -> Self {
        let (idle, stalled): (Vec<_>, Vec<_>) =
            profile.waits_with_tasks().partition(|it| it.site.is_idle);
        let asked_for_idle = idle.iter().filter(|_| profile.shows_idle());
        let longest =
            longest::find(profile, stalled.iter().chain(asked_for_idle).collect(), MAX_LONGEST);
        let deadlocks = deadlocks::find(profile, &[&stalled[..], &idle].concat());
        let stalls = groups(profile, stalled);
        let mut notes =
            Vec::from_iter(missing_peers(profile).into_iter().chain(missing_causes(profile)));
        let idle = groups(profile, idle);
        notes.extend(notes_on_tasks(
            profile,
            stalls.iter().chain(&idle).any(|it| it.figures.is_of_tasks),
        ));
        let unrecorded = stalls.iter().filter_map(|it| match it.cause.as_ref()?.ending? {
            Ending::Unrecorded(thread) => Some(unrecorded_advice(profile, thread)),
            _ => None,
        });
        let mut seen = FxHashSet::default();
        notes.extend(unrecorded.filter(|it| seen.insert(it.clone())).take(MAX_UNRECORDED));
        Stalls {
            stalls,
            idle,
            longest,
            runs: long_runs(profile),
            blocked_loops: blocked_loops::find(profile),
            gc_pauses: pauses::find(profile),
            deadlocks,
            notes,
        }
    }
}

pub(super) fn woken_by(
    profile: &Profile,
    ClassifiedWait { wait, .. }: &ClassifiedWait,
) -> Option<String> {
    (!wait.is_runnable).then(|| profile.waker_call_site(wait))
}

pub(super) fn ended_by(
    profile: &Profile,
    ClassifiedWait { wait, .. }: &ClassifiedWait,
) -> Option<String> {
    (!wait.is_runnable || wait.is_of_tasks()).then(|| profile.ended_by(wait))
}

fn groups(profile: &Profile, waits: Vec<ClassifiedWait>) -> Vec<StallGroup> {
    let key = |ClassifiedWait { wait, site, .. }: &ClassifiedWait| {
        let comm = process_name(profile.thread(wait.thread_id()));
        (comm, site.kind, site.call_site.clone(), site.peer.clone(), wait.is_of_tasks())
    };
    let group = |((comm, kind, place, peer, _), waits): ((_, WaitKind, _, _, _), Vec<_>)| {
        let waker = |it: &ClassifiedWait| (it.wait.waker, it.wait.is_open);
        let mut reasons = heaviest(&waits, |it| Rc::as_ptr(&it.site), |it| it.site.reason.clone());
        let cause = (!kind.wants_cpu())
            .then(|| Cause::of(profile, &waits, &profile.weigh_chains(&waits)))
            .flatten();
        StallGroup {
            caused_by: cause.as_ref().map(|it| it.place.clone()),
            cause,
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
        let (comm, kind, _, peer, is_of_tasks) = key(it);
        (comm, kind, OTHER_PLACES.to_owned(), peer, is_of_tasks)
    });
    let mut groups: Vec<StallGroup> = places.into_iter().chain(others).map(group).collect();
    groups.sort_by_cached_key(|group| (Reverse(group.figures.wait_us), group.place.clone()));
    groups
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
        thread: ThreadInfo::of(profile, run.thread_id()),
        start_us: profile.moment(run.start_ns),
        run_us: micros(run.length_ns),
        place: (run.stack_id() != StackId::EMPTY)
            .then(|| profile.call_site(run.stack_id(), WaitKind::Runnable)),
    });
    rows.collect()
}
