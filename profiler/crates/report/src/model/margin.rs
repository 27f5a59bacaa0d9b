//! How far a sum of weights may be from the truth. There are three independent sources of error:
//!
//! - **Sampling.** A sample stands for others that were not recorded.
//! - **Cutting.** A sum of waits is spread evenly over its span, which its waits were not.
//! - **Borrowing.** A site's total is known, but its split among stacks is that of a few of its waits.
//!   What one stack gains another loses, so this error depends on the whole site.

use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;

/// A margin holds the truth 95 times in 100.
const MARGIN_DEVIATIONS: f64 = 1.96;
/// Among hundreds of rows or slices, some would pass a margin by chance.
const NOISE_DEVIATIONS: f64 = 3.0;
/// Each side of a split is given this many lenders that were not seen. Where all that were seen
/// agree, the margin is then about three of them: the rule of three.
const UNSEEN_LENDERS: f64 = 2.0;

/// The index of a recording among those that were merged, and its number for the site.
pub type SiteId = (usize, u32);

/// How one row's weight came about. The default is a weight that was measured.
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    /// The variance for each nanosecond of weight: about what one sample stands for.
    pub sample_weight_ns: u64,
    pub sum: Option<WaitSum>,
    /// With the variance of the site's split for each nanosecond of weight.
    pub borrowed: Option<(SiteId, u64)>,
}

#[derive(Clone, Copy)]
pub struct WaitSum {
    pub weight_ns: u64,
    pub span_ns: u64,
    /// Of one of its waits, inside the span.
    pub length_ns: u64,
}

impl Sampling {
    pub fn of_samples(sample_weight_ns: u64) -> Self {
        Self { sample_weight_ns, ..Self::default() }
    }

    pub fn of_wait(wait: &Wait, recording: usize) -> Self {
        let Wait { sampled_weight_ns, length_ns, span_ns, .. } = *wait;
        if span_ns == 0 {
            return Self::of_samples(sampled_weight_ns.saturating_sub(length_ns));
        }
        let (weight_ns, length_ns) = (wait.weight_ns(), length_ns.min(span_ns));
        Self {
            sample_weight_ns: wait.sample_weight_ns.unwrap_or(sampled_weight_ns),
            sum: Some(WaitSum { weight_ns, span_ns, length_ns }),
            borrowed: (wait.borrowed_ns > 0).then_some(((recording, wait.site), wait.borrowed_ns)),
        }
    }

    /// For a weight that counts towards something that is the same for every stack of its site.
    pub fn unsplit(self) -> Self {
        Self { borrowed: None, ..self }
    }

    pub fn is_estimate(self) -> bool {
        self.sample_weight_ns > 0 || self.borrowed.is_some()
    }
}

/// Some of one site's weight with borrowed stacks.
#[derive(Clone, Copy, Default)]
pub struct Borrowed {
    pub ns: f64,
    pub variance: f64,
}

/// The error of a sum. That of everything a profile shows gives each site's total.
#[derive(Clone, Default)]
pub struct SumError {
    variance: f64,
    /// The weight that `variance` is about.
    uncertain_ns: f64,
    borrowed: FxHashMap<SiteId, Borrowed>,
}

impl SumError {
    /// `ns` is the part of the row's weight that is in the sum.
    pub fn add(&mut self, sampling: Sampling, ns: u64) {
        let part = ns as f64;
        let mut uncertain_ns = if sampling.sample_weight_ns > 0 { part } else { 0.0 };
        self.variance += part * sampling.sample_weight_ns as f64;
        if let Some(sum) = sampling.sum.filter(|sum| ns < sum.weight_ns) {
            let rest = (sum.weight_ns - ns) as f64;
            self.variance += part * sum.length_ns as f64 * rest / sum.weight_ns as f64;
            uncertain_ns = part.max(rest);
        }
        self.uncertain_ns += uncertain_ns;
        if let Some((site, borrowed_ns)) = sampling.borrowed {
            self.add_borrowed(site, Borrowed { ns: part, variance: part * borrowed_ns as f64 });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.variance += other.variance;
        self.uncertain_ns += other.uncertain_ns;
        other.borrowed.iter().for_each(|(site, more)| self.add_borrowed(*site, *more));
    }

    fn add_borrowed(&mut self, site: SiteId, more: Borrowed) {
        let sum = self.borrowed.entry(site).or_default();
        (sum.ns, sum.variance) = (sum.ns + more.ns, sum.variance + more.variance);
    }

    pub fn borrowed(&self, site: SiteId) -> Borrowed {
        self.borrowed.get(&site).copied().unwrap_or_default()
    }

    /// For each site that it has weight of: that part, and the site's total.
    fn splits<'a>(&'a self, totals: &'a Self) -> impl Iterator<Item = [Borrowed; 2]> {
        let splits = self.borrowed.iter().map(|(site, part)| [*part, totals.borrowed(*site)]);
        splits.filter(|[_, total]| total.ns > 0.0)
    }

    pub fn variance(&self, totals: &Self) -> f64 {
        let of_split = |[inside, total]: [Borrowed; 2]| {
            let share = (inside.ns / total.ns).min(1.0);
            let unseen = UNSEEN_LENDERS * (total.variance / total.ns).powi(2);
            let outside = (total.variance - inside.variance).max(0.0);
            (1.0 - share).powi(2) * (inside.variance + unseen) + share.powi(2) * (outside + unseen)
        };
        self.variance + self.splits(totals).map(of_split).sum::<f64>()
    }

