//! An interval's chains of causes. Those behind one program's waits at one stack become one group, and one
//! thread of each program stands for the others.

use super::thin::thin;
use super::threads::Threads;
use hotwait_capture::schema::{CauseGroup, Causes, Link, Waker};
use hotwait_capture::{ThreadId, sum};
use indexmap::{IndexMap, IndexSet};
use std::cmp::Reverse;

#[derive(Default)]
struct Sum {
    /// Without its chains.
    group: CauseGroup,
    chains: IndexMap<Vec<Link>, u64>,
}

/// Keeps about `most` chains. A report needs only each group's split, so a light group gets as many of
/// them as a heavy one.
pub fn downsample(
    recorded: &[Causes],
    most: usize,
    threads: &Threads,
    random: &mut fastrand::Rng,
) -> Option<Causes> {
    let mut sums = summed(recorded, threads);
    sums.sort_by_cached_key(|it| Reverse(sum(it.chains.values().copied())));
    sums.truncate(most.div_ceil(2));
    sums.sort_by_key(|it| it.chains.len());
    let (mut links, mut groups, mut left) = (IndexSet::new(), Vec::new(), most);
    for (groups_left, Sum { mut group, chains }) in (1..=sums.len()).rev().zip(sums) {
        let mut chains = Vec::from_iter(chains);
        // Neighbours keep their sum, so those that pass through the same threads lie together.
        chains.sort_by_cached_key(|(chain, _)| {
            Vec::from_iter(chain.iter().map(|it| (it.wait.thread, it.state, it.wait.stack)))
        });
        if thin(&mut chains, (left / groups_left).max(1), random) != 0 {
            group.samples = group.samples.min(chains.len() as u32);
        }
        left = left.saturating_sub(chains.len());
        for (chain, weight_us) in chains {
            let numbers =
                Vec::from_iter(chain.into_iter().map(|it| links.insert_full(it).0 as u32));
            group.push_chain(&numbers, weight_us);
        }
        groups.push(group);
    }
    (!groups.is_empty()).then(|| Causes { links: Vec::from_iter(links), groups })
}

fn summed(recorded: &[Causes], threads: &Threads) -> Vec<Sum> {
    let (mut sums, mut firsts) = (IndexMap::<_, Sum>::new(), IndexMap::new());
    let mut first_of_program =
        |thread: u32| *firsts.entry(threads.program_of(ThreadId(thread))).or_insert(thread);
    for Causes { links, groups } in recorded {
        let shared = |mut link: Link| {
            // A deadlock is of particular threads.
            if !link.wait.is_open && link.has_thread() {
                link.wait.thread = first_of_program(link.wait.thread);
            }
            link.wait.waker = link
                .wait
                .waker
                .map(|it| Waker { thread: it.thread.map(&mut first_of_program), ..it });
            link
        };
        let links = Vec::from_iter(links.iter().copied().map(shared));
        for it in groups {
            let Sum { group, chains } = sums
                .entry((threads.program_of(it.thread_id()), it.stack, it.has_deadlock(&links)))
                .or_default();
            let before = if group.is_sum { group.times() } else { it.times() };
            group.start_ns = before.start.min(it.start_ns);
            group.span_ns = before.end.max(it.times().end) - group.start_ns;
            (group.thread, group.stack, group.is_sum) = (it.thread, it.stack, true);
            group.samples = group.samples.saturating_add(it.samples);
            for (numbers, weight_us) in it.chains() {
                *chains
                    .entry(Link::for_sum(numbers.iter().map(|at| links[*at as usize])).collect())
                    .or_default() += weight_us;
            }
        }
    }
    sums.into_values().collect()
}
