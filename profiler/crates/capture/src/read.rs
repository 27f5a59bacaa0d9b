//! A whole capture in memory. Every number in it has been checked to refer to something.

use crate::framing::{Next, Reader};
use crate::schema::*;
use anyhow::{Context, Result, anyhow, ensure};
use hotwait_text::{counted, duration, thousands};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::Read;
use std::ops::Range;

/// Three years. Nothing that is longer is believed, so that sums of times can't overflow quietly.
const MAX_NS: u64 = 100_000_000_000_000_000;
/// Far deeper than any recorder writes; a damaged file could make every stack as deep as all.
pub const MAX_DEPTH: u16 = 1 << 14;

/// The state of the recording at a chunk's end.
#[derive(Clone)]
pub struct Tick {
    pub end_ns: u64,
    pub health: Health,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub parent: u32,
    pub location: u32,
    pub depth: u16,
    pub is_incomplete: bool,
}

/// What came from one file.
#[derive(Clone, Default)]
pub struct Part {
    pub recording: Recording,
    /// Where it lies in the whole.
    pub times: Range<u64>,
    /// Its samples count nanoseconds, and its locations are frames as the text has them.
    pub is_folded: bool,
    pub first_thread: u32,
    pub first_location: u32,
}

#[derive(Clone, Default)]
pub struct Capture {
    pub recording: Recording,
    pub end_ns: u64,
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub cgroups: Vec<Cgroup>,
    pub threads: Vec<Thread>,
    pub commands: Vec<Command>,
    pub samples: Vec<Samples>,
    /// Those that are still open have their length up to the capture's end.
    pub waits: Vec<Wait>,
    pub runs: Vec<Run>,
    pub totals: Vec<Totals>,
    pub measured: Measured,
    pub ticks: Vec<Tick>,
    /// By location.
    pub symbols: FxHashMap<u32, Symbol>,
    /// By module.
    pub searches: FxHashMap<u32, Vec<Candidate>>,
    pub warnings: Vec<String>,
    /// Whether the recorder wrote its last chunk.
    pub is_whole: bool,
    /// A warning, where a part of the file could not be read. It is among the `warnings` too.
    pub damage: Option<String>,
    /// At least one, in order of time.
    pub parts: Vec<Part>,
    pub stacks: Vec<Node>,
}

impl Capture {
    pub fn new(recording: Recording) -> Self {
        let part = Part { recording: recording.clone(), ..Part::default() };
        Self { recording, parts: vec![part], ..Self::default() }
    }

    pub fn read(input: impl Read) -> Result<Self> {
        let mut reader = Reader::new(input)?;
        let first = reader.first_chunk()?;
        let damaged = |how| anyhow!("it is damaged: {how}\n  Copy or record it again.");
        let recording = first.recording.clone().filter(|it| it.period_ns <= 1_000_000_000);
        let recording = recording.context("it doesn't say what was recorded").map_err(damaged)?;
        let mut capture = Self::new(recording);
        capture.add(first).map_err(damaged)?;
        loop {
            match reader.next_chunk() {
                Next::End => break,
                _ if capture.is_whole => {
                    let warning = "more follows the capture's end, and is left out";
                    capture.warnings.push(warning.to_owned());
                    break;
                }
                Next::Chunk(chunk) => capture.add(*chunk).map_err(damaged)?,
                Next::Damage { at } => {
                    capture.salvage(&mut reader, at);
                    break;
                }
            }
        }
        capture.close_open_waits();
        if reader.repairs > 0 {
            capture.warnings.push(format!(
                "the capture was damaged in {}, and was repaired from its checksums",
                counted(reader.repairs, "byte")
            ));
        }
        if capture.is_cut() {
            capture.warnings.push(format!(
                "the capture is cut short: its recorder was killed or is still running, or the file \
                 is not all there. This shows its first {}",
                duration(capture.end_ns)
            ));
        }
        Ok(capture)
    }

    /// If so, the last of the warnings that reading gave says it.
    pub fn is_cut(&self) -> bool {
        !self.is_whole && self.damage.is_none()
    }

