//! The figures of a group of waits, some of which stand for many.

use crate::model::{ClassifiedWait, Profile, SumError, WaitKind, add_to, micros, percentiles};
use crate::render::{duration_us, with_margin};
use hotwait_capture::{scaled, sum};
use hotwait_text::thousands;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::hash::Hash;

pub const NOTE_ON_TASKS: &str = "≥ marks the waits of goroutines and asyncio tasks. Those are sampled, so their \
    short waits add to the time, but are not all counted.";

#[derive(Serialize)]
pub struct WaitStats {
    pub wait_us: u64,
    /// How far that may be off, at 95%.
    pub margin_us: u64,
    pub count: u64,
    pub p99_us: u64,
    pub max_us: u64,
    /// Some of the waits were sampled, so that all but a long maximum are estimates.
    pub is_estimate: bool,
    /// They are tasks'. The count and the lengths are then of the waits that were seen, as far as they were.
    pub is_of_tasks: bool,
}

impl WaitStats {
    pub fn of(profile: &Profile, waits: &[ClassifiedWait]) -> Self {
        Self::with_error(profile, waits, &profile.error_of(waits))
    }

    pub fn with_error(profile: &Profile, waits: &[ClassifiedWait], error: &SumError) -> Self {
        let mut lengths: Vec<(u64, f64)> =
            waits.iter().map(|it| (it.wait.length_ns, it.count())).collect();
        let [_, p99_ns] = percentiles(&mut lengths);
        let count: f64 = lengths.iter().map(|(_, count)| count).sum();
        Self {
            wait_us: micros(sum(waits.iter().map(|it| it.weight_ns))),
            margin_us: micros(error.margin_ns(profile.site_totals())),
            count: count.round().max(1.0) as u64,
            p99_us: micros(p99_ns.unwrap_or(0)),
            max_us: micros(waits.iter().map(|it| it.wait.max_length_ns()).max().unwrap_or(0)),
            is_estimate: waits.iter().any(|it| it.wait.sampled_weight_ns != 0),
            is_of_tasks: waits.iter().any(|it| it.wait.is_of_tasks()),
        }
    }

    pub fn is_inside_margin(&self) -> bool {
        self.margin_us >= self.wait_us.max(1)
    }
}

/// Such a wait interrupts whatever the thread was doing, so its call site says little.
pub fn falls_anywhere(kind: WaitKind) -> bool {
    kind.wants_cpu() || kind == WaitKind::Gil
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
    let WaitStats { wait_us, margin_us, count, p99_us, max_us, .. } = *figures;
    let [count, p99, max] = match (figures.is_of_tasks, figures.is_estimate) {
        // Long waits are seen more often than short ones, so their percentiles are not those of all.
        (true, _) => {
            let max = (max_us > 0).then(|| format!("≥{}", duration_us(max_us)));
            [format!("≥{}", thousands(count)), String::new(), max.unwrap_or_default()]
        }
        (_, true) => [format!("~{}", thousands(count)), duration_us(p99_us), duration_us(max_us)],
        _ => [thousands(count), duration_us(p99_us), duration_us(max_us)],
    };
    let cells = [with_margin(wait_us, margin_us), count, p99, max];
    cells.into_iter().chain(rest.iter().map(|cell| (*cell).to_owned())).collect()
}

/// "(93%)", or nothing for about the whole.
pub fn share(part: u64, whole: u64) -> String {
    match scaled(200, part, whole).div_ceil(2) {
        100.. => String::new(),
        percent => format!("({percent}%)"),
    }
}
