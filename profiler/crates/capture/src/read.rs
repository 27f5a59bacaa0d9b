//! Reading a capture from a file, or as much of it as a cut or damage has left.

use crate::append::MAX_NS;
use crate::capture::Capture;
use crate::framing::{Next, Reader};
use anyhow::{Context, Result, anyhow};
use hotwait_text::{counted, duration, thousands};
use std::io::Read;

impl Capture {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut reader = Reader::new(input)?;
        let first = reader.first_chunk()?;
        let damaged = |how| anyhow!("it is damaged: {how}\n  Copy or record it again.");
        let recording = first.recording.clone().filter(|it| it.period_ns <= 1_000_000_000);
        let recording = recording.context("it doesn't say what was recorded").map_err(damaged)?;
        let mut capture = Self::new(recording);
        capture.append(first).map_err(damaged)?;
        loop {
            match reader.next_chunk() {
                Next::End => break,
                _ if capture.is_whole => {
                    let warning = "more follows the capture's end, and is left out";
                    capture.warnings.push(warning.to_owned());
                    break;
                }
                Next::Chunk(chunk) => capture.append(*chunk).map_err(damaged)?,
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
            let symbols =
                chunk.symbols.into_iter().filter(|it| it.location_id().index() < locations);
            symbols.for_each(|symbol| self.set_symbol(symbol));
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framing::file_of;
    use crate::schema::*;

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
    fn every_changed_byte_is_repaired_and_reported() {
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
            assert_eq!(Vec::from_iter(read.symbols.keys()), [&crate::LocationId(0)]);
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
