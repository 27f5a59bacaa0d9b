//! The chains that the recorder found, pooled; and which pool each wait takes its causes from.

use super::chains::{ChainId, Chains, Step};
use super::endings::{self, BUSY_LOOP, HOLDER_NOT_SEEN, Lead, NOT_SAMPLED};
use crate::model::arithmetic::{add_to, overlap};
use crate::model::profile::Profile;
use hotwait_capture::schema::{CauseGroup, Causes, Link, LinkState, Wait};
use hotwait_capture::{LocationId, StackId, ThreadId, scaled, sum};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A wait that has not ended goes by its like if it is no more than this many times as long as the longest.
const OPEN_FACTOR: u64 = 2;
/// Behind a busy event loop, the chains that could be followed stand for the others if they are at least
/// one in this many.
const CLEAR_PART: u64 = 10;
/// A task that has waited for this long when the recording ends may be stuck.
const STUCK_NS: u64 = 2_000_000_000;
/// A sweep follows the open waits up to this long before it.
const SWEEP_LAG_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Pool {
    /// With their nanoseconds.
    pub chains: Vec<(ChainId, u64)>,
    pub total_ns: u64,
    /// The moments that it was made from.
    pub samples: u64,
    /// It is of one wait, and its chains are in order of time.
    pub is_single: bool,
    /// Of the longest wait in it, or more.
    longest_ns: u64,
    is_mostly_busy: bool,
}

/// A program, by a number for its name and cgroup; and a stack without its kernel frames.
type Kin = (u32, StackId);
/// A thread's identity, a site and a stack. An agent's rows mix threads and sites, and have neither.
type Waiter = ((u32, u64), u32, Kin);

/// The time of its waits, and its place among the pools.
type TimedPool = (Range<u64>, usize);

pub struct Pools<'a> {
    profile: &'a Profile,
    pub all: Vec<Pool>,
    /// By thread, and by stack.
    programs: Vec<u32>,
    user_stacks: Vec<StackId>,
    /// By thread and start.
    singles: FxHashMap<((u32, u64), u64), usize>,
    /// In the order of their ends. Those of deadlocks are apart, as they say nothing of any other wait.
    sums: FxHashMap<(Waiter, bool), Vec<TimedPool>>,
    /// For one site, and for all.
    of_kin: FxHashMap<(Kin, Option<u32>), usize>,
    /// The time of the polls that recorded threads have ended: in all, and by the peer that had answered.
    answered: FxHashMap<(Kin, Option<u32>), u64>,
}

impl<'a> Pools<'a> {
    pub fn of(profile: &'a Profile, chains: &mut Chains) -> Self {
        let (singles, sums, of_kin, answered) = Default::default();
        let mut numbers = FxHashMap::default();
        let programs = (0..)
            .zip(&profile.capture.threads)
            .map(|(nth, it)| *numbers.entry((&it.process_name, it.cgroup)).or_insert(nth))
            .collect();

        let user_stacks = (0..=profile.capture.stack_nodes().len() as u32)
            .map(|id| profile.own_stack(StackId(id)))
            .collect();
        let mut pools = Self {
            profile,
            all: Vec::new(),
            programs,
            user_stacks,
            singles,
            sums,
            of_kin,
            answered,
        };
        let mut kinds = FxHashMap::default();
        for Causes { links, groups } in &profile.capture.causes {
            let step_of = |link @ Link { wait, .. }: &Link| {
                let kind =
                    matches!(link.state(), LinkState::Waiting | LinkState::Deadlock).then(|| {
                        let kind = || profile.ruled_kind(wait, profile.plain_kind(wait)).0;
                        *kinds.entry(profile.kind_key(wait)).or_insert_with(kind)
                    });
                (
                    chains.step(Step { wait: *wait, kind }),
                    kind.map(|kind| (kind, endings::lead(profile, wait, kind, false))),
                )
            };
            let steps = Vec::from_iter(links.iter().map(step_of));
            let mut chain_of = |numbers: &[u32], group: &CauseGroup| {
                let (mut chain, mut is_at_tasks_lock) =
                    (ChainId::EMPTY, group.is_of_tasks && group.site == 0);
                for (nth, at) in numbers.iter().map(|it| *it as usize).enumerate() {
                    let (link, (step, waited)) = (&links[at], steps[at]);
                    if let Some(ending) = endings::of_link(link.state(), step) {
                        return chains
                            .end(chain, if is_at_tasks_lock { HOLDER_NOT_SEEN } else { ending });
                    }
                    is_at_tasks_lock =
                        link.wait.is_of_tasks() && waited.is_some_and(|it| it.0.is_lock());
                    chain = chains.extend(chain, step);
                    match waited {
                        Some((kind, _)) if endings::is_for_disk(&link.wait, kind) => break,
                        _ if nth + 1 < numbers.len() => {}
                        Some((_, Lead::To(ending))) => return chains.end(chain, ending),
                        Some((_, Lead::Thread)) => return chains.end(chain, NOT_SAMPLED),
                        _ => {}
                    }
                }
                chain
            };
            for group in groups {
                let found =
                    group.chains().map(|(numbers, us)| (chain_of(numbers, group), us * 1000));
                pools.add(group, found.filter(|it| it.1 > 0).collect(), group.has_deadlock(links));
            }
        }
        for wait in &profile.capture.waits {
            let waker = wait
                .waker
                .and_then(|it| it.thread_id())
                .filter(|it| profile.thread(*it).serial != 0);
            let Some(socket) = wait.socket.filter(|_| waker.is_some()) else { continue };
            let kin = pools.kin(wait.thread_id(), wait.stack_id());
            for peer in [None].into_iter().chain(socket.peer.filter(|_| socket.is_ready).map(Some))
            {
                add_to(pools.answered.entry((kin, peer)).or_default(), wait.weight_ns());
            }
        }
        pools.sums.values_mut().for_each(|it| it.sort_unstable_by_key(|(times, _)| times.end));
        pools.all.iter_mut().for_each(|it| it.settle(chains));
        pools
    }

