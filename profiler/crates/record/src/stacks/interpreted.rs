//! An interpreter's frames: naming them, and weaving them between the native ones.

use crate::catalog::Catalog;
use crate::recent::Recent;
use hotwait_common::frame::{CodeId, Entry, Frame, FrameKind, Incomplete};
use hotwait_common::python::CodeMessage;
use hotwait_runtimes::python::Code;
use hotwait_sys::files;
use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// The frames that one native frame runs, leaf first.
#[derive(Clone)]
pub struct Run {
    locations: Vec<u32>,
    pub entry: Entry,
    /// The same for those of one interpreter.
    interpreter: u32,
}

#[derive(Default)]
pub struct Interpreted {
    codes: Recent<CodeId, Rc<Code>>,
    /// By first line and the addresses of the parts, which forks share. `None` where several have been.
    by_place: Recent<(u32, [u64; 3]), Option<Rc<Code>>>,
    /// `None` for the interpreter's own code.
    locations: Recent<Frame, Option<u32>>,
    /// A process's memory did not come in time, so none is read again.
    has_hung: Cell<bool>,
}

impl Interpreted {
    pub fn add_code(&mut self, message: &CodeMessage) {
        let read = |address, bytes| self.read_memory(message.pid, address, bytes);
        let mut code = Rc::new(Code::of(message, &read));
        // A fork's page can't be read while the kernel copies it, and the fork may be gone by now.
        let place = (message.first_line, message.objects.map(|it| it.address));
        match self.by_place.renew(&place) {
            None if code.is_whole() => self.by_place.insert(place, Some(code.clone())),
            Some(Some(known)) if code.is_part_of(&known) => code = known,
            Some(Some(_)) => self.by_place.insert(place, None),
            _ => {}
        }
        self.codes.insert(message.id, code);
    }

    pub fn count(&self) -> usize {
        self.codes.count()
    }

    pub fn turn(&mut self) {
        self.codes.turn();
        self.by_place.turn();
        self.locations.turn();
    }

    /// `frames` are those that follow a stack's native ones.
    pub fn runs(&mut self, frames: &[Frame], catalog: &mut Catalog) -> Vec<Run> {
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
                    locations.extend(self.location(*frame, code, instruction, catalog));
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
        catalog: &mut Catalog,
    ) -> Option<u32> {
        self.locations.get(&frame).unwrap_or_else(|| {
            let code = self.codes.get(&code).unwrap_or_else(|| Code::unknown().into());
            let location = (!code.is_shim()).then(|| {
                catalog.managed(hotwait_symbolize::stored(code.frame_at(instruction)), true)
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
        let answer = (!self.has_hung.get()).then(|| files::with_timeout(files::TIMEOUT, read))?;
        self.has_hung.set(answer.is_none());
        answer?
    }
}

/// Puts each run in the place of the native frame that runs it. Where that is not known, it is the
/// next one that `is_evaluator`. Returns the frames, leaf first, and why they end too soon if they do.
pub fn weave(
    natives: &[u32],
    runs: &[Run],
    is_evaluator: impl Fn(u32) -> bool,
) -> (Vec<u32>, Option<Incomplete>) {
    let (mut woven, mut next) = (Vec::new(), 0);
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
        woven.extend(rest[..callees].iter().chain(&run.locations));
        if cut.is_some() {
            woven.extend(rest.get(callees).filter(|_| run.locations.is_empty()));
            return (woven, cut);
        }
        next += callees + usize::from(place.is_some());
    }
    woven.extend(&natives[next..]);
    (woven, None)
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
    use hotwait_common::python::COPIES;

    const EVALUATOR: u32 = 9;

    fn woven(natives: &[u32], runs: &[(&[u32], Entry)]) -> (Vec<u32>, Option<Incomplete>) {
        // Locations from 20 on are a second interpreter's.
        let run = |(locations, entry): &(&[u32], _)| Run {
            locations: locations.to_vec(),
            entry: *entry,
            interpreter: locations[0] / 20,
        };
        weave(natives, &runs.iter().map(run).collect::<Vec<_>>(), |it| it == EVALUATOR)
    }

    /// Of a process that is gone. Each part is one byte long, and `None` where its page was missing.
    fn name_of(interpreted: &mut Interpreted, parts: [Option<u8>; 3]) -> String {
        let mut message = CodeMessage { first_line: 1, minor_version: 13, ..Zeroable::zeroed() };
        for (nth, content) in parts.into_iter().enumerate() {
            let copy = &mut message.copies[COPIES[nth]..];
            (copy[16], copy[32]) = (1, 0x64);
            copy[if nth == 2 { 32 } else { 40 }] = content.unwrap_or(0);
            message.objects[nth].bytes = content.map_or(0, |_| 64);
        }
        interpreted.add_code(&message);
        interpreted.codes.get(&message.id).unwrap().frame_at(0).name
    }

    #[test]
    fn an_unreadable_name_is_that_of_the_only_code_seen_at_its_addresses() {
        let unknown = Code::unknown().frame_at(0).name;
        let code = |name, file| [name, Some(file), Some(0x80)];
        for other in [code(Some(b'g'), b'a'), code(None, b'b')] {
            let interpreted = &mut Interpreted::default();
            assert_eq!(name_of(interpreted, code(None, b'a')), unknown);
            assert_eq!(name_of(interpreted, code(Some(b'f'), b'a')), "f");
            assert_eq!(name_of(interpreted, code(None, b'a')), "f");
            assert_ne!(name_of(interpreted, other), "f");
            assert_eq!(name_of(interpreted, code(None, b'a')), unknown);
        }
    }

    #[test]
    fn an_evaluator_that_runs_nothing_yet_takes_no_frames() {
        let runs = [(&[10, 11][..], Entry::Frame(2)), (&[12], Entry::Frame(4))];
        assert_eq!(woven(&[9, 1, 9, 2, 9, 3], &runs), (vec![9, 1, 10, 11, 2, 12, 3], None));
        let in_one = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Frame(1))];
        assert_eq!(woven(&[1, 9, 2], &in_one), (vec![1, 10, 11, 2], None));
    }

    #[test]
    fn interpreters_nest_as_their_native_frames_do() {
        let runs =
            [(&[10][..], Entry::Frame(0)), (&[11], Entry::Frame(4)), (&[20], Entry::Frame(2))];
        assert_eq!(woven(&[9, 1, 9, 2, 9, 3], &runs), (vec![10, 1, 20, 2, 11, 3], None));
    }

    #[test]
    fn frames_beyond_a_short_native_stack_are_kept_and_those_beyond_a_cut_are_not() {
        let beyond = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Holding(64))];
        assert_eq!(woven(&[1, 9, 2], &beyond), (vec![1, 10, 2, 11], None));
        let cut = [(&[10, 10][..], Entry::Cut(Incomplete::TooDeep))];
        assert_eq!(woven(&[1, 9, 2], &cut), (vec![1, 10, 10], Some(Incomplete::TooDeep)));
    }
}
