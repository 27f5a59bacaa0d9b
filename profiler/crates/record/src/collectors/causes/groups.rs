//! Summing one round's chains into the capture's rows.

use hotwait_capture::schema::{CauseGroup, Causes, Link};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A thread, a site and a stack.
pub type Waiter = (u32, u32, u32);

#[derive(Default)]
pub struct Groups {
    links: FxHashMap<Link, u32>,
    sums: FxHashMap<Waiter, Group>,
    singles: Vec<(Waiter, Group)>,
}

#[derive(Default)]
struct Group {
    times: Range<u64>,
    /// With their nanoseconds.
    chains: Vec<(Vec<u32>, u64)>,
}

impl Groups {
    /// The chains that follow are of one long wait, in order of time.
    pub fn begin_single(&mut self, waiter: Waiter, times: Range<u64>) {
        self.singles.push((waiter, Group { times, chains: Vec::new() }));
    }

    pub fn add_to_single(&mut self, chain: &[Link], weight_ns: u64) {
        let chain = self.numbers(chain.iter().copied());
        if let Some((_, group)) = self.singles.last_mut() {
            group.chains.push((chain, weight_ns));
        }
    }

    pub fn add_to_sum(
        &mut self,
        waiter: Waiter,
        times: &Range<u64>,
        chain: &[Link],
        weight_ns: u64,
    ) {
        let chain = self.numbers(Link::for_sum(chain.iter().copied()));
        let group = self
            .sums
            .entry(waiter)
            .or_insert_with(|| Group { times: times.clone(), ..Group::default() });
        group.times = group.times.start.min(times.start)..group.times.end.max(times.end);
        group.chains.push((chain, weight_ns));
    }

    pub fn into_causes(self) -> Option<Causes> {
        let mut links = vec![Link::default(); self.links.len()];
        self.links.into_iter().for_each(|(link, at)| links[at as usize] = link);
        let sums = self.sums.into_iter().map(|(waiter, mut group)| {
            group.chains.sort_unstable();
            CauseGroup { is_sum: true, ..row(waiter, &group) }
        });
        let singles = self.singles.iter().map(|(waiter, group)| row(*waiter, group));
        let mut groups = Vec::from_iter(sums.chain(singles).filter(|it| it.samples > 0));
        // Rows that are alike pack better side by side.
        groups.sort_unstable_by_key(|it| (it.site, it.stack, it.thread, it.start_ns));
        (!groups.is_empty()).then_some(Causes { links, groups })
    }

    fn numbers(&mut self, chain: impl Iterator<Item = Link>) -> Vec<u32> {
        let number = |link: Link| {
            let next = self.links.len() as u32;
            *self.links.entry(link).or_insert(next)
        };
        chain.map(number).collect()
    }
}

fn row((thread, site, stack): Waiter, Group { times, chains }: &Group) -> CauseGroup {
    let (start_ns, span_ns, samples) = (times.start, times.end - times.start, chains.len() as u32);
    let mut row =
        CauseGroup { thread, stack, site, start_ns, span_ns, samples, ..CauseGroup::default() };
    for equal in chains.chunk_by(|a, b| a.0 == b.0) {
        row.push_chain(&equal[0].0, equal.iter().map(|it| it.1).sum::<u64>().div_ceil(1000));
    }
    row
}
