//! What the HTML report needs for the margin of any sum of its rows, which `web/margin.js` works out.

use crate::model::{Profile, Sampling, SiteId};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Waits share a row only if their weights came about in the same way.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    is_sampled: bool,
    is_sum: bool,
    site: Option<SiteId>,
}

impl Origin {
    pub fn of(Sampling { sample_weight_ns, sum, borrowed }: Sampling) -> Self {
        let site = borrowed.map(|(site, _)| site);
        Self { is_sampled: sample_weight_ns > 0, is_sum: sum.is_some(), site }
    }
}

/// A row's weight, and the figures of its waits' [`Sampling`], each multiplied by its weight.
#[derive(Clone, Copy, Default)]
pub struct WeightedSampling {
    ns: f64,
    products: [f64; 4],
}

impl WeightedSampling {
    pub fn add(&mut self, Sampling { sample_weight_ns, sum, borrowed }: Sampling, ns: u64) {
        let (length_ns, span_ns) = sum.map_or((0, 0), |it| (it.length_ns, it.span_ns));
        let figures = [sample_weight_ns, length_ns, span_ns, borrowed.map_or(0, |(_, ns)| ns)];
        self.merge(Self { ns: ns as f64, products: figures.map(|it| it as f64 * ns as f64) });
    }

    pub fn merge(&mut self, other: Self) {
        self.ns += other.ns;
        self.products.iter_mut().zip(other.products).for_each(|(sum, more)| *sum += more);
    }
}

#[derive(Default, Serialize)]
pub struct Estimates {
    /// Of each row that is not exact: its number, its site's, and the means of its figures.
    rows: Vec<(usize, Option<usize>, [u64; 4])>,
    /// Each one's borrowed weight, and the mean of `borrowed_ns` in that.
    sites: Vec<[u64; 2]>,
    #[serde(skip)]
    numbers: FxHashMap<SiteId, usize>,
}

impl Estimates {
    pub fn add(&mut self, profile: &Profile, row: usize, origin: Origin, sums: WeightedSampling) {
        if origin == Origin::default() {
            return;
        }
        let site = origin.site.map(|site| {
            *self.numbers.entry(site).or_insert_with(|| {
                let total = profile.site_totals().borrowed(site);
                self.sites.push([total.ns as u64, (total.variance / total.ns) as u64]);
                self.sites.len() - 1
            })
        });
        self.rows.push((row, site, sums.products.map(|it| (it / sums.ns) as u64)));
    }
}
