//! One recording, as the agent keeps and sends it: each of its chunks becomes a far smaller one.

use crate::excerpt::Excerpt;
use crate::glossary::Glossary;
use crate::totals::Books;
use crate::waits::{OpenWaits, Part};
use crate::{samples, waits};
use anyhow::Result;
use hotwait_capture::Capture;
use hotwait_capture::schema::{Chunk, Recording};
use std::ops::Range;

const LONGEST_RUNS: usize = 3;

#[derive(Default)]
pub struct History {
    recording: Recording,
    end_ns: u64,
    glossary: Glossary,
    open: OpenWaits,
    books: Books,
    file: Excerpt,
    random: fastrand::Rng,
}

/// A chunk's events in the glossary's numbers.
pub struct Interval {
    pub times: Range<u64>,
    samples: samples::Rows,
    waits: Vec<Part>,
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
        let glossary = &mut self.glossary;
        glossary.add(&mut chunk, times.start);
        self.books.add(std::mem::take(&mut chunk.totals), &times, glossary);
        chunk.searches.clear();
        chunk.runs.sort_by_key(|run| std::cmp::Reverse(run.length_ns));
        chunk.runs.truncate(LONGEST_RUNS);
        chunk.runs.iter_mut().for_each(|run| {
            (run.thread, run.stack) = (glossary.thread(run.thread), glossary.stack(run.stack))
        });
        let samples = samples::summed(&std::mem::take(&mut chunk.samples), glossary);
        let waits = self.open.parts(std::mem::take(&mut chunk.waits), times.end, glossary);
        Interval { times, samples, waits, chunk }
    }

    /// With every sum as it was recorded.
    pub fn capture_of(&self, interval: &Interval) -> Result<Capture> {
        let Range { start, end } = interval.times;
        let (times, start_unix_ns) = (0..end - start, self.recording.start_unix_ns + start);
        let events = Chunk {
            end_ns: times.end,
            samples: vec![samples::columns(&interval.samples, times.clone())],
            waits: interval.waits.iter().map(|part| waits::spread(*part, &times)).collect(),
            ..Chunk::default()
        };
        let mut capture = Capture::new(Recording { start_unix_ns, ..self.recording.clone() });
        capture.advance(Excerpt::default().complete(events, &self.glossary), u64::MAX)?;
        Ok(capture)
    }

    /// The next chunk of the file. It has about `rows` rows of samples, and a third as many of waits.
    pub fn chunk_of(&mut self, interval: Interval, rows: usize) -> Chunk {
        let Interval { times, samples, waits, chunk } = interval;
        let (glossary, random) = (&self.glossary, &mut self.random);
        let events = Chunk {
            samples: Vec::from_iter(
                (!samples.is_empty())
                    .then(|| samples::fit(samples, rows, times.clone(), glossary, random)),
            ),
            waits: waits::fit(&waits, rows / 3, times, glossary, random),
            totals: self.books.take(if chunk.is_last { usize::MAX } else { rows / 24 }),
            ..chunk
        };
        self.file.complete(events, glossary)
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
            assert!(history.glossary.threads.len() < 1000, "{}", history.glossary.threads.len());
        }
        let mut found = BTreeMap::<_, u64>::new();
        for (thread, running_ns) in last_totals {
            *found.entry(written[thread as usize].process_name.clone()).or_default() += running_ns;
        }
        assert!(found == expected);
    }
}
