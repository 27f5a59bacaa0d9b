//! The figures of a group of waits, some of which stand for many.

use crate::model::{ClassifiedWait, add_to, micros, percentiles};
use crate::render::duration_us;
use hotwait_capture::sum;
use hotwait_text::thousands;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::hash::Hash;

#[derive(Serialize)]
pub struct WaitStats {
    pub wait_us: u64,
    pub count: u64,
    pub p99_us: u64,
    pub max_us: u64,
    /// Some of the waits were sampled, so that all but a long maximum are estimates.
    pub is_estimate: bool,
}

impl WaitStats {
    pub fn of(waits: &[ClassifiedWait]) -> Self {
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

pub fn grouped<'a, K: Eq + Hash>(
    waits: impl IntoIterator<Item = ClassifiedWait<'a>>,
    mut key: impl FnMut(&ClassifiedWait<'a>) -> K,
) -> FxHashMap<K, Vec<ClassifiedWait<'a>>> {
    let mut groups = FxHashMap::<K, Vec<ClassifiedWait>>::default();
    waits
        .into_iter()
        .for_each(|classified| groups.entry(key(&classified)).or_default().push(classified));
    groups
}

/// The waits' time by what `describe` says of each, heaviest first. It is asked once for each
/// `cheap_key`, on which alone its answer must depend.
pub fn heaviest<'a, C: Eq + Hash, K: Eq + Hash + Ord>(
    waits: &[ClassifiedWait<'a>],
    cheap_key: impl Fn(&ClassifiedWait<'a>) -> C,
    describe: impl Fn(&ClassifiedWait<'a>) -> K,
) -> Vec<(K, u64)> {
    let mut coarse = FxHashMap::<C, (&ClassifiedWait, u64)>::default();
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

/// The headings of [`figure_cells`], after that of the time.
pub const FIGURE_COLUMNS: [&str; 4] = [">COUNT??", ">P99??", ">MAX?", "KIND"];

pub fn figure_cells(figures: &WaitStats, rest: &[&str]) -> Vec<String> {
    let count =
        format!("{}{}", if figures.is_estimate { "~" } else { "" }, thousands(figures.count));
    let cells = [
        duration_us(figures.wait_us),
        count,
        duration_us(figures.p99_us),
        duration_us(figures.max_us),
    ];
    cells.into_iter().chain(rest.iter().map(|cell| (*cell).to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::WaitKind;
    use crate::model::WaitSite;
    use hotwait_capture::schema::Wait;

    #[test]
    fn a_sampled_wait_counts_for_all_that_it_stands_for() {
        let site = std::rc::Rc::new(WaitSite {
            kind: WaitKind::Mutex,
            is_idle: false,
            reason: String::new(),
            call_site: String::new(),
            peer: None,
            is_lock_by_rule: false,
        });
        let short = Wait { length_ns: 5_000, sampled_weight_ns: 1_000_000, ..Wait::default() };
        let long = Wait { length_ns: 80_000_000, ..Wait::default() };
        let waits = [(&short, 1_000_000), (&long, 80_000_000)]
            .map(|(wait, weight_ns)| ClassifiedWait { wait, site: site.clone(), weight_ns });
        let WaitStats { wait_us, count, p99_us, max_us, is_estimate } = WaitStats::of(&waits);
        assert_eq!((wait_us, count, p99_us, max_us, is_estimate), (81_000, 201, 5, 80_000, true));
    }
}
