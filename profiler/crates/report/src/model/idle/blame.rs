//! A thread for which a stalled one is waiting is not idle, whatever it waits in meanwhile.

use super::places::{PlaceId, Places};
use super::verdict::Verdict;
use super::visits::{Identity, length};
use crate::model::arithmetic::{add_to, overlap};
use crate::model::profile::Profile;
use crate::model::wait_kind::WaitKind;
use hotwait_capture::scaled;
use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How many threads a stall is followed through.
const MAX_LINKS: usize = 4;

/// The stalls that one thread ended.
#[derive(Default)]
struct Awaited {
    /// In order and apart, each with the length of those before it.
    times: Vec<(Range<u64>, u64)>,
    /// The weight of sums of waits, whose times are unknown.
    summed_ns: u64,
}

impl Awaited {
    fn merge_times(&mut self) {
        self.times.sort_unstable_by_key(|(times, _)| times.start);
        self.times.dedup_by(|(next, _), (last, _)| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        let mut total_ns = 0;
        for (times, before_ns) in &mut self.times {
            *before_ns = total_ns;
            total_ns += length(times);
        }
    }

    fn up_to(&self, ns: u64) -> u64 {
        let before = self.times.partition_point(|(times, _)| times.start < ns).checked_sub(1);
        before.map_or(0, |at| {
            let (times, before_ns) = &self.times[at];
            before_ns + length(&overlap(times.clone(), &(0..ns)))
        })
    }

    /// The part of a wait's weight for which a stalled thread was waiting for it.
    fn covered_ns(&self, wait: &Wait) -> u64 {
        let times = wait.times();
        let inside_ns = self.up_to(times.end).saturating_sub(self.up_to(times.start));
        scaled(wait.weight_ns(), inside_ns, length(&times).max(1))
    }
}

#[derive(Default)]
struct Share {
    covered_ns: u64,
    weight_ns: u64,
}

impl Share {
    fn add(&mut self, covered_ns: u64, weight_ns: u64) {
        add_to(&mut self.covered_ns, covered_ns);
        add_to(&mut self.weight_ns, weight_ns);
    }

    fn is_most(&self) -> bool {
        self.covered_ns > self.weight_ns / 2
    }
}

pub fn follow_stalls(profile: &Profile, places: &Places, verdicts: &mut [Verdict]) {
    for _ in 0..MAX_LINKS {
        if !follow_one_link(profile, places, verdicts) {
            break;
        }
    }
}

/// Returns whether it found more stalls.
fn follow_one_link(profile: &Profile, places: &Places, verdicts: &mut [Verdict]) -> bool {
    let awaited = awaited_threads(profile, places, verdicts);
    let is_open_to_blame = |wait: &Wait, it: Verdict| {
        let is_unsure =
            matches!(it, Verdict::NoEvidence | Verdict::Ambiguous(_) | Verdict::MaybeBlamed);
        (it.is_idle_by_behaviour() || is_unsure) && !wait.is_of_tasks()
    };
    let covered_ns = |wait: &Wait| {
        awaited.get(&profile.identity_of(wait.thread_id())).map_or(0, |it| it.covered_ns(wait))
    };
    let mut timed = FxHashMap::<PlaceId, Share>::default();
    let mut summed = FxHashMap::<(PlaceId, Identity), Share>::default();
    for ((wait, id), _) in
        places.waits(profile).zip(&*verdicts).filter(|((wait, _), it)| is_open_to_blame(wait, **it))
    {
        if wait.span_ns == 0 {
            timed.entry(id).or_default().add(covered_ns(wait), wait.weight_ns());
        } else if wait.borrowed_ns == 0 && places[id].kind == WaitKind::Sleep {
            let thread = profile.identity_of(wait.thread_id());
            let covered_ns = awaited.get(&thread).map_or(0, |it| it.summed_ns);
            let share = summed.entry((id, thread)).or_insert(Share { covered_ns, weight_ns: 0 });
            share.add(0, wait.weight_ns());
        }
    }
    let mut has_found = false;
    for ((wait, id), verdict) in
        places.waits(profile).zip(verdicts).filter(|((wait, _), it)| is_open_to_blame(wait, **it))
    {
        // A worker may come from its idle wait and take a lock ahead of those who wait for it, so
        // one overlap proves little but for a sleep.
        let is_blamed_sleep = || {
            places[id].kind == WaitKind::Sleep
                && wait.span_ns == 0
                && covered_ns(wait) > wait.weight_ns() / 2
        };
        if timed.get(&id).is_some_and(Share::is_most) || is_blamed_sleep() {
            (*verdict, has_found) = (Verdict::Blamed, true);
        } else if summed
            .get(&(id, profile.identity_of(wait.thread_id())))
            .is_some_and(Share::is_most)
        {
            *verdict = Verdict::MaybeBlamed;
        }
    }
    has_found
}

fn awaited_threads(
    profile: &Profile,
    places: &Places,
    verdicts: &[Verdict],
) -> FxHashMap<Identity, Awaited> {
    let mut threads = FxHashMap::<Identity, Awaited>::default();
    for ((wait, id), verdict) in places.waits(profile).zip(verdicts) {
        let Some(waker) = wait.waker.and_then(|waker| waker.thread_id()) else { continue };
        // No thread sleeps while it holds a GIL.
        let is_stall =
            !verdict.is_idle() && !verdict.is_unsure() && places[id].kind != WaitKind::Gil;
        if !is_stall || wait.is_runnable || wait.borrowed_ns != 0 || profile.thread(waker).is_group
        {
            continue;
        }
        let awaited = threads.entry(profile.identity_of(waker)).or_default();
        if wait.span_ns == 0 {
            awaited.times.push((wait.times(), 0));
        } else {
            add_to(&mut awaited.summed_ns, wait.weight_ns());
        }
    }
    threads.values_mut().for_each(Awaited::merge_times);
    threads
}
