//! One recording, as the agent keeps and sends it: each of its chunks becomes a far smaller one.

use super::excerpt::Excerpt;
use super::glossary::Glossary;
use super::totals::Books;
use super::waits::{OpenWaits, Part};
use super::{samples, waits};
use crate::capture::Capture;
use crate::capture::schema::{Chunk, Recording};
use anyhow::Result;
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
