//! An interval's chains of causes. Those behind one program's waits at one stack become one group, and one
//! thread of each program stands for the others. A wait that has a row of its own keeps its own chains.

use super::thin::thin;
use super::threads::Threads;
use hotwait_capture::schema::{CauseGroup, Causes, Link, Wait, Waker};
use hotwait_capture::{ThreadId, sum};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A group whose links are not yet numbered.
struct Chains {
    /// Without its chains.
    group: CauseGroup,
    chains: Vec<(Vec<Link>, u64)>,
}

/// Keeps about `most` chains. A report needs only each group's split, so a light group gets as many of
/// them as a heavy one. `own` are the waits that have rows of their own.
pub fn downsample(
    recorded: &[Causes],
    own: &[Wait],
    most: usize,
    threads: &Threads,
    random: &mut fastrand::Rng,
) -> Option<Causes> {
    let mut all = gathered(recorded, own, threads);
    all.sort_by_cached_key(|it| Reverse(sum(it.chains.iter().map(|it| it.1))));
    all.truncate(most.div_ceil(2));
    all.sort_by_key(|it| it.chains.len());
    let (mut links, mut groups, mut left) = (IndexSet::new(), Vec::new(), most);
    for (groups_left, Chains { mut group, mut chains }) in (1..=all.len()).rev().zip(all) {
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

fn gathered(recorded: &[Causes], own: &[Wait], threads: &Threads) -> Vec<Chains> {
    let ended = own.iter().filter(|it| !it.is_open);
    let rows = FxHashMap::from_iter(
        ended.map(|it| ((threads.key(it.thread_id()), it.start_ns - it.earlier_ns), it)),
    );
    let (mut singles, mut firsts) = (Vec::new(), IndexMap::new());
    let mut sums = IndexMap::<_, (CauseGroup, IndexMap<Vec<Link>, u64>)>::new();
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
        let shared = Vec::from_iter(links.iter().copied().map(shared));
        for it in groups {
            if let Some(row) =
                rows.get(&(threads.key(it.thread_id()), it.start_ns)).filter(|_| !it.is_sum)
            {
                singles.push(single(it, links, row));
                continue;
            }
            let site = if it.is_of_tasks { it.site } else { 0 };
            let (group, chains) = sums
                .entry((threads.program_of(it.thread_id()), it.stack, site, it.has_deadlock(links)))
                .or_default();
            (group.site, group.is_of_tasks) = (site, it.is_of_tasks);
            let before = if group.is_sum { group.times() } else { it.times() };
            group.start_ns = before.start.min(it.start_ns);
            group.span_ns = before.end.max(it.times().end) - group.start_ns;
            (group.thread, group.stack, group.is_sum) = (it.thread, it.stack, true);
            group.samples = group.samples.saturating_add(it.samples);
            for (numbers, weight_us) in it.chains() {
                *chains
                    .entry(Link::for_sum(numbers.iter().map(|at| shared[*at as usize])).collect())
                    .or_default() += weight_us;
            }
        }
    }
    let sums = sums.into_values().map(|(group, chains)| {
        let mut chains = Vec::from_iter(chains);
        // Neighbours keep their sum, so those that pass through the same threads lie together.
        chains.sort_by_cached_key(|(chain, _)| {
            Vec::from_iter(chain.iter().map(|it| (it.wait.thread, it.state, it.wait.stack)))
        });
        Chains { group, chains }
    });
    singles.into_iter().chain(sums).collect()
}

/// A reader finds it by its row's start.
fn single(recorded: &CauseGroup, links: &[Link], row: &Wait) -> Chains {
    let chain = |numbers: &[u32]| numbers.iter().map(|at| links[*at as usize]).collect();
    let CauseGroup { thread, stack, site, samples, .. } = *recorded;
    let (start_ns, span_ns) = (row.start_ns, row.length_ns);
    Chains {
        group: CauseGroup {
            thread,
            stack,
            site,
            samples,
            start_ns,
            span_ns,
            ..CauseGroup::default()
        },
        chains: recorded.chains().map(|(numbers, weight_us)| (chain(numbers), weight_us)).collect(),
    }
}
