//! Splitting each wait's time among its causes. The time is the wait's own, so every sum stays as the
//! other views have it. Only the split comes from the chains that the recorder followed.

mod chains;
mod endings;
mod pools;

pub use chains::{ChainId, Ending, Step};

use super::arithmetic::{add_to, overlap};
use super::profile::Profile;
use super::waits::{ClassifiedWait, WaitSite};
use chains::Chains;
use endings::{Lead, NOT_SAMPLED, STILL_WAITING};
use hotwait_capture::schema::Wait;
use hotwait_capture::{ThreadId, scaled};
use pools::{Pool, Pools};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// Each wait gets its share of each chain of a pool that has no more than this many. A larger pool's are
/// dealt out instead, which gives the same sums, and work that grows with waits plus chains.
const MOST_SHARED: usize = 4;

pub struct CauseModel {
    chains: Chains,
    /// By chain: the first that has the same frames.
    alike: Vec<ChainId>,
    pools: Vec<Pool>,
    /// By wait.
    sources: Vec<CauseSource>,
}

/// Where a wait takes its causes from.
#[derive(Clone, Copy)]
pub enum CauseSource {
    Chain(ChainId),
    Pool(u32),
}

/// The part of a wait that was spent on one chain.
pub struct CausePart {
    pub chain: ChainId,
    pub ns: u64,
    /// Inside the range. The part is spread over these.
    pub times: Range<u64>,
    /// What one of the moments that it is based on stands for; 0 if the wait had just this chain.
    pub sample_weight_ns: u64,
}

/// How far a pool has been dealt out to some waits.
#[derive(Default)]
struct Deal {
    total_ns: u64,
    dealt_ns: u64,
    next: usize,
    /// The pool's own weight before that chain.
    before_ns: u64,
}

impl CauseModel {
    fn of(profile: &Profile) -> Self {
        let mut chains = Chains::default();
        let pools = Pools::of(profile, &mut chains);
        let mut leads = FxHashMap::default();
        let source = |(wait, site): (&Wait, &Rc<WaitSite>)| {
            if site.is_for_tasks {
                return CauseSource::Chain(ChainId::EMPTY);
            }
            let Wait { waker, socket, is_open, in_iowait, is_runnable, .. } = *wait;
            let has_causes = profile.capture.span_of(wait.thread_id()).recording.has_causes;
            let key = (
                waker,
                socket,
                [is_open, in_iowait, is_runnable, site.is_idle, has_causes, wait.is_of_tasks()],
                site.kind,
            );
            let lead = *leads
                .entry(key)
                .or_insert_with(|| endings::lead(profile, wait, site.kind, site.is_idle));
            let owned = match (is_runnable, is_open) {
                (true, _) => None,
                _ if wait.is_of_tasks() => pools.find_for_tasks(wait),
                (_, true) => pools.find_owned(wait),
                (_, false) => pools.find_past_deadlock(wait),
            };
            let (pool, ending) = match lead {
                Lead::Thread if has_causes => (pools.find(wait), Some(NOT_SAMPLED)),
                Lead::Thread => (None, Some(Ending::OlderCapture)),
                Lead::To(STILL_WAITING) => (pools.find_like(wait), Some(STILL_WAITING)),
                Lead::To(ending) => (None, Some(ending)),
                Lead::Nowhere => (None, None),
            };
            let unanswered =
                endings::unanswered(wait).filter(|_| lead != Lead::Thread && !wait.is_of_tasks());
            match owned.or(pool).or_else(|| pools.find_answered(wait, unanswered?)) {
                Some(at) => CauseSource::Pool(at as u32),
                None => CauseSource::Chain(
                    ending.map_or(ChainId::EMPTY, |it| chains.end(ChainId::EMPTY, it)),
                ),
            }
        };
        let sources = profile.capture.waits.iter().zip(profile.wait_sites()).map(source).collect();
        Self { alike: chains.alike(profile), chains, pools: pools.all, sources }
    }
}

impl Profile {
    fn causes(&self) -> &CauseModel {
        self.causes.get_or_init(|| CauseModel::of(self))
    }

    /// One chain stands for all that differ only in their threads.
    pub(crate) fn chain_like(&self, chain: ChainId) -> ChainId {
        self.causes().alike[chain.index()]
    }

    pub(crate) fn cause_source(&self, classified: &ClassifiedWait) -> CauseSource {
        self.causes().sources[classified.index]
    }

    pub(crate) fn pool(&self, at: u32) -> &Pool {
        &self.causes().pools[at as usize]
    }

    /// Whether an older recorder wrote some of the waits, and followed none.
    pub(crate) fn lacks_causes(&self) -> bool {
        self.capture.spans.iter().any(|it| it.recording.has_waits && !it.recording.has_causes)
    }