    /// For a wait that a recorded thread has ended: its own chains, else those of its thread's like waits
    /// at that time, else those of its program's.
    pub fn find(&self, wait: &Wait) -> Option<usize> {
        let is_clear = |it: &usize| !self.all[*it].is_mostly_busy;
        let own = self.single(wait).or_else(|| self.sum_at(wait, false));
        if own.as_ref().is_some_and(is_clear) {
            return own;
        }
        let kin = self.kin(wait.thread_id(), wait.stack_id());
        let of_kin = [Some(wait.site), None]
            .into_iter()
            .find_map(|site| self.of_kin.get(&(kin, site)).copied());
        of_kin.filter(is_clear).or(own).or(of_kin)
    }

    /// For tasks' waits: the chains of those like them at that time, else at any. Those for another peer are not
    /// like them, and neither is one that is stuck.
    pub fn find_for_tasks(&self, wait: &Wait) -> Option<usize> {
        let like = self
            .of_kin
            .get(&(self.kin(wait.thread_id(), wait.stack_id()), Some(wait.site)))
            .copied();
        let is_stuck = wait.is_open && wait.length_ns > STUCK_NS;
        self.sum_at(wait, false).or(like.filter(|_| !is_stuck))
    }

    /// For one that has not ended, and whose lock names its owner.
    pub fn find_owned(&self, wait: &Wait) -> Option<usize> {
        let is_summed = self.profile.capture.span_of(wait.thread_id()).recording.is_summed;
        let in_history = || self.sum_at(wait, false).filter(|_| is_summed || wait.span_ns != 0);
        self.single(wait).or_else(|| self.sum_at(wait, true)).or_else(in_history)
    }

    /// For one in a history that has ended, such as by its process being killed: the deadlock that a sweep
    /// had found it in.
    pub fn find_past_deadlock(&self, wait: &Wait) -> Option<usize> {
        let is_summed = self.profile.capture.span_of(wait.thread_id()).recording.is_summed;
        let sums = (is_summed && (wait.span_ns == 0 || wait.earlier_ns != 0)).then(|| {
            self.sums.get(&(
                self.waiter(wait.thread_id(), (wait.site, wait.is_of_tasks()), wait.stack_id()),
                true,
            ))
        })??;
        let mut later = sums[sums.partition_point(|it| it.0.end <= wait.start_ns)..].iter().take(3);
        let (times, at) =
            later.find(|it| wait.start_ns.saturating_sub(wait.earlier_ns) <= it.0.start)?;
        (times.end + SWEEP_LAG_NS <= wait.times().end).then_some(*at)
    }

    /// For any other that has not ended.
    pub fn find_like(&self, wait: &Wait) -> Option<usize> {
        let found = self.of_kin.get(&(self.kin(wait.thread_id(), wait.stack_id()), None)).copied();
        found.filter(|it| wait.length_ns / OPEN_FACTOR <= self.all[*it].longest_ns)
    }

    /// For a poll that a timeout or another client has ended while it awaited this peer: the chains of the
    /// polls that the peer did end, if its like have next to no others.
    pub fn find_answered(&self, wait: &Wait, peer: LocationId) -> Option<usize> {
        let kin = self.kin(wait.thread_id(), wait.stack_id());
        let [by_peer, all] = [Some(peer.0), None].map(|it| self.answered.get(&(kin, it)));
        self.of_kin
            .get(&(kin, None))
            .copied()
            .filter(|_| by_peer.zip(all).is_some_and(|(ns, all)| *ns > all - all / 5))
    }

    fn single(&self, wait: &Wait) -> Option<usize> {
        let key = (self.profile.identity_of(wait.thread_id()), wait.start_ns);
        self.singles.get(&key).copied().filter(|_| wait.span_ns == 0)
    }