    /// Things are numbered in the order of their definitions, so after a lost chunk no new number can
    /// be trusted, and no event. What later chunks say of the numbers from before still holds.
    fn salvage(&mut self, reader: &mut Reader<impl Read>, at: u64) {
        let (locations, modules) = (self.locations.len(), self.modules.len());
        let mut recorded_ns = self.end_ns;
        loop {
            let chunk = match reader.next_chunk() {
                Next::Damage { .. } => continue,
                Next::Chunk(chunk) if chunk.recording.is_none() => *chunk,
                // Or another capture's start.
                _ => break,
            };
            let symbols = chunk.symbols.into_iter().filter(|it| (it.location as usize) < locations);
            self.symbols.extend(symbols.map(|symbol| (symbol.location, symbol)));
            let searches = chunk.searches.into_iter().filter(|it| (it.module as usize) < modules);
            self.searches.extend(searches.map(|it| (it.module, it.candidates)));
            recorded_ns = chunk.end_ns.clamp(recorded_ns, MAX_NS);
        }
        let whole = (recorded_ns > self.end_ns).then(|| format!(" of {}", duration(recorded_ns)));
        self.damage = Some(format!(
            "the capture is damaged after byte {}. This shows only what precedes that: its first {}{}",
            thousands(at),
            duration(self.end_ns),
            whole.unwrap_or_default()
        ));
        self.warnings.extend(self.damage.clone());
    }

