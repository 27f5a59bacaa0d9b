//! The report's events that are no waits, in a table for each source of them.

use super::symbols::Symbols;
use super::table::{Id, Table, row};
use super::thinning::Thinning;
use super::threads::Threads;
use crate::model::{Event, StackTail, StackView};
use serde::Serialize;

const MAX_EVENTS: usize = 500_000;

row!(EventRow {
    thread: Id,
    path: Id,
    /// From the start of the row before.
    start: i64,
    span: u64,
    weight: u64,
    sample_weight: u64,
    /// How many such events it stands for.
    scale: u64,
});

#[derive(Serialize)]
pub struct Source {
    name: &'static str,
    /// Those that it counts in.
    views: Vec<StackView>,
    events: Table<EventRow>,
}

/// What all of a report's tables are built with.
pub struct Builder<'a> {
    pub symbols: Symbols<'a>,
    pub threads: Threads,
    pub thinning: Thinning,
    pub sources: Vec<Source>,
}

/// Gives each time as its distance from the last, which takes fewer digits.
pub fn deltas() -> impl FnMut(u64) -> i64 {
    let mut last_ns = 0;
    move |ns| ns.wrapping_sub(std::mem::replace(&mut last_ns, ns)) as i64
}

impl Builder<'_> {
    /// Gives back what came with each of the events that it has kept.
    pub fn add_source<'a, T>(
        &mut self,
        name: &'static str,
        views: &[StackView],
        events: impl IntoIterator<Item = (Event<'a>, T)>,
    ) -> Vec<T> {
        // An event is several times the size of what is needed of it.
        let events = events.into_iter().map(|(it, more)| {
            let label = (it.tail != StackTail::Nothing).then(|| Box::new(it.tail));
            (it.ns, (it.thread, it.stack, label, it.times, it.sampling.sample_weight_ns), more)
        });
        let (mut rows, mut kept, mut delta) = (Table::default(), Vec::new(), deltas());
        for ((weight, event, more), scale) in self.thinning.thin(events, MAX_EVENTS, |it| it.0) {
            let (thread, stack, label, times, sample_weight) = event;
            let tail = label.map_or(StackTail::Nothing, |it| *it);
            rows.push(EventRow {
                thread: self.threads.id(&mut self.symbols, thread),
                path: self.symbols.path(thread, stack, tail, false),
                start: delta(times.start),
                span: times.end - times.start,
                weight,
                sample_weight,
                scale,
            });
            kept.push(more);
        }
        self.sources.push(Source { name, views: views.to_vec(), events: rows });
        kept
    }

    /// `folded_views` are those that the weights of any folded text were read for.
    pub fn add_time(&mut self, folded_views: &[StackView]) {
        use StackView::{Causes, Cpu, OffCpu, Wall};
        let (profile, alone) = (self.symbols.profile, |event| (event, ()));
        self.add_source("samples", &[Cpu, Wall, Causes], profile.cpu_samples().map(alone));
        self.add_source("folded", folded_views, profile.folded_lines().map(alone));
        let (mut short, mut running) = (Vec::new(), Vec::new());
        profile.time_without_stacks(true, |it| {
            if it.tail == StackTail::ShortWaits { &mut short } else { &mut running }.push(alone(it))
        });
        self.add_source("shortWaits", &[OffCpu, Wall, Causes], short);
        self.add_source("unsampled", &[Wall, Causes], running);
    }
}