    fn sum_at(&self, wait: &Wait, is_deadlock: bool) -> Option<usize> {
        let sums = self.sums.get(&(
            self.waiter(wait.thread_id(), (wait.site, wait.is_of_tasks()), wait.stack_id()),
            is_deadlock,
        ))?;
        let (times, later) = (wait.times(), sums.partition_point(|it| it.0.end <= wait.start_ns));
        let shared =
            sums[later..].iter().take(3).map(|(its, at)| (overlap(its.clone(), &times), *at));
        shared.filter(|it| !it.0.is_empty()).max_by_key(|it| it.0.end - it.0.start).map(|it| it.1)
    }

    fn add(&mut self, group: &CauseGroup, chains: Vec<(ChainId, u64)>, is_deadlock: bool) {
        if chains.is_empty() {
            return;
        }
        let (thread, stack, samples) = (group.thread_id(), group.stack_id(), group.samples.into());
        let longest_ns = group.span_ns.min(sum(chains.iter().map(|it| it.1)));
        for site in [Some(group.site), None].into_iter().filter(|_| !is_deadlock) {
            let next = self.all.len();
            let at = *self.of_kin.entry((self.kin(thread, stack), site)).or_insert(next);
            self.all.resize_with(self.all.len().max(at + 1), Pool::default);
            let pool = &mut self.all[at];
            pool.chains.extend(&chains);
            (pool.samples, pool.longest_ns) =
                (pool.samples + samples, pool.longest_ns.max(longest_ns));
        }
        if group.is_sum {
            let sums = self
                .sums
                .entry((self.waiter(thread, (group.site, group.is_of_tasks), stack), is_deadlock))
                .or_default();
            sums.push((group.times(), self.all.len()));
        } else {
            self.singles.insert((self.profile.identity_of(thread), group.start_ns), self.all.len());
        }
        self.all.push(Pool {
            chains,
            samples,
            is_single: !group.is_sum,
            longest_ns,
            ..Pool::default()
        });
    }

    fn kin(&self, thread: ThreadId, stack: StackId) -> Kin {
        (self.programs[thread.index()], self.user_stacks[stack.index()])
    }

    fn waiter(&self, thread: ThreadId, (site, is_of_tasks): (u32, bool), stack: StackId) -> Waiter {
        match self.profile.capture.span_of(thread).recording.is_summed {
            true => ((0, 0), if is_of_tasks { site } else { 0 }, self.kin(thread, stack)),
            false => (self.profile.identity_of(thread), site, self.kin(thread, stack)),
        }
    }
}

impl Pool {
    fn settle(&mut self, chains: &Chains) {
        if !self.is_single {
            self.chains.sort_unstable();
            self.chains.dedup_by(|next, kept| {
                add_to(&mut kept.1, if next.0 == kept.0 { next.1 } else { 0 });
                next.0 == kept.0
            });
            self.share_out_busy(chains);
        }
        self.total_ns = sum(self.chains.iter().map(|it| it.1));
        let busy = self.chains.iter().filter(|it| chains.ending(it.0) == Some(BUSY_LOOP));
        self.is_mostly_busy = sum(busy.map(|it| it.1)) > self.total_ns / 2;
    }

    /// Whether a turn has other events is a matter of chance, so the clear ones are a fair sample.
    fn share_out_busy(&mut self, chains: &Chains) {
        let is_busy = |chain: ChainId| chains.ending(chain) == Some(BUSY_LOOP);
        let stacks = |chain: ChainId| {
            let mut stacks = Vec::from_iter(chains.steps(chain).map(|it| it.wait.stack));
            stacks.reverse();
            stacks
        };
        // By the stacks up to the loop: the clear weight, and the busy.
        let busy = self.chains.iter().filter(|it| is_busy(it.0));
        let mut loops: FxHashMap<Vec<u32>, [u64; 2]> =
            busy.map(|it| (stacks(it.0), [0; 2])).collect();
        if loops.is_empty() {
            return;
        }
        let mut through = Vec::new();
        for (chain, ns) in &self.chains {
            let mut key = stacks(*chain);
            while !loops.contains_key(&key) && key.pop().is_some() {}
            loops
                .get_mut(&key)
                .into_iter()
                .for_each(|it| add_to(&mut it[usize::from(is_busy(*chain))], *ns));
            through.push(key);
        }
        for ((chain, ns), key) in self.chains.iter_mut().zip(through) {
            if let Some([clear_ns, busy_ns]) =
                loops.get(&key).filter(|[clear, busy]| *clear > busy / CLEAR_PART)
            {
                *ns = if is_busy(*chain) {
                    0
                } else {
                    ns.saturating_add(scaled(*busy_ns, *ns, *clear_ns))
                };
            }
        }
        self.chains.retain(|it| it.1 > 0);
    }
}