    /// The variance of one time slice of `whole`, against the others. An error in a site's split
    /// that all slices share makes none of them stand out.
    pub fn variance_within(&self, whole: &Self, totals: &Self) -> f64 {
        let of_site = |(site, part): (&SiteId, &Borrowed)| {
            let share = whole.borrowed(*site).ns / totals.borrowed(*site).ns.max(1.0);
            (1.0 - share).max(0.0) * part.variance
        };
        self.variance + self.borrowed.iter().map(of_site).sum::<f64>()
    }

    /// At 95%, and never more than the weight that is in doubt.
    pub fn margin_ns(&self, totals: &Self) -> u64 {
        self.capped_margin_ns(self.variance(totals), totals)
    }

    /// That of [`SumError::variance_within`].
    pub fn margin_within_ns(&self, whole: &Self, totals: &Self) -> u64 {
        self.capped_margin_ns(self.variance_within(whole, totals), totals)
    }

    fn capped_margin_ns(&self, variance: f64, totals: &Self) -> u64 {
        let movable =
            self.splits(totals).map(|[inside, total]| inside.ns.max(total.ns - inside.ns));
        let most_ns = self.uncertain_ns + movable.sum::<f64>();
        (MARGIN_DEVIATIONS * variance.sqrt()).min(most_ns) as u64
    }
}

/// The largest difference with this variance that is not announced.
pub fn noise(variance: f64) -> f64 {
    NOISE_DEVIATIONS * variance.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;
    use proptest::prelude::*;

    const MS: u64 = 1_000_000;
    const TRIALS: u64 = 300;

    /// A trial gives its estimate, the truth, and its margin.
    fn percent_covered(seed: u64, trial: impl Fn(&mut Rng) -> [u64; 3]) -> u64 {
        let mut random = Rng::with_seed(seed);
        let trials = (0..TRIALS).map(|_| trial(&mut random));
        let covered = trials.filter(|[found, truth, margin]| found.abs_diff(*truth) <= *margin);
        100 * covered.count() as u64 / TRIALS
    }

    fn sum_row(weight_ns: u64, length_ns: u64, borrowed_ns: u64) -> Sampling {
        let (sampled_weight_ns, sample_weight_ns) = (weight_ns, Some(0));
        let wait = Wait { span_ns: 1000 * MS, length_ns, borrowed_ns, ..Wait::default() };
        Sampling::of_wait(&Wait { sampled_weight_ns, sample_weight_ns, ..wait }, 0)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(8))]

        #[test]
        fn margins_cover_sampled_waits(seed: u64, longest_ns in MS / 5..MS, waits in 500..1500) {
            let covered = percent_covered(seed, |random| {
                let (mut error, mut found, mut truth) = (SumError::default(), 0, 0);
                for _ in 0..waits {
                    let length_ns = random.u64(1..longest_ns);
                    truth += length_ns;
                    if random.u64(..MS) < length_ns {
                        let wait = Wait { length_ns, sampled_weight_ns: MS, ..Wait::default() };
                        error.add(Sampling::of_wait(&wait, 0), MS);
                        found += MS;
                    }
                }
                [found, truth, error.margin_ns(&error)]
            });
            prop_assert!((90..=98).contains(&covered), "{covered}%");
        }

        #[test]
        fn margins_cover_a_sites_split(seed: u64, share in 0.1..0.99, lenders in 30..100) {
            let covered = percent_covered(seed, |random| {
                let (mut group, mut totals) = (SumError::default(), SumError::default());
                let (mut found, mut whole) = (0, 0);
                for _ in 0..lenders {
                    let (is_inside, mut lent_ns) = (random.f64() < share, 0);
                    for _ in 0..random.u8(1..4) {
                        let ns = random.u64(MS..100 * MS);
                        let row = sum_row(ns, MS / 10, 2 * lent_ns + ns);
                        lent_ns += ns;
                        totals.add(row, ns);
                        if is_inside {
                            group.add(row, ns);
                        }
                    }
                    whole += lent_ns;
                    found += if is_inside { lent_ns } else { 0 };
                }
                [found, (share * whole as f64) as u64, group.margin_ns(&totals)]
            });
            prop_assert!(covered >= 90 && (covered < 100 || share > 0.8), "{covered}%");
        }

        #[test]
        fn margins_cover_a_sum_that_is_cut(seed: u64, part in 0.1..0.9, waits in 200..600u64) {
            let covered = percent_covered(seed, |random| {
                let truth = MS * (0..waits).filter(|_| random.f64() < part).count() as u64;
                let (mut error, found) = (SumError::default(), (part * (waits * MS) as f64) as u64);
                error.add(sum_row(waits * MS, MS, 0), found);
                [found, truth, error.margin_ns(&error)]
            });
            prop_assert!((90..=98).contains(&covered), "{covered}%");
        }
    }

    #[test]
    fn what_is_exact_has_no_margin() {
        let mut error = SumError::default();
        error.add(Sampling::of_wait(&Wait { length_ns: 9 * MS, ..Wait::default() }, 0), 4 * MS);
        error.add(sum_row(50 * MS, MS, 0), 50 * MS);
        error.add(sum_row(50 * MS, MS, 50 * MS).unsplit(), 50 * MS);
        assert_eq!(error.margin_ns(&error), 0);
    }

    #[test]
    fn lenders_that_all_agree_leave_three_in_doubt_but_no_more_than_they_lent() {
        let margin_ms = |lenders| {
            let mut error = SumError::default();
            (0..lenders).for_each(|_| error.add(sum_row(10 * MS, MS, 10 * MS), 10 * MS));
            error.margin_ns(&error) / MS
        };
        assert_eq!([1, 100].map(margin_ms), [10, 27]);
    }
}
