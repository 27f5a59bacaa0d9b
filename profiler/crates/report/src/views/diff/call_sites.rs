//! How the stalls at each call site have changed.
//!
//! A client that sends its next request as soon as it has an answer is stalled all the time, however
//! fast the answers come. So the length of each wait is compared, as well as their sum.

use super::pair::Pair;
use crate::model::{ClassifiedWait, Name, NameKind, Profile, StackView, WaitKind, process_name};
use crate::views::wait_stats::{falls_anywhere, grouped};
use hotwait_capture::{merged_name, scaled, sum};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

/// A sleep that was taken for idle on both sides is listed if its length has changed this many times
/// over. Unlike a wait for work, it doesn't follow the load, so the program has changed.
const SLEEP_FACTOR: u64 = 2;

pub struct CallSiteChange {
    pub comm: String,
    pub kind: WaitKind,
    /// `None` for waits for a CPU or a GIL, which are the process's wherever they fall.
    pub place: Option<String>,
    pub is_idle: bool,
    pub total: Pair,
    /// Its counts and lengths are then lower bounds.
    pub is_of_tasks: bool,
    pub counts: [u64; 2],
    /// The geometric mean of the waits' lengths, weighted by time. Unlike the plain mean, it is
    /// hardly moved by many spurious wake-ups.
    pub typical: Pair,
}

/// The process's name, unless only one side has it: a fixed program is often built under another.
/// Then the kind and the call site.
type Key = (Option<String>, WaitKind, Option<String>);

/// One side's stalls, and its idle waits.
type ByVerdict<'a> = [Vec<ClassifiedWait<'a>>; 2];

impl CallSiteChange {
    fn is_ranked(&self) -> bool {
        let [before, after] = self.typical.ns;
        let shorter = before.min(after);
        let has_changed = shorter > 0 && before.max(after) / shorter >= SLEEP_FACTOR;
        !self.is_idle || self.kind == WaitKind::Sleep && has_changed && !self.typical.is_noise()
    }

    /// The change of the sum or, if that is more, what the change of the length makes of as many
    /// waits as both sides had.
    fn rank(&self) -> (bool, u64, u64) {
        let for_equal_work = |side: usize| match self.typical.ns {
            [0, _] | [_, 0] => 0,
            typical => scaled(self.total.ns[side], self.typical.certain_change_ns(), typical[side]),
        };
        let ns = self.total.certain_change_ns().max(for_equal_work(0).min(for_equal_work(1)));
        // A sleep that keeps a pace gains just what a stall loses, and is to come after it.
        (self.is_ranked(), if self.is_idle { ns / 2 } else { ns }, self.total.ns[1])
    }
}

/// The greatest change first. The weights before are multiplied by `scale`.
pub fn call_site_changes(
    profiles: [&Profile; 2],
    view: StackView,
    scale: f64,
) -> Vec<CallSiteChange> {
    if !view.has_waits() || profiles.iter().any(|it| it.is_folded_only()) {
        return Vec::new();
    }
    let names =
        profiles.map(|it| FxHashSet::from_iter(it.capture.threads.iter().map(process_name)));
    let mut groups = FxHashMap::<Key, (BTreeSet<String>, [ByVerdict; 2])>::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        let mut waits = Vec::new();
        profile.for_each_event(view, |event| waits.extend(event.classified));
        for waits in grouped(waits, |it| (it.wait.thread_id(), Rc::as_ptr(&it.site))).into_values()
        {
            let ClassifiedWait { wait, site, .. } = &waits[0];
            let comm = process_name(profile.thread(wait.thread_id()));
            // A fix moves a script's lines.
            let name = Name { text: site.call_site.clone(), kind: NameKind::Interpreted };
            let place = (!falls_anywhere(site.kind)).then(|| name.of_function());
            let shared = names[1 - side].contains(&comm).then(|| comm.clone());
            let (comms, sides) = groups.entry((shared, site.kind, place)).or_default();
            comms.insert(comm);
            sides[side][usize::from(site.is_idle)].extend(waits);
        }
    }
    let mut changes = Vec::new();
    for ((_, kind, place), (comms, [[stalled, idle], [stalled_after, idle_after]])) in groups {
        // A wait that has become short or rare may get another verdict, and is still the same wait.
        let rows = match [&stalled, &idle, &stalled_after, &idle_after].map(Vec::is_empty) {
            [false, true, true, false] => vec![(false, [stalled, idle_after])],
            [true, false, false, true] => vec![(false, [idle, stalled_after])],
            _ => vec![(false, [stalled, stalled_after]), (true, [idle, idle_after])],
        };
        for (is_idle, sides) in rows {
            if sides.iter().all(Vec::is_empty) {
                continue;
            }
            let mut change = CallSiteChange {
                comm: merged_name(comms.iter().map(String::as_str)),
                kind,
                place: place.clone(),
                is_idle,
                total: Pair::default(),
                is_of_tasks: sides.iter().flatten().any(|it| it.wait.is_of_tasks()),
                counts: [0; 2],
                typical: Pair::default(),
            };
            add_side(&mut change, 0, profiles[0], &sides[0], scale);
            add_side(&mut change, 1, profiles[1], &sides[1], 1.0);
            changes.extend((change.is_ranked() || profiles[0].shows_idle()).then_some(change));
        }
    }
    changes
        .sort_by_cached_key(|it| (Reverse(it.rank()), it.place.clone(), it.comm.clone(), it.kind));
    changes
}

fn add_side(
    change: &mut CallSiteChange,
    side: usize,
    profile: &Profile,
    waits: &[ClassifiedWait],
    scale: f64,
) {
    let ns = sum(waits.iter().map(|it| it.weight_ns));
    if ns == 0 {
        return;
    }
    let variance = profile.error_of_stalled(waits).variance(profile.site_totals());
    change.total.add(side, ns, variance, scale);
    change.counts[side] = waits.iter().map(ClassifiedWait::count).sum::<f64>().round() as u64;

    // A task's wait that was seen just once has no length.
    let waits =
        Vec::from_iter(waits.iter().filter(|it| it.wait.length_ns > 0 || !it.wait.is_of_tasks()));
    let ns = sum(waits.iter().map(|it| it.weight_ns));
    if ns == 0 {
        return;
    }
    let share = |it: &ClassifiedWait| it.weight_ns as f64 / ns as f64;
    let log_length = |it: &ClassifiedWait| (it.wait.length_ns.max(1) as f64).ln();
    let mean_log: f64 = waits.iter().map(|it| share(it) * log_length(it)).sum();
    let estimates = waits.iter().filter(|it| it.wait.sampled_weight_ns != 0);
    let log_variance: f64 =
        estimates.map(|it| (share(it) * (log_length(it) - mean_log)).powi(2)).sum();
    let typical_ns = mean_log.exp();
    change.typical.add(side, typical_ns.round() as u64, log_variance * typical_ns.powi(2), 1.0);
}
