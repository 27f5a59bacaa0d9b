//! The clock samples.

use crate::catalog::Catalog;
use crate::stacks::finish::Stacks;
use hotwait_capture::schema::Samples;
use hotwait_common::message::SampleKey;
use std::collections::BTreeMap;
use std::ops::Range;

type Counts = Vec<(SampleKey, u64)>;

#[derive(Default)]
pub struct SampleCollector {
    /// The time that the counts which are drained next cover.
    stretch: Range<u64>,
    /// Counts whose stacks have not all been finished.
    pending: Vec<(Range<u64>, Counts)>,
    pub in_kernel: u64,
    pub from_copies: u64,
    pub incomplete: u64,
    pub own: u64,
    pub without_stack: u64,
}

impl SampleCollector {
    pub fn end_stretch(&mut self, time_ns: u64) {
        self.stretch = self.stretch.end..time_ns.max(self.stretch.end);
    }

    pub fn add(&mut self, counts: Counts) {
        self.pending.push((self.stretch.clone(), counts));
    }

    pub fn resolve(&mut self, stacks: &mut Stacks, catalog: &mut Catalog) {
        for (stretch, counts) in &mut self.pending {
            // Sorted, the columns pack better.
            let mut found = BTreeMap::<(u32, u32), u64>::new();
            counts.retain(|(key, count)| {
                let Some(stack) = stacks.take(key.stack) else { return true };
                if stack.is_own {
                    self.own += count;
                    return false;
                }
                *(if key.stack.is_copy() { &mut self.from_copies } else { &mut self.in_kernel }) +=
                    count;
                self.incomplete += if stack.is_incomplete { *count } else { 0 };
                *found.entry((catalog.thread(&key.who), stack.number)).or_default() += count;
                false
            });
            if !found.is_empty() {
                let (threads, stacks) = found.keys().copied().unzip();
                let (start_ns, end_ns, counts) =
                    (stretch.start, stretch.end, found.into_values().collect());
                catalog.chunk.samples.push(Samples {
                    start_ns,
                    end_ns,
                    threads,
                    stacks,
                    counts,
                    grain: 0,
                });
            }
        }
        self.pending.retain(|(_, counts)| !counts.is_empty());
    }

    /// Counts what is still pending as lost.
    pub fn give_up(&mut self) {
        let counts = self.pending.drain(..).flat_map(|(_, counts)| counts);
        self.without_stack += counts.map(|(_, count)| count).sum::<u64>();
    }
}
