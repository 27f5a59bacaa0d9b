//! How the stalls at each call site have changed.
//!
//! A client that sends its next request as soon as it has an answer is stalled all the time, however
//! fast the answers come. So the length of each wait is compared, as well as their sum.

use super::pair::Pair;
use crate::model::{ClassifiedWait, Name, NameKind, Profile, StackView, WaitKind, process_name};
use crate::views::wait_stats::{falls_anywhere, grouped};
use hotwait_capture::{merged_name, sum};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

/// A site's waits are alike in length, so the one that a sum gives is off by about this part.
const LENGTH_SPREAD_IN_SITE: f64 = 1.0 / 3.0;

pub struct CallSiteChange {
    pub comm: String,
    pub kind: WaitKind,
    /// `None` for waits for a CPU or a GIL, which are the process's wherever they fall.
    pub place: Option<String>,
    pub is_idle: bool,
    pub total: Pair,
    pub counts: [u64; 2],
    /// The mean length of a wait.
    pub mean: Pair,
}

/// The process's name, unless only one side has it: a fixed program is often built under another.
/// Then the kind and the call site.
type Key = (Option<String>, WaitKind, Option<String>);

/// One side's stalls, and its idle waits.
type ByVerdict<'a> = [Vec<ClassifiedWait<'a>>; 2];

impl CallSiteChange {
    /// The change of the sum or, if that is more, what the change of the mean makes of as many waits
    /// as both sides had.
    fn rank(&self) -> (bool, u64, u64) {
        let waits = self.counts[0].min(self.counts[1]);
        let for_equal_work = self.mean.certain_change_ns().saturating_mul(waits);
        (!self.is_idle, self.total.certain_change_ns().max(for_equal_work), self.total.ns[1])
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
            if sides.iter().all(Vec::is_empty) || is_idle && !profiles[0].shows_idle() {
                continue;
            }
            let mut change = CallSiteChange {
                comm: merged_name(comms.iter().map(String::as_str)),
                kind,
                place: place.clone(),
                is_idle,
                total: Pair::default(),
                counts: [0; 2],
                mean: Pair::default(),
            };
            add_side(&mut change, 0, profiles[0], &sides[0], scale);
            add_side(&mut change, 1, profiles[1], &sides[1], 1.0);
            changes.push(change);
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
    let count = waits.iter().map(ClassifiedWait::count).sum::<f64>().max(1.0);
    let of_count = |it: &ClassifiedWait| match (it.wait.sampled_weight_ns, it.wait.span_ns) {
        (0, _) => 0.0,
        (_, 1..) if it.wait.site != 0 => (LENGTH_SPREAD_IN_SITE * it.count()).powi(2),
        _ => it.count() * (it.count() - 1.0).max(0.0),
    };
    let mean_ns = ns as f64 / count;
    // More samples add to the time and to the count alike, so only the count's own error matters.
    let relative = waits.iter().map(of_count).sum::<f64>() / count.powi(2);
    change.mean.add(side, mean_ns as u64, relative * mean_ns.powi(2), 1.0);
    change.counts[side] = count.round() as u64;
}