    /// A stack's locations, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(self.node(stack), |node| self.node(node.parent))
            .map(|node| node.location)
    }

    /// The stack without its leaf.
    pub fn callers_of(&self, stack: u32) -> u32 {
        self.node(stack).map_or(0, |node| node.parent)
    }

    /// By stack: what `extend` makes of its caller's value and its own location.
    pub fn fold_stacks<T: Copy + Default>(&self, extend: impl Fn(T, u32) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.stacks.len() + 1);
        values.push(T::default());
        for node in &self.stacks {
            values.push(extend(values[node.parent as usize], node.location));
        }
        values
    }

    /// Why a stack did not reach its root, if it didn't.
    pub fn reason_of(&self, stack: u32) -> Option<&str> {
        self.node(stack).filter(|node| node.is_incomplete)?;
        Some(&self.locations[self.stack(stack).last()? as usize].name)
    }

    pub fn health(&self) -> Health {
        self.ticks.last().map(|tick| tick.health.clone()).unwrap_or_default()
    }

    pub fn cgroup_of(&self, thread: &Thread) -> Option<&Cgroup> {
        self.cgroups.get(thread.cgroup? as usize)
    }

    pub fn part_of(&self, thread: u32) -> &Part {
        &self.parts[self.parts.partition_point(|part| part.first_thread <= thread) - 1]
    }

    pub fn is_folded_frame(&self, location: u32) -> bool {
        self.parts[self.parts.partition_point(|part| part.first_location <= location) - 1].is_folded
    }

    pub fn is_all_folded(&self) -> bool {
        self.parts.iter().all(|part| part.is_folded)
    }

    pub fn node(&self, stack: u32) -> Option<Node> {
        self.stacks.get(stack.checked_sub(1)? as usize).copied()
    }

    pub fn add(&mut self, mut chunk: Chunk) -> Result<()> {
        ensure!(!self.is_whole, "more follows its last chunk");
        ensure!(
            (self.end_ns..MAX_NS).contains(&chunk.end_ns),
            "its time runs backwards, or for years"
        );
        self.modules.append(&mut chunk.modules);
        self.cgroups.append(&mut chunk.cgroups);
        let mut cgroups = chunk.threads.iter().filter_map(|thread| thread.cgroup);
        ensure!(cgroups.all(|it| (it as usize) < self.cgroups.len()), "a cgroup is missing");
        self.threads.append(&mut chunk.threads);
        for location in &chunk.locations {
            let is_in_file =
                matches!(location.kind(), LocationKind::Native | LocationKind::Variable);
            ensure!(
                !is_in_file || (location.module as usize) < self.modules.len(),
                "a module is missing"
            );
        }
        self.locations.append(&mut chunk.locations);
        ensure!(
            chunk.stack_parents_back.len() == chunk.stack_locations.len(),
            "a stack is half there"
        );
        for (back, location) in chunk.stack_parents_back.iter().zip(&chunk.stack_locations) {
            let parent = (self.stacks.len() as u32 + 1).checked_sub(*back).filter(|_| *back > 0);
            let parent = parent.context("a stack's caller is missing")?;
            let depth = self.node(parent).map_or(1, |node| node.depth + 1);
            ensure!(self.has_location(*location) && depth < MAX_DEPTH, "a stack is impossible");
            let is_reason =
                || self.locations[*location as usize].kind() == LocationKind::Incomplete;
            let is_incomplete = self.node(parent).map_or_else(is_reason, |node| node.is_incomplete);
            self.stacks.push(Node { parent, location: *location, depth, is_incomplete });
        }
        ensure!(
            self.is_consistent(&chunk),
            "an event names what isn't there, or an impossible time"
        );
        self.end_ns = chunk.end_ns;
        self.parts[0].times.end = chunk.end_ns;
        self.samples.append(&mut chunk.samples);
        self.waits.append(&mut chunk.waits);
        self.runs.append(&mut chunk.runs);
        self.totals.append(&mut chunk.totals);
        self.measured.append(chunk.measured.unwrap_or_default());
        self.ticks.extend(chunk.health.map(|health| Tick { end_ns: chunk.end_ns, health }));
        self.symbols.extend(chunk.symbols.into_iter().map(|symbol| (symbol.location, symbol)));
        self.commands.append(&mut chunk.commands);
        self.searches.extend(chunk.searches.into_iter().map(|it| (it.module, it.candidates)));
        self.warnings.append(&mut chunk.warnings);
        self.is_whole = chunk.is_last;
        Ok(())
    }

    fn has_location(&self, location: u32) -> bool {
        (location as usize) < self.locations.len()
    }

    fn is_consistent(&self, chunk: &Chunk) -> bool {
        let thread = |thread: &u32| (*thread as usize) < self.threads.len();
        let stack = |stack: &u32| *stack as usize <= self.stacks.len();
        let times = |times: &[u64]| times.iter().all(|time| *time < MAX_NS);
        let samples = |it: &Samples| {
            [it.stacks.len(), it.counts.len()] == [it.threads.len(); 2]
                && it.threads.iter().all(thread)
                && it.stacks.iter().all(stack)
                && it.counts.iter().all(|count| *count <= u32::MAX.into())
                && it.start_ns <= it.end_ns
                && times(&[it.end_ns])
        };
        let wait = |it: &Wait| {
            thread(&it.thread)
                && stack(&it.stack)
                && times(&[it.start_ns, it.length_ns, it.sampled_weight_ns, it.span_ns])
                && it
                    .waker
                    .is_none_or(|waker| stack(&waker.stack) && waker.thread.iter().all(thread))
                && it.holder.and_then(|holder| holder.thread).iter().all(thread)
                && it.futex.and_then(|futex| futex.variable).is_none_or(|it| self.has_location(it))
        };
        let run = |it: &Run| {
            thread(&it.thread) && stack(&it.stack) && times(&[it.start_ns, it.length_ns])
        };
        let totals = |it: &Totals| {
            thread(&it.thread)
                && it.from_ns <= it.time_ns
                && times(&[
                    it.time_ns,
                    it.running_ns,
                    it.runnable_ns,
                    it.blocked_ns,
                    it.discarded_ns,
                    it.summed_ns,
                ])
        };
        let is_event = |who, what, when| thread(&who) && stack(&what) && times(&[when]);
        let measured = |it: &Measured| {
            it.is_consistent(&self.measured, self.recording.counters.len(), is_event)
        };
        chunk.samples.iter().all(samples)
            && chunk.measured.iter().all(measured)
            && chunk.waits.iter().all(wait)
            && chunk.runs.iter().all(run)
            && chunk.totals.iter().all(totals)
            && chunk.commands.iter().all(|command| thread(&command.thread))
            && chunk.symbols.iter().all(|symbol| self.has_location(symbol.location))
    }

    pub fn close_open_waits(&mut self) {
        let threads = &self.threads;
        let identity = |wait: &Wait| {
            let thread = &threads[wait.thread as usize];
            (thread.tid, thread.serial, wait.start_ns)
        };
        let mut open: FxHashSet<_> =
            self.waits.iter().filter(|it| it.is_open && it.span_ns == 0).map(identity).collect();
        for closed in self.waits.iter().filter(|wait| !wait.is_open) {
            open.remove(&identity(closed));
        }
        self.waits.retain_mut(|wait| {
            if !wait.is_open || wait.span_ns != 0 {
                return true;
            }
            wait.length_ns = self.end_ns.saturating_sub(wait.start_ns);
            open.remove(&identity(wait))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framing::file_of;

    fn chunks() -> Vec<Chunk> {
        let open = Wait { start_ns: 100, length_ns: 900, is_open: true, ..Wait::default() };
        let recording = Some(Recording::default());
        vec![
            Chunk { recording, threads: vec![Thread::default()], ..Chunk::default() },
            Chunk { end_ns: 1000, waits: vec![open], ..Chunk::default() },
            Chunk { end_ns: 2000, ..Chunk::default() },
            Chunk {
                end_ns: 3000,
                waits: vec![Wait { length_ns: 2400, is_open: false, ..open }],
                is_last: true,
                ..Chunk::default()
            },
        ]
    }

    #[test]
    fn every_cut_gives_the_whole_chunks_before_it() {
        let (chunks, file) = (chunks(), file_of(&chunks()));
        for length in 0..=file.len() {
            let whole =
                (1..=chunks.len()).rfind(|count| file_of(&chunks[..*count]).len() <= length);
            let read = Capture::read(&file[..length]).ok();
            assert_eq!(
                read.as_ref().map(|it| it.end_ns),
                whole.map(|count| chunks[count - 1].end_ns)
            );
            assert!(read.is_none_or(|it| it.warnings.is_empty() == (length == file.len())));
        }
    }

    #[test]
    fn every_changed_byte_is_put_right_and_reported() {
        const VERSION_AT: usize = 8;
        let file = file_of(&chunks());
        let waits = Capture::read(&file[..]).unwrap().waits;
        for at in (0..file.len()).filter(|at| *at != VERSION_AT) {
            for bits in [1, 2, 4, 8, 16, 32, 64, 128, 0x5a, 0xff] {
                let mut damaged = file.clone();
                damaged[at] ^= bits;
                let read = Capture::read(&damaged[..]).unwrap();
                assert!(read.is_whole && read.waits == waits, "byte {at}");
                assert!(read.warnings[0].contains("damaged in 1 byte"));
            }
        }
    }

    #[test]
    fn a_lost_chunk_lends_its_numbers_to_no_other() {
        let second = |number: u32| Chunk {
            end_ns: u64::from(number + 1) * 1000,
            threads: vec![Thread { tid: number, ..Thread::default() }],
            locations: vec![Location { kind: LocationKind::Jit.into(), ..Location::default() }],
            runs: vec![Run { thread: number.min(1), ..Run::default() }],
            ..Chunk::default()
        };
        let name = |location| Symbol { location, function_start: Some(7), ..Symbol::default() };
        let symbols = (0..3).map(name).collect();
        let chunks = [
            Chunk { recording: Some(Recording::default()), ..second(0) },
            second(1),
            second(2),
            Chunk { end_ns: 3000, symbols, is_last: true, ..Chunk::default() },
        ];
        let [start, end] = [1, 2].map(|count| file_of(&chunks[..count]).len());
        for at in start..end - 3 {
            let mut damaged = file_of(&chunks);
            damaged[at..at + 4].iter_mut().for_each(|byte| *byte ^= 0xa5);
            let read = Capture::read(&damaged[..]).unwrap();
            assert!(!read.is_whole && !read.is_cut());
            assert_eq!((read.end_ns, read.threads.len(), read.runs.len()), (1000, 1, 1));
            assert_eq!(Vec::from_iter(read.symbols.keys()), [&0]);
            assert!(read.warnings.iter().any(|it| it.ends_with(&format!("of {}", duration(3000)))));
        }
    }

    #[test]
    fn zeros_after_a_crash_are_a_cut() {
        let file = [file_of(&chunks()[..2]), vec![0; 5000]].concat();
        assert_eq!(Capture::read(&file[..]).unwrap().end_ns, 1000);
    }

    #[test]
    fn an_open_wait_lasts_to_the_end_or_until_it_is_closed() {
        let lengths = |count| {
            let capture = Capture::read(&file_of(&chunks()[..count])[..]).unwrap();
            capture.waits.iter().map(|wait| wait.length_ns).collect::<Vec<_>>()
        };
        assert_eq!(lengths(3), [1900]);
        assert_eq!(lengths(4), [2400]);
    }

    #[test]
    fn a_number_that_refers_to_nothing_is_refused() {
        let wrong = [
            Chunk { waits: vec![Wait { stack: 1, ..Wait::default() }], ..Chunk::default() },
            Chunk { runs: vec![Run { thread: 1, ..Run::default() }], ..Chunk::default() },
            Chunk { stack_parents_back: vec![1], stack_locations: vec![0], ..Chunk::default() },
            Chunk { locations: vec![Location::default()], ..Chunk::default() },
            Chunk {
                threads: vec![Thread { cgroup: Some(0), ..Thread::default() }],
                ..Chunk::default()
            },
            Chunk {
                commands: vec![Command { thread: 1, ..Command::default() }],
                ..Chunk::default()
            },
            Chunk {
                samples: vec![Samples { counts: vec![1], ..Samples::default() }],
                ..Chunk::default()
            },
        ];
        for chunk in wrong {
            let error = Capture::read(&file_of(&[chunks().remove(0), chunk])[..]).err().unwrap();
            assert!(error.to_string().contains("damaged"), "{error}");
        }
    }
}
