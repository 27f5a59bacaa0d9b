//! Sharing a round's moments among the sites, so that a dozing pool can't crowd out the wait that matters.

use rustc_hash::FxHashMap;

/// The share of each site's instants that are followed, and what is left over from its last wait.
pub struct Quota(FxHashMap<u32, (f64, f64)>);

impl Quota {
    /// `demands` are sites with counts of instants. Those that ask for less than an equal share leave the
    /// rest to the others. `phase` is a random fraction.
    pub fn new(demands: impl Iterator<Item = (u32, u64)>, mut budget: u64, phase: f64) -> Self {
        let mut sums = FxHashMap::<u32, u64>::default();
        demands.for_each(|(site, count)| *sums.entry(site).or_default() += count);
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|(site, count)| (*count, *site));
        let share = |(left, (site, count)): (u64, (u32, u64))| {
            let given = count.min((budget / left).max(1));
            budget = budget.saturating_sub(given);
            (site, (given as f64 / count.max(1) as f64, phase))
        };
        Self((1..=sums.len() as u64).rev().zip(sums).map(share).collect())
    }

    /// How many of a wait's instants to follow, and how many of them each stands for.
    pub fn take(&mut self, site: u32, count: u64) -> (u64, f64) {
        let Some((share, carried)) = self.0.get_mut(&site) else { return (0, 0.0) };
        *carried += *share * count as f64;
        let taken = (*carried as u64).min(count);
        *carried -= taken as f64;
        (taken, 1.0 / *share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_light_site_is_followed_throughout_and_heavy_ones_share_the_rest() {
        let waits =
            || [(1, 50)].into_iter().chain([(2, 1000), (3, 3)].into_iter().cycle().take(2000));
        let (mut quota, mut sums) = (Quota::new(waits(), 450, 0.5), [(0, 0.0); 4]);
        for (site, count) in waits() {
            let ((taken, each), sum) = (quota.take(site, count), &mut sums[site as usize]);
            *sum = (sum.0 + taken, sum.1 + taken as f64 * each);
        }
        assert_eq!(
            sums.map(|it| (it.0, it.1.round() as u64))[1..],
            [(50, 50), (200, 1_000_000), (200, 3000)]
        );
    }
}
