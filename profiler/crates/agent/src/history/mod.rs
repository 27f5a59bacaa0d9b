//! One recording, as the agent keeps and sends it: each of its chunks becomes a far smaller one, and each
//! of its parts a capture that opens alone.

mod causes;
mod definitions;
mod encoder;
mod ids;
mod open;
mod samples;
mod stacks;
mod tasks;
#[cfg(test)]
mod tests;
mod thin;
mod threads;
mod totals;
mod waits;

use anyhow::Result;
use definitions::Definitions;
use encoder::Encoder;
use hotwait_capture::Capture;
use hotwait_capture::schema::{Chunk, Recording};
use hotwait_record::InUse;
use ids::IdMap;
use open::{OpenWaits, Slice};
use std::ops::Range;
use totals::TotalsBuffer;

const LONGEST_RUNS: usize = 3;

/// Its times are the recording's, until they are written.
#[derive(Default)]
pub struct History {
    /// The file's.
    recording: Recording,
    pub file_start_ns: u64,
    file: Encoder,
    end_ns: u64,
    definitions: Definitions,
    open: OpenWaits,
    totals: TotalsBuffer,
    random: fastrand::Rng,
}

/// A chunk's events with the ids of [`Definitions`].
pub struct Interval {
    pub times: Range<u64>,
    samples: samples::Rows,
    waits: Vec<Slice>,
    /// All else.
    chunk: Chunk,
}

impl History {
    /// The first chunk of a file that begins where the last chunk ended.
    pub fn begin_file(&mut self, recording: Recording) -> Chunk {
        self.recording = Recording { is_summed: true, has_addresses: true, ..recording };
        (self.file_start_ns, self.file) = (self.end_ns, Encoder::default());
        if !self.recording.has_waits {
            self.open = OpenWaits::default();
        }
        self.totals.begin_file(self.end_ns, self.recording.has_waits);
        let first = Chunk {
            recording: Some(self.recording.clone()),
            end_ns: self.end_ns,
            waits: self.open.begin_file(self.end_ns),
            totals: self.totals.take(0),
            ..Chunk::default()
        };
        self.encode(first)
    }

    pub fn add(&mut self, mut chunk: Chunk) -> Interval {
        let times = std::mem::replace(&mut self.end_ns, chunk.end_ns)..chunk.end_ns;
        let definitions = &mut self.definitions;
        definitions.stacks.add(&mut chunk);
        definitions.threads.add(&mut chunk, times.start);
        self.totals.add(std::mem::take(&mut chunk.totals), &times, &mut definitions.threads);
        chunk.searches.clear();
        chunk.runs.sort_by_key(|run| std::cmp::Reverse(run.length_ns));
        chunk.runs.truncate(LONGEST_RUNS);
        // A few are still on their way when the scheduler's probes are detached.
        if !self.recording.has_waits {
            (chunk.waits, chunk.task_waits, chunk.causes) = Default::default();
        }
        let waits = std::mem::take(&mut chunk.waits);
        definitions.apply(&mut chunk);
        let samples = samples::summed(&std::mem::take(&mut chunk.samples));
        let waits = self.open.slice(waits, times.end, definitions);
        chunk.warnings.extend(definitions.stacks.take_warning());
        Interval { times, samples, waits, chunk }
    }

    /// With every sum as it was recorded.
    pub fn capture_of(&self, interval: &Interval) -> Result<Capture> {
        let Range { start, end } = interval.times;
        let start_unix_ns = self.recording.start_unix_ns + (start - self.file_start_ns);
        let (times, waits) = (0..end - start, interval.waits.iter().filter(|it| it.weight_ns > 0));
        let events = Chunk {
            end_ns: times.end,
            samples: vec![samples::columns(&interval.samples, times.clone())],
            waits: waits.map(|it| waits::spread(it.wait, it.weight_ns, &times)).collect(),
            ..Chunk::default()
        };
        let recording = Recording { start_unix_ns, has_addresses: false, ..self.recording.clone() };
        let mut capture = Capture::new(recording);
        capture
            .advance(Encoder::of_whole_functions().encode(events, &self.definitions), u64::MAX)?;
        Ok(capture)
    }

    /// The next chunk of the file. It has about `rows` rows of samples, and a third as many
    /// each of threads' waits, of tasks', and of their causes.
    pub fn chunk_of(&mut self, interval: Interval, rows: usize) -> Chunk {
        let Interval { times, samples, waits, chunk } = interval;
        let (definitions, random) = (&self.definitions, &mut self.random);
        let waits::Rows { own, groups } =
            waits::choose(&waits, rows / 3, self.file_start_ns, definitions);
        own.iter()
            .filter(|it| it.1.is_open)
            .for_each(|(key, row)| self.open.note_row(*key, row.start_ns));
        let own = Vec::from_iter(own.into_iter().map(|(_, row)| row));
        let sums = waits::downsample(
            &groups,
            (rows / 3).saturating_sub(own.len()).max(rows / 6),
            times.clone(),
            definitions,
            random,
        );
        let events = Chunk {
            task_waits: tasks::downsample(&chunk.task_waits, rows / 3, &times, definitions, random),
            samples: Vec::from_iter(
                (!samples.is_empty())
                    .then(|| samples::downsample(samples, rows, times, definitions, random)),
            ),
            causes: Vec::from_iter(causes::downsample(
                &chunk.causes,
                &own,
                rows / 3,
                &definitions.threads,
                random,
            )),
            waits: [sums, own].concat(),
            totals: self.totals.take(if chunk.is_last { usize::MAX } else { rows / 24 }),
            ..chunk
        };
        self.encode(events)
    }

    pub fn keep_only(&mut self, in_use: &InUse) {
        let mut held = InUse::default();
        self.open.waits().for_each(|wait| held.add_wait(wait));
        held.threads.extend(self.totals.threads());
        self.definitions.stacks.keep_only(in_use, &held);
        self.definitions.threads.keep_only(in_use, &held);
        self.file.keep_only(&self.definitions);
    }

    /// Gives the events the file's times and ids. The totals have its times already.
    fn encode(&mut self, mut events: Chunk) -> Chunk {
        let in_file = |ns: u64| ns.saturating_sub(self.file_start_ns);
        events.end_ns = in_file(events.end_ns);
        for it in &mut events.samples {
            (it.start_ns, it.end_ns) = (in_file(it.start_ns), in_file(it.end_ns));
        }
        events
            .waits
            .iter_mut()
            .chain(&mut events.task_waits)
            .for_each(|it| it.start_ns = in_file(it.start_ns));
        for it in events.causes.iter_mut().flat_map(|it| &mut it.groups) {
            let start_ns = in_file(it.start_ns);
            (it.start_ns, it.span_ns) = (start_ns, in_file(it.times().end) - start_ns);
        }
        for it in &mut events.runs {
            it.earlier_ns = self.file_start_ns.saturating_sub(it.start_ns).min(it.length_ns);
            (it.start_ns, it.length_ns) = (in_file(it.start_ns), it.length_ns - it.earlier_ns);
        }
        self.file.encode(events, &self.definitions)
    }
}
