//! Stacks for the links of a chain that have none: a thinned wait borrows from the latest of its site,
//! and a thread that ran too briefly to be sampled borrows from its samples during waits of that kind.

use super::timeline::Span;
use crate::capture::InUse;
use hotwait_capture::StackId;
use hotwait_capture::schema::Wait;
use hotwait_common::handover::{Wakeup, wakeup_kind};
use hotwait_common::message::Comm;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

const WAITS_OF_A_KIND: usize = 32;
/// A pool has all the samples of the latest round, and no fewer than the first of these.
const SAMPLES_OF_A_KIND: [usize; 2] = [16, 2048];
/// How many rounds a pool outlives its last use; one that has had few entries is not thinned yet.
const ROUNDS_KEPT: u32 = 60;
const ROUNDS_KEPT_IF_RARE: u32 = 10;
const RARE: usize = 4;

/// What makes waits alike, from the most telling to the least.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Likeness {
    Stack(u32),
    Site(u32),
    Place(u32),
}

/// What is known of a wait without its stack.
#[derive(Clone, Copy)]
pub struct Traits {
    pub tid: u32,
    pub wakeup: Wakeup,
    /// Where its waker waited meanwhile, or 0.
    pub next_place: u32,
}

impl Traits {
    pub fn ends_like(&self, other: &Self) -> bool {
        let ending = |it: &Self| (it.wakeup.kind, it.wakeup.tid == 0);
        ending(self) == ending(other)
    }
}

struct Pool<T> {
    entries: VecDeque<T>,
    /// Those of this round.
    fresh: usize,
    /// The entries take turns.
    loans: Cell<usize>,
    unused_rounds: Cell<u32>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), fresh: 0, loans: 0.into(), unused_rounds: 0.into() }
    }
}

impl<T> Pool<T> {
    fn add(&mut self, entry: T, [fewest, most]: [usize; 2]) {
        self.fresh += 1;
        self.entries.push_front(entry);
        self.entries.truncate(self.fresh.clamp(fewest, most));
        self.unused_rounds.set(0);
    }

    fn nth_loan(&self) -> usize {
        self.unused_rounds.set(0);
        self.loans.replace(self.loans.get().wrapping_add(1))
    }

    /// Returns whether it is to be kept.
    fn end_round(&mut self) -> bool {
        self.fresh = 0;
        self.unused_rounds.update(|it| it + 1);
        let kept = if self.entries.len() < RARE { ROUNDS_KEPT_IF_RARE } else { ROUNDS_KEPT };
        self.unused_rounds.get() <= kept
    }
}

#[derive(Default)]
pub struct Lenders {
    waits: FxHashMap<Likeness, Pool<(Traits, Rc<Wait>)>>,
    /// By the waits that they fell in, and the name of the process that was sampled.
    samples: FxHashMap<(Likeness, Comm), Pool<StackId>>,
    /// The sites whose latest waits have different stacks.
    is_mixed: FxHashMap<u32, bool>,
}

impl Lenders {
    pub fn add_wait(&mut self, span: &Span, traits: Traits, wait: &Rc<Wait>) {
        let place = (!span.is_runnable).then_some(Likeness::Place(span.place));
        for likeness in
            (span.site != 0).then_some(Likeness::Site(span.site)).into_iter().chain(place)
        {
            let pool = self.waits.entry(likeness).or_default();
            pool.add((traits, Rc::clone(wait)), [WAITS_OF_A_KIND; 2]);
            if let Likeness::Site(site) = likeness {
                self.is_mixed.insert(site, pool.entries.iter().any(|it| it.1.stack != wait.stack));
            }
        }
    }

    pub fn add_sample(&mut self, likeness: Likeness, program: Comm, stack: StackId) {
        self.samples.entry((likeness, program)).or_default().add(stack, SAMPLES_OF_A_KIND);
    }

    /// If a site has only one, its thinned waits can be taken to have that.
    pub fn only_stack(&self, site: u32) -> Option<u32> {
        self.is_mixed.get(&site).filter(|is_mixed| !**is_mixed)?;
        Some(self.waits.get(&Likeness::Site(site))?.entries.front()?.1.stack)
    }

    /// One of those that are most like it.
    pub fn wait(&self, likeness: Likeness, wanted: Traits) -> Option<&(Traits, Rc<Wait>)> {
        let pool = self.waits.get(&likeness)?;
        let score = |(it, _): &(Traits, _)| {
            (it.ends_like(&wanted), it.next_place == wanted.next_place, it.tid == wanted.tid)
        };
        let best = pool.entries.iter().map(score).max()?;
        let equals = pool.entries.iter().filter(|it| score(it) == best);
        equals.clone().nth(pool.nth_loan() % equals.count())
    }

    pub fn sample(&self, likeness: Likeness, program: Comm) -> Option<StackId> {
        let pool = self.samples.get(&(likeness, program))?;
        pool.entries.get(pool.nth_loan() % pool.entries.len()).copied()
    }

    /// A softirq inside a system call may deliver a packet from elsewhere, which only its stack shows.
    /// Where such packets come, only the programs that were seen to send there are believed.
    pub fn settle(
        &self,
        place: u32,
        wakeup: Wakeup,
        program_of: impl Fn(u32) -> Option<Comm>,
    ) -> Wakeup {
        let is_believed = || {
            let entries =
                self.waits.get(&Likeness::Place(place)).into_iter().flat_map(|it| &it.entries);
            let mut seen = entries.map(|it| it.0.wakeup);
            seen.clone().all(|it| it.kind != wakeup_kind::SOFTIRQ)
                || seen.any(|it| {
                    it.kind == wakeup_kind::TASK && program_of(it.tid) == program_of(wakeup.tid)
                })
        };
        match wakeup.kind {
            wakeup_kind::SENDING if !is_believed() => Wakeup { kind: wakeup_kind::SOFTIRQ, tid: 0 },
            wakeup_kind::SENDING | wakeup_kind::SENT => {
                Wakeup { kind: wakeup_kind::TASK, ..wakeup }
            }
            _ => wakeup,
        }
    }

    pub fn mark(&self, in_use: &mut InUse) {
        self.waits
            .values()
            .flat_map(|it| &it.entries)
            .for_each(|(_, wait)| in_use.add_wait(**wait));
        in_use.stacks.extend(self.samples.values().flat_map(|it| &it.entries));
    }

    pub fn end_round(&mut self) {
        self.waits.retain(|_, pool| pool.end_round());
        self.samples.retain(|_, pool| pool.end_round());
        self.is_mixed.retain(|site, _| self.waits.contains_key(&Likeness::Site(*site)));
    }
}
