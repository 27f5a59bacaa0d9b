//! Which peer each wait is listed under. Reports group by it, so a crowd of peers, such as a
//! server's clients with their ephemeral ports, must not cut one stall into many small ones.

use super::places::Places;
use super::verdict::Verdict;
use crate::model::arithmetic::add_to;
use crate::model::profile::Profile;
use hotwait_capture::schema::Wait;
use hotwait_capture::sum;
use rustc_hash::FxHashMap;

/// A peer that this side connected to has a row of its own from this part of its call site's time.
const PART_FOR_A_ROW: u64 = 20;

/// The waits that differ only in their peers.
#[derive(Default)]
struct Group<'a> {
    /// By the peer, and whether this side connected to it.
    weights: FxHashMap<(Option<&'a str>, bool), u64>,
    least_for_a_row_ns: u64,
    /// Of those that have no row of their own: the one that has most of their time.
    usual: Option<&'a str>,
}

impl<'a> Group<'a> {
    fn has_row(&self, peer: (Option<&'a str>, bool)) -> bool {
        peer.1 && self.weights.get(&peer).is_some_and(|ns| *ns >= self.least_for_a_row_ns)
    }

    fn settle(&mut self) {
        self.least_for_a_row_ns = sum(self.weights.values().copied()) / PART_FOR_A_ROW;
        let rest = || self.weights.iter().filter(|(peer, _)| !self.has_row(**peer));
        let rest_ns = sum(rest().map(|(_, ns)| *ns));
        self.usual = rest().find(|(_, ns)| **ns > rest_ns - rest_ns / 4).and_then(|(it, _)| it.0);
    }
}

/// By wait.
pub fn to_show<'a>(
    profile: &'a Profile,
    places: &Places,
    verdicts: &[Verdict],
) -> Vec<Option<&'a str>> {
    let peer_of = |wait: &Wait, verdict: Verdict| {
        let is_tasks_request = wait.is_of_tasks() && wait.site != 0;
        (
            profile.peer_of(wait),
            is_tasks_request || matches!(verdict, Verdict::Asking | Verdict::Connected),
        )
    };
    let mut numbers = FxHashMap::default();
    let rows: Vec<usize> = (places.all().iter())
        .map(|it| {
            let next = numbers.len();
            *numbers.entry((&it.process, it.kind, &it.call_site)).or_insert(next)
        })
        .collect();
    let waits = || {
        let waits = places.waits(profile).zip(verdicts);
        waits.map(|((wait, id), it)| (wait, (rows[id.index()], it.is_idle()), peer_of(wait, *it)))
    };
    let mut groups = FxHashMap::<_, Group>::default();
    for (wait, key, peer) in waits() {
        add_to(groups.entry(key).or_default().weights.entry(peer).or_default(), wait.weight_ns());
    }
    groups.values_mut().for_each(Group::settle);
    let shown = |(_, key, peer): (_, _, (Option<&'a str>, bool))| {
        let group = groups.get(&key)?;
        if group.has_row(peer) { peer.0 } else { group.usual }
    };
    waits().map(shown).collect()
}
