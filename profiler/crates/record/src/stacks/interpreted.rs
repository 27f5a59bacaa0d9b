//! An interpreter's frames: naming them, and interleaving them with the native ones.

use super::AFTER_FAILURE;
use crate::generational::GenerationalMap;
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::{CodeId, Entry, Frame, FrameKind, Incomplete};
use hotwait_common::interpreter::CodeMessage;
use hotwait_runtimes::Code;
use hotwait_sys::files;
use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::Instant;

/// The frames that one native frame runs, leaf first.
#[derive(Clone)]
pub struct Run {
    pub locations: Vec<LocationId>,
    pub entry: Entry,
    /// The same for those of one interpreter.
    interpreter: u32,
}

#[derive(Default)]
pub struct Interpreted {
    codes: GenerationalMap<CodeId, Rc<Code>>,
    /// By first line and the addresses of the parts, which forks share. `None` where several have been.
    by_address: GenerationalMap<(u32, [u64; 3]), Option<Rc<Code>>>,
    /// `None` for the interpreter's own code.
    locations: GenerationalMap<Frame, Option<LocationId>>,
    /// When a process's memory did not come in time. None is read for a while after that.
    hung: Cell<Option<Instant>>,
}

impl Interpreted {
    pub fn add_code(&mut self, message: &CodeMessage) {
        let read = |address, bytes| self.read_memory(message.pid, address, bytes);
        let code = hotwait_runtimes::decode_code(message, &read);
        self.remember(message, code.into());
    }

    fn remember(&mut self, message: &CodeMessage, mut code: Rc<Code>) {
        // A fork's page can't be read while the kernel copies it, and the fork may be gone by now.
        let place = (message.first_line, message.objects.map(|it| it.address));
        match self.by_address.renew(&place) {
            None if code.is_whole() => self.by_address.insert(place, Some(code.clone())),
            Some(Some(known)) if code.is_part_of(&known) => code = known,
            Some(Some(_)) => self.by_address.insert(place, None),
            _ => {}
        }
        self.codes.insert(message.id, code);
    }

    pub fn count(&self) -> usize {
        self.codes.count()
    }

    pub fn rotate(&mut self) {
        self.codes.rotate();
        self.by_address.rotate();
        self.locations.rotate();
    }

    pub fn held_locations(&self) -> impl Iterator<Item = LocationId> {
        self.locations.values().flatten().copied()
    }

    /// `frames` are those that follow a stack's native ones. `language` is asked only about code
    /// whose names never arrived.
    pub fn runs(
        &mut self,
        frames: &[Frame],
        language: &dyn Fn() -> Option<&'static str>,
        interner: &mut Interner,
    ) -> Vec<Run> {
        let (mut runs, mut locations, mut interpreter) = (Vec::new(), Vec::new(), 0);
        for frame in frames.iter().chain([&Frame::entry(Entry::NEXT_INTERPRETER)]) {
            match frame.kind() {
                FrameKind::Entry(entry) => {
                    if matches!(entry, Entry::Cut(_)) || !locations.is_empty() {
                        let locations = std::mem::take(&mut locations);
                        runs.push(Run { locations, entry, interpreter });
                    }
                    interpreter += u32::from(entry == Entry::NEXT_INTERPRETER);
                }
                FrameKind::Interpreted(code, instruction) => {
                    locations.extend(self.location(*frame, code, instruction, language, interner));
                }
                _ => {}
            }
        }
        runs
    }

    fn location(
        &mut self,
        frame: Frame,
        code: CodeId,
        instruction: u32,
        language: &dyn Fn() -> Option<&'static str>,
        interner: &mut Interner,
    ) -> Option<LocationId> {
        self.locations.get(&frame).unwrap_or_else(|| {
            let code = self.codes.get(&code).unwrap_or_else(|| Code::unknown(language()).into());
            let location = (!code.is_hidden).then(|| {
                interner.function(hotwait_symbolize::stored(code.frame_at(instruction)), true)
            });
            self.locations.insert(frame, location);
            location
        })
    }

    fn read_memory(&self, pid: u32, address: u64, bytes: usize) -> Option<Vec<u8>> {
        let read = move || {
            let mut content = vec![0; bytes];
            File::open(format!("/proc/{pid}/mem"))
                .ok()?
                .read_exact_at(&mut content, address)
                .ok()?;
            Some(content)
        };
        let may_read = self.hung.get().is_none_or(|since| since.elapsed() >= AFTER_FAILURE);
        let answer = may_read.then(|| files::with_timeout(files::TIMEOUT, read))?;
        self.hung.set(answer.is_none().then(Instant::now));
        answer?
    }
}