    /// Each wait's parts sum to its weight.
    pub(crate) fn split_by_cause<'a>(
        &self,
        waits: &[ClassifiedWait<'a>],
        mut take: impl FnMut(&ClassifiedWait<'a>, CausePart),
    ) {
        let mut deals = FxHashMap::<u32, Deal>::default();
        for it in waits {
            if let CauseSource::Pool(at) = self.cause_source(it) {
                add_to(&mut deals.entry(at).or_default().total_ns, it.weight_ns);
            }
        }
        for classified in waits {
            let times = overlap(classified.times(), &self.range);
            let at = match self.cause_source(classified) {
                CauseSource::Pool(at) => at,
                CauseSource::Chain(chain) => {
                    take(
                        classified,
                        CausePart { chain, ns: classified.weight_ns, times, sample_weight_ns: 0 },
                    );
                    continue;
                }
            };
            let (pool, deal) = (self.pool(at), deals.entry(at).or_default());
            let is_exact = pool.is_single && pool.chains.len() == 1;
            let sample_weight_ns = if is_exact { 0 } else { deal.total_ns / pool.samples.max(1) };
            let mut give = |chain: ChainId, ns: u64, times: Range<u64>| {
                // What runs is known only by the clock's samples.
                let is_running = self.last_step(chain).is_some_and(|it| it.kind.is_none());
                let sample_weight_ns =
                    sample_weight_ns.max(if is_running { self.period_ns() } else { 0 });
                if ns > 0 {
                    take(classified, CausePart { chain, ns, times, sample_weight_ns });
                }
            };
            if pool.is_single {
                tile(pool, classified, &times, &mut give);
            } else if pool.chains.len() <= MOST_SHARED {
                let mut whole = Deal { total_ns: classified.weight_ns, ..Deal::default() };
                whole.deal(pool, classified.weight_ns, |chain, ns| give(chain, ns, times.clone()));
            } else {
                deal.deal(pool, classified.weight_ns, |chain, ns| give(chain, ns, times.clone()));
            }
        }
    }

    /// The thread that a wait which has not ended is known to be for.
    pub(crate) fn owner_awaited(&self, classified: &ClassifiedWait) -> Option<ThreadId> {
        let CauseSource::Pool(at) = self.cause_source(classified) else { return None };
        let pool = Some(self.pool(at)).filter(|it| it.is_single)?;
        Some(self.steps(pool.chains.last()?.0).first()?.wait.thread_id())
    }

    /// The time of these waits by its chains.
    pub(crate) fn weigh_chains(&self, waits: &[ClassifiedWait]) -> Vec<(ChainId, u64)> {
        let mut weights = FxHashMap::<ChainId, u64>::default();
        self.split_by_cause(waits, |_, part| {
            add_to(weights.entry(part.chain).or_default(), part.ns)
        });
        let mut weights = Vec::from_iter(weights);
        weights.sort_unstable();
        weights
    }
}

/// Lays a single wait's chains over its time, and gives what lies in `shown`.
fn tile(
    pool: &Pool,
    classified: &ClassifiedWait,
    shown: &Range<u64>,
    give: &mut impl FnMut(ChainId, u64, Range<u64>),
) {
    let whole = classified.times();
    let (mut so_far_ns, mut start_ns, mut given_ns) = (0u64, whole.start, 0);
    for (chain, ns) in &pool.chains {
        add_to(&mut so_far_ns, *ns);
        let end_ns = whole.start + scaled(whole.end - whole.start, so_far_ns, pool.total_ns);
        let times = overlap(std::mem::replace(&mut start_ns, end_ns)..end_ns, shown);
        if !times.is_empty() {
            let due_ns =
                scaled(classified.weight_ns, times.end - shown.start, shown.end - shown.start);
            give(*chain, due_ns - std::mem::replace(&mut given_ns, due_ns), times);
        }
    }
}

impl Deal {
    /// The waits and the chains lie end to end, side by side, and each wait gets those beside it.
    fn deal(&mut self, pool: &Pool, ns: u64, mut give: impl FnMut(ChainId, u64)) {
        let end_ns = self.dealt_ns.saturating_add(ns);
        while let Some((chain, weight_ns)) = pool.chains.get(self.next) {
            let after_ns = self.before_ns.saturating_add(*weight_ns);
            let reach_ns = scaled(self.total_ns, after_ns, pool.total_ns);
            let until_ns = reach_ns.min(end_ns).max(self.dealt_ns);
            give(*chain, until_ns - std::mem::replace(&mut self.dealt_ns, until_ns));
            if reach_ns > end_ns {
                break;
            }
            (self.next, self.before_ns) = (self.next + 1, after_ns);
        }
    }
}
