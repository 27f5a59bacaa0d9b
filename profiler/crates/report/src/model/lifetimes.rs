//! The `lifetimes` view: how long each site's blocks lived, and what survived a collected heap's collections.

use super::partial::Partial;
use super::stacks::StackView;
use super::tally::percentiles;
use super::{Profile, add_to, process_name};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Lifetimes {
    pub sites: Vec<Site>,
    pub collected_heaps: Vec<CollectedHeap>,
    pub partial: Option<Partial>,
}

#[derive(Default, Serialize)]
pub struct Site {
    pub place: String,
    pub comm: String,
    pub bytes: u64,
    pub blocks: u64,
    pub unfreed_bytes: u64,
    /// Known neither as freed nor as unfreed.
    pub unknown_bytes: u64,
    /// Of the blocks that were freed.
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub is_estimate: bool,
    #[serde(skip)]
    counted: f64,
    #[serde(skip)]
    lengths: Vec<(u64, f64)>,
}

#[derive(Default, Serialize)]
pub struct CollectedHeap {
    pub pid: u32,
    pub comm: String,
    pub allocated_bytes: u64,
    /// The youngest first.
    pub generations: [Generation; 3],
}

#[derive(Default, Serialize)]
pub struct Generation {
    /// Those that looked at no older one.
    pub collections: u64,
    /// Summed over those; for the youngest, over all collections.
    pub survived_bytes: u64,
}

impl Profile {
    pub fn lifetimes(&self) -> Lifetimes {
        let measured = &self.capture.measured;
        // By allocation: when it was last released, and how much of it was lost sight of.
        let mut ends = vec![(0, 0); measured.allocations.len()];
        for release in measured.releases.iter().filter(|it| self.is_in_range(it.time_ns)) {
            let (freed_ns, unknown) = &mut ends[release.allocation as usize];
            *freed_ns = release.time_ns;
            add_to(unknown, if release.is_unseen { release.weight } else { 0 });
        }
        let (mut places, mut sites) = (FxHashMap::default(), FxHashMap::<_, Site>::default());
        let blocks = measured.allocations.iter().zip(self.unfreed_bytes()).zip(ends);
        for ((block, left), (freed_ns, unknown)) in blocks.filter(|((it, _), _)| {
            !it.is_unfollowed && self.is_shown(it.thread, it.stack, it.time_ns)
        }) {
            let place =
                places.entry(block.stack).or_insert_with(|| self.allocation_site(block.stack));
            let site =
                sites.entry((place.clone(), process_name(self.thread(block.thread)))).or_default();
            let stands_for = if block.is_sampled {
                block.weight as f64 / block.bytes.max(1) as f64
            } else {
                1.0
            };
            add_to(&mut site.bytes, block.weight);
            add_to(&mut site.unfreed_bytes, left);
            add_to(&mut site.unknown_bytes, unknown.min(block.weight));
            site.counted += stands_for;
            site.is_estimate |= block.is_sampled;
            let is_freed = left == 0 && unknown == 0;
            site.lengths
                .extend(is_freed.then(|| (freed_ns.saturating_sub(block.time_ns), stands_for)));
        }
        let site = |((place, comm), mut site): ((String, String), Site)| {
            let [p50_ns, p99_ns] = percentiles(&mut site.lengths);
            Site {
                place,
                comm,
                blocks: site.counted.round() as u64,
                p50_ns,
                p99_ns,
                max_ns: site.lengths.last().map(|it| it.0),
                ..site
            }
        };
        let mut sites: Vec<Site> = sites.into_iter().map(site).collect();
        sites.sort_by_cached_key(|it| (Reverse(it.bytes), it.place.clone(), it.comm.clone()));
        let partial = self.partial(StackView::Unfreed);
        Lifetimes { sites, collected_heaps: self.collected_heaps(), partial }
    }

    fn collected_heaps(&self) -> Vec<CollectedHeap> {
        let (measured, mut heaps) =
            (&self.capture.measured, BTreeMap::<(u32, String), CollectedHeap>::new());
        let key = |thread| (self.thread(thread).pid, process_name(self.thread(thread)));
        for it in measured
            .allocations
            .iter()
            .filter(|it| it.bytes == 0 && self.is_shown(it.thread, it.stack, it.time_ns))
        {
            add_to(&mut heaps.entry(key(it.thread)).or_default().allocated_bytes, it.weight);
        }
        for it in measured.collections.iter().filter(|it| self.is_in_range(it.time_ns)) {
            let Some(CollectedHeap { generations, .. }) = heaps.get_mut(&key(it.thread)) else {
                continue;
            };
            add_to(&mut generations[0].survived_bytes, it.young_survived_bytes);
            let oldest = &mut generations[it.generation.min(2) as usize];
            oldest.collections += 1;
            add_to(
                &mut oldest.survived_bytes,
                if it.generation == 0 { 0 } else { it.survived_bytes },
            );
        }
        let mut heaps: Vec<_> = heaps
            .into_iter()
            .map(|((pid, comm), heap)| CollectedHeap { pid, comm, ..heap })
            .collect();
        heaps.sort_by_key(|it| Reverse(it.allocated_bytes));
        heaps
    }
}
