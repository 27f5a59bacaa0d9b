//! The figures of a group of waits, some of which stand for many.

use super::waits::Waited;
use super::{add_to, micros};
use hotwait_capture::sum;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::hash::Hash;

#[derive(Serialize)]
pub struct Figures {
    pub wait_us: u64,
    pub count: u64,
    pub p99_us: u64,
    pub max_us: u64,
    /// Some of the waits were sampled, so that all but a long maximum are estimates.
    pub is_estimate: bool,
}

impl Figures {
    pub fn of(waits: &[Waited]) -> Self {
        let mut lengths: Vec<(u64, f64)> =
            waits.iter().map(|it| (it.wait.length_ns, it.count())).collect();
        let [_, p99_ns] = percentiles(&mut lengths);
        let count: f64 = lengths.iter().map(|(_, count)| count).sum();
        Self {
            wait_us: micros(sum(waits.iter().map(|it| it.weight_ns))),
            count: count.round().max(1.0) as u64,
            p99_us: micros(p99_ns.unwrap_or(0)),
            max_us: micros(lengths.last().map_or(0, |(length_ns, _)| *length_ns)),
            is_estimate: waits.iter().any(|it| it.wait.sampled_weight_ns != 0),
        }
    }
}

/// The median and the 99th percentile of some lengths, each with how many it stands for.
pub fn percentiles(lengths: &mut [(u64, f64)]) -> [Option<u64>; 2] {
    lengths.sort_by_key(|(length, _)| *length);
    let count: f64 = lengths.iter().map(|(_, count)| count).sum();
    [50.0, 99.0].map(|percent| {
        let mut passed = 0.0;
        let found = lengths.iter().find(|(_, stands_for)| {
            passed += stands_for;
            passed * 100.0 >= count * percent
        });
        found.map(|(length, _)| *length)
    })
}

/// A stack, root first, and its part of some waiting time.
#[derive(Serialize)]
pub struct Share {
    pub place: String,
    pub stack: Vec<String>,
    pub wait_us: u64,
}

pub fn grouped<'a, K: Eq + Hash>(
    waits: impl IntoIterator<Item = Waited<'a>>,
    mut key: impl FnMut(&Waited<'a>) -> K,
) -> FxHashMap<K, Vec<Waited<'a>>> {
    let mut groups = FxHashMap::<K, Vec<Waited>>::default();
    waits.into_iter().for_each(|waited| groups.entry(key(&waited)).or_default().push(waited));
    groups
}

/// The waits' time by what `describe` says of each, heaviest first. It is asked once for each
/// `cheap_key`, on which alone its answer must depend.
pub fn heaviest<'a, C: Eq + Hash, K: Eq + Hash + Ord>(
    waits: &[Waited<'a>],
    cheap_key: impl Fn(&Waited<'a>) -> C,
    describe: impl Fn(&Waited<'a>) -> K,
) -> Vec<(K, u64)> {
    let mut coarse = FxHashMap::<C, (&Waited, u64)>::default();
    waits
        .iter()
        .for_each(|it| add_to(&mut coarse.entry(cheap_key(it)).or_insert((it, 0)).1, it.weight_ns));
    let mut totals = FxHashMap::<K, u64>::default();
    coarse
        .into_values()
        .for_each(|(first, ns)| add_to(totals.entry(describe(first)).or_default(), ns));
    let mut totals: Vec<(K, u64)> = totals.into_iter().collect();
    totals.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    totals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::WaitKind;
    use crate::model::waits::Site;
    use hotwait_capture::schema::Wait;

    #[test]
    fn a_sampled_wait_counts_for_all_that_it_stands_for() {
        let site =
            std::rc::Rc::new(Site { kind: WaitKind::Mutex, is_idle: false, place: String::new() });
        let short = Wait { length_ns: 5_000, sampled_weight_ns: 1_000_000, ..Wait::default() };
        let long = Wait { length_ns: 80_000_000, ..Wait::default() };
        let waits = [(&short, 1_000_000), (&long, 80_000_000)].map(|(wait, weight_ns)| Waited {
            wait,
            site: site.clone(),
            weight_ns,
        });
        let Figures { wait_us, count, p99_us, max_us, is_estimate } = Figures::of(&waits);
        assert_eq!((wait_us, count, p99_us, max_us, is_estimate), (81_000, 201, 5, 80_000, true));
    }
}
