//! The chains that the report's waits lead into, and the pools that they take those from.

use super::events::Builder;
use super::table::{Id, Interner, Table, row};
use crate::model::{CauseSource, ChainId, Ending, Step, WaitKind, process_name};
use crate::views::cause::{ending_text, unrecorded_advice};
use hotwait_capture::StackId;
use rustc_hash::FxHashMap;
use serde::Serialize;

row!(StepRow {
    thread: Id,
    /// The frame of its process.
    root: Id,
    stack: Id,
    /// Absent if it was running.
    kind: Option<u8>,
    /// The frame after its stack.
    label: Option<Id>,
    place: Id,
});
row!(EndingRow {
    /// Its frames after `--`. The last is its label.
    names: Vec<Id>,
    /// As a cause. Absent where it says nothing.
    text: Option<Id>,
    advice: Option<Id>,
    is_older_capture: bool,
});
row!(ChainRow {
    steps: Vec<Id>,
    ending: Option<Id>,
    /// The process on it that has stopped to collect garbage.
    paused_by: Option<Id>,
    /// The same for chains that have the same frames.
    alike: Id,
});
row!(
    /// Its shares follow those of the one before.
    PoolRow { shares: usize, samples: u64, is_single: bool, }
);
row!(Share { chain: Id, weight: u64 });

#[derive(Default, Serialize)]
pub struct CauseTables {
    steps: Interner<StepRow>,
    endings: Table<EndingRow>,
    chains: Table<ChainRow>,
    pools: Table<PoolRow>,
    shares: Table<Share>,
    #[serde(skip)]
    known: Known,
}

#[derive(Default)]
struct Known {
    places: FxHashMap<(StackId, WaitKind), Id>,
    endings: FxHashMap<Ending, Id>,
    chains: FxHashMap<ChainId, Id>,
    alike: Interner<ChainId>,
    pools: FxHashMap<u32, Id>,
}

impl CauseTables {
    /// A chain's number, or a pool's with its bits flipped.
    pub fn source(&mut self, builder: &mut Builder, source: CauseSource) -> i32 {
        match source {
            CauseSource::Chain(chain) => self.chain(builder, chain) as i32,
            CauseSource::Pool(at) => !(self.pool(builder, at) as i32),
        }
    }

    fn pool(&mut self, builder: &mut Builder, at: u32) -> Id {
        if let Some(id) = self.known.pools.get(&at) {
            return *id;
        }
        let pool = builder.symbols.profile.pool(at);
        for (chain, weight) in &pool.chains {
            let chain = self.chain(builder, *chain);
            self.shares.push(Share { chain, weight: *weight });
        }
        let (shares, samples, is_single) = (pool.chains.len(), pool.samples, pool.is_single);
        *self.known.pools.entry(at).or_insert(self.pools.push(PoolRow {
            shares,
            samples,
            is_single,
        }))
    }

    fn chain(&mut self, builder: &mut Builder, chain: ChainId) -> Id {
        if let Some(id) = self.known.chains.get(&chain) {
            return *id;
        }
        let profile = builder.symbols.profile;
        let pausing = profile.pausing_thread(chain).map(|it| process_name(profile.thread(it)));
        let row = ChainRow {
            steps: profile.steps(chain).into_iter().map(|it| self.step(builder, it)).collect(),
            ending: profile.ending(chain).map(|it| self.ending(builder, it)),
            paused_by: pausing.map(|it| builder.symbols.text(it)),
            alike: self.known.alike.id(profile.chain_like(chain)),
        };
        *self.known.chains.entry(chain).or_insert(self.chains.push(row))
    }

    fn step(&mut self, Builder { symbols, threads, .. }: &mut Builder, step: &Step) -> Id {
        let (profile, thread, stack) =
            (symbols.profile, step.wait.thread_id(), step.wait.stack_id());
        let key = (profile.own_stack(stack), step.kind.unwrap_or(WaitKind::Runnable));
        let place = || symbols.text(profile.call_site(key.0, key.1));
        let place = *self.known.places.entry(key).or_insert_with(place);
        self.steps.id(StepRow {
            thread: threads.id(symbols, thread),
            root: symbols.label(process_name(profile.thread(thread))),
            stack: symbols.stack(stack),
            kind: step.kind.map(|it| it as u8),
            label: step.label().map(|it| symbols.label(it)),
            place,
        })
    }

    fn ending(&mut self, Builder { symbols, .. }: &mut Builder, ending: Ending) -> Id {
        *self.known.endings.entry(ending).or_insert_with(|| {
            let (profile, unrecorded) = match ending {
                Ending::Unrecorded(thread) => (symbols.profile, Some(thread)),
                _ => (symbols.profile, None),
            };
            let label = profile.ending_label(ending);
            let process = unrecorded.map(|it| process_name(profile.thread(it)));
            self.endings.push(EndingRow {
                text: ending_text(profile, ending, &label).map(|it| symbols.text(it)),
                names: process.into_iter().chain([label]).map(|it| symbols.label(it)).collect(),
                advice: unrecorded.map(|it| symbols.text(unrecorded_advice(profile, it))),
                is_older_capture: ending == Ending::OlderCapture,
            })
        })
    }
}
