//! One recording, as the agent keeps and sends it: each of its chunks becomes a far smaller one.

mod causes;
mod definitions;
mod encoder;
mod ids;
mod samples;
mod stacks;
mod thin;
mod threads;
mod totals;
mod waits;

use anyhow::Result;
use definitions::Definitions;
use encoder::Encoder;
use hotwait_capture::Capture;
use hotwait_capture::schema::{Chunk, Recording};
use ids::IdMap;
use std::ops::Range;
use totals::TotalsBuffer;
use waits::{OpenWaits, WeightedWait};

const LONGEST_RUNS: usize = 3;

#[derive(Default)]
pub struct History {
    recording: Recording,
    end_ns: u64,
    definitions: Definitions,
    open: OpenWaits,
    totals: TotalsBuffer,
    file: Encoder,
    random: fastrand::Rng,
}

/// A chunk's events with the ids of [`Definitions`].
pub struct Interval {
    pub times: Range<u64>,
    samples: samples::Rows,
    waits: Vec<WeightedWait>,
    /// All else.
    chunk: Chunk,
}

impl History {
    pub fn add(&mut self, mut chunk: Chunk) -> Interval {
        if let Some(recording) = &mut chunk.recording {
            recording.is_summed = true;
            self.recording = recording.clone();
        }
        let times = std::mem::replace(&mut self.end_ns, chunk.end_ns)..chunk.end_ns;
        let definitions = &mut self.definitions;
        definitions.stacks.add(&mut chunk);
        definitions.threads.add(&mut chunk, times.start);
        self.totals.add(std::mem::take(&mut chunk.totals), &times, &mut definitions.threads);
        chunk.searches.clear();
        chunk.runs.sort_by_key(|run| std::cmp::Reverse(run.length_ns));
        chunk.runs.truncate(LONGEST_RUNS);
        let waits = std::mem::take(&mut chunk.waits);
        definitions.apply(&mut chunk);
        let samples = samples::summed(&std::mem::take(&mut chunk.samples));
        let waits = self.open.slice(waits, times.end, definitions);
        Interval { times, samples, waits, chunk }
    }

    /// With every sum as it was recorded.
    pub fn capture_of(&self, interval: &Interval) -> Result<Capture> {
        let Range { start, end } = interval.times;
        let (times, start_unix_ns) = (0..end - start, self.recording.start_unix_ns + start);
        let events = Chunk {
            end_ns: times.end,
            samples: vec![samples::columns(&interval.samples, times.clone())],
            waits: interval.waits.iter().map(|wait| waits::spread(*wait, &times)).collect(),
            ..Chunk::default()
        };
        let mut capture = Capture::new(Recording { start_unix_ns, ..self.recording.clone() });
        capture.advance(Encoder::default().encode(events, &self.definitions), u64::MAX)?;
        Ok(capture)
    }

    /// The next chunk of the file. It has about `rows` rows of samples, and a third as many
    /// each of waits and of their causes.
    pub fn chunk_of(&mut self, interval: Interval, rows: usize) -> Chunk {
        let Interval { times, samples, waits, chunk } = interval;
        let (threads, random) = (&self.definitions.threads, &mut self.random);
        let events = Chunk {
            samples: Vec::from_iter(
                (!samples.is_empty())
                    .then(|| samples::downsample(samples, rows, times.clone(), threads, random)),
            ),
            waits: waits::downsample(&waits, rows / 3, times, threads, random),
            causes: Vec::from_iter(causes::downsample(&chunk.causes, rows / 3, threads, random)),
            totals: self.totals.take(if chunk.is_last { usize::MAX } else { rows / 24 }),
            ..chunk
        };
        self.file.encode(events, &self.definitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_capture::schema::{Thread, ThreadState, Totals};
    use std::collections::BTreeMap;

    /// Fifty new names come in each interval, and come again in the next and much later.
    #[test]
    fn names_that_come_and_go_keep_their_time_and_take_no_more_memory() {
        let (mut history, mut expected) = (History::default(), BTreeMap::<_, u64>::new());
        let (mut written, mut last_totals) = (Vec::new(), BTreeMap::new());
        for interval in 0..60u32 {
            let start_ns = u64::from(interval) * 1000;
            let mut chunk =
                Chunk { end_ns: start_ns + 1000, is_last: interval == 59, ..Chunk::default() };
            for nth in 0..100 {
                let (thread, running_ns) = (interval * 100 + nth, u64::from(nth + 1));
                let process_name = format!("job{}", interval % 30 * 50 + nth).into_bytes();
                *expected.entry(process_name.clone()).or_default() += running_ns;
                let (pid, tid) = (thread + 1, thread + 1);
                chunk.threads.push(Thread { pid, tid, process_name, ..Thread::default() });
                chunk.totals.push(Totals {
                    thread,
                    from_ns: start_ns + 1,
                    time_ns: start_ns + 500,
                    running_ns,
                    state: ThreadState::Ended.into(),
                    ..Totals::default()
                });
            }
            let interval = history.add(chunk);
            let chunk = history.chunk_of(interval, 300);
            written.extend(chunk.threads);
            last_totals.extend(chunk.totals.iter().map(|it| (it.thread, it.running_ns)));
            assert!(
                history.definitions.threads.all.len() < 1000,
                "{}",
                history.definitions.threads.all.len()
            );
        }
        let mut found = BTreeMap::<_, u64>::new();
        for (thread, running_ns) in last_totals {
            *found.entry(written[thread as usize].process_name.clone()).or_default() += running_ns;
        }
        assert!(found == expected);
    }
}