/// Puts each run in the place of the native frame that runs it. Where that is not known, it is the
/// next one that `is_evaluator`. Returns the frames, leaf first, and why they end too soon if they do.
pub fn interleave(
    natives: &[LocationId],
    runs: &[Run],
    is_evaluator: impl Fn(LocationId) -> bool,
) -> (Vec<LocationId>, Option<Incomplete>) {
    let (mut interleaved, mut next) = (Vec::new(), 0);
    for run in innermost_first(runs) {
        let rest = &natives[next..];
        let place = match run.entry {
            Entry::Frame(index) => (index as usize).checked_sub(next).filter(|it| *it < rest.len()),
            _ => rest.iter().position(|location| is_evaluator(*location)),
        };
        let cut = if let Entry::Cut(reason) = run.entry { Some(reason) } else { None };
        // Behind a cut, native frames may as well be callers as callees.
        let is_passed = matches!(run.entry, Entry::Frame(index) if (index as usize) < next);
        let callees = place.unwrap_or(if cut.is_some() || is_passed { 0 } else { rest.len() });
        interleaved.extend(rest[..callees].iter().chain(&run.locations));
        if cut.is_some() {
            interleaved.extend(rest.get(callees).filter(|_| run.locations.is_empty()));
            return (interleaved, cut);
        }
        next += callees + usize::from(place.is_some());
    }
    interleaved.extend(&natives[next..]);
    (interleaved, None)
}

/// One interpreter's runs are in order, but it may have called another, and been called back.
fn innermost_first(runs: &[Run]) -> Vec<&Run> {
    let mut placed = Vec::new();
    for of_one in runs.chunk_by(|a, b| a.interpreter == b.interpreter) {
        let mut place = (false, 0);
        for run in of_one {
            place = place.max(match run.entry {
                Entry::Frame(index) => (false, index.into()),
                Entry::Holding(address) if run.entry != Entry::NEXT_INTERPRETER => (true, address),
                _ => place,
            });
            placed.push((place, run));
        }
    }
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, run)| run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    const EVALUATOR: u32 = 9;

    fn interleaved(natives: &[u32], runs: &[(&[u32], Entry)]) -> (Vec<u32>, Option<Incomplete>) {
        let ids = |numbers: &[u32]| Vec::from_iter(numbers.iter().copied().map(LocationId));
        // Locations from 20 on are a second interpreter's.
        let run = |(locations, entry): &(&[u32], _)| Run {
            locations: ids(locations),
            entry: *entry,
            interpreter: locations[0] / 20,
        };
        let runs = Vec::from_iter(runs.iter().map(run));
        let (locations, cut) = interleave(&ids(natives), &runs, |it| it.0 == EVALUATOR);
        (locations.iter().map(|it| it.0).collect(), cut)
    }

    /// All have the same addresses. A name is `None` where its page was missing.
    fn name_of(interpreted: &mut Interpreted, (name, file): (Option<&str>, &str)) -> String {
        let message = CodeMessage::zeroed();
        let (name, file) = (name.map(Into::into), file.into());
        let code = Code { name, file, lines: vec![(1, 1)], ..Code::unknown(None) };
        interpreted.remember(&message, code.into());
        interpreted.codes.get(&message.id).unwrap().frame_at(0).name
    }

    #[test]
    fn an_unreadable_name_is_that_of_the_only_code_seen_at_its_addresses() {
        let unknown = Code::unknown(None).frame_at(0).name;
        for other in [(Some("g"), "a"), (None, "b")] {
            let interpreted = &mut Interpreted::default();
            assert_eq!(name_of(interpreted, (None, "a")), unknown);
            assert_eq!(name_of(interpreted, (Some("f"), "a")), "f");
            assert_eq!(name_of(interpreted, (None, "a")), "f");
            assert_ne!(name_of(interpreted, other), "f");
            assert_eq!(name_of(interpreted, (None, "a")), unknown);
        }
    }

    #[test]
    fn code_whose_names_never_arrived_has_the_language_of_its_process() {
        let (mut interner, frame) = (Interner::default(), Frame::interpreted(CodeId(1), 0));
        Interpreted::default().runs(&[frame], &|| Some("Lua"), &mut interner);
        assert_eq!(interner.chunk.symbols[0].frames[0].name, "[unknown Lua code]");
    }

    #[test]
    fn an_evaluator_that_runs_nothing_yet_takes_no_frames() {
        let runs = [(&[10, 11][..], Entry::Frame(2)), (&[12], Entry::Frame(4))];
        assert_eq!(interleaved(&[9, 1, 9, 2, 9, 3], &runs), (vec![9, 1, 10, 11, 2, 12, 3], None));
        let in_one = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Frame(1))];
        assert_eq!(interleaved(&[1, 9, 2], &in_one), (vec![1, 10, 11, 2], None));
    }

    #[test]
    fn interpreters_nest_as_their_native_frames_do() {
        let runs =
            [(&[10][..], Entry::Frame(0)), (&[11], Entry::Frame(4)), (&[20], Entry::Frame(2))];
        assert_eq!(interleaved(&[9, 1, 9, 2, 9, 3], &runs), (vec![10, 1, 20, 2, 11, 3], None));
    }

    #[test]
    fn frames_beyond_a_short_native_stack_are_kept_and_those_beyond_a_cut_are_not() {
        let beyond = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Holding(64))];
        assert_eq!(interleaved(&[1, 9, 2], &beyond), (vec![1, 10, 2, 11], None));
        let cut = [(&[10, 10][..], Entry::Cut(Incomplete::TooDeep))];
        assert_eq!(interleaved(&[1, 9, 2], &cut), (vec![1, 10, 10], Some(Incomplete::TooDeep)));
    }
}
