//! An interpreter's frames: naming them, and weaving them between the native ones.

use super::catalog::Catalog;
use super::recent::Recent;
use crate::common::frame::{CodeId, Entry, Frame, FrameKind, Incomplete};
use crate::common::python::CodeMessage;
use crate::files;
use crate::runtime::python::Code;
use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// The frames that one native frame runs, leaf first.
#[derive(Clone)]
pub struct Run {
    locations: Vec<u32>,
    pub entry: Entry,
}

#[derive(Default)]
pub struct Interpreted {
    codes: Recent<CodeId, Rc<Code>>,
    /// `None` for the interpreter's own code.
    locations: Recent<Frame, Option<u32>>,
    /// A process's memory did not come in time, so none is read again.
    has_hung: Cell<bool>,
}

impl Interpreted {
    pub fn add_code(&mut self, message: &CodeMessage) {
        let read = |address, bytes| self.read_memory(message.pid, address, bytes);
        let code = Code::of(message, &read);
        self.codes.insert(message.id, code.into());
    }

    pub fn count(&self) -> usize {
        self.codes.count()
    }

    pub fn turn(&mut self) {
        self.codes.turn();
        self.locations.turn();
    }

    /// `frames` are those that follow a stack's native ones.
    pub fn runs(&mut self, frames: &[Frame], catalog: &mut Catalog) -> Vec<Run> {
        let (mut runs, mut locations) = (Vec::new(), Vec::new());
        for frame in frames {
            match frame.kind() {
                FrameKind::Entry(entry)
                    if matches!(entry, Entry::Cut(_)) || !locations.is_empty() =>
                {
                    runs.push(Run { locations: std::mem::take(&mut locations), entry });
                }
                FrameKind::Interpreted(code, instruction) => {
                    locations.extend(self.location(*frame, code, instruction, catalog));
                }
                _ => {}
            }
        }
        runs.extend((!locations.is_empty()).then_some(Run { locations, entry: Entry::Holding(0) }));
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
            let location =
                (!code.is_shim()).then(|| catalog.managed(code.frame_at(instruction), true));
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
        let answer = (!self.has_hung.get()).then(|| files::in_time(files::PATIENCE, read))?;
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
    for run in runs {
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

#[cfg(test)]
mod tests {
    use super::*;

    const EVALUATOR: u32 = 9;

    fn woven(natives: &[u32], runs: &[(&[u32], Entry)]) -> (Vec<u32>, Option<Incomplete>) {
        let run =
            |(locations, entry): &(&[u32], _)| Run { locations: locations.to_vec(), entry: *entry };
        weave(natives, &runs.iter().map(run).collect::<Vec<_>>(), |it| it == EVALUATOR)
    }

    #[test]
    fn an_evaluator_that_runs_nothing_yet_takes_no_frames() {
        let runs = [(&[10, 11][..], Entry::Frame(2)), (&[12], Entry::Frame(4))];
        assert_eq!(woven(&[9, 1, 9, 2, 9, 3], &runs), (vec![9, 1, 10, 11, 2, 12, 3], None));
        let in_one = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Frame(1))];
        assert_eq!(woven(&[1, 9, 2], &in_one), (vec![1, 10, 11, 2], None));
    }

    #[test]
    fn frames_beyond_a_short_native_stack_are_kept_and_those_beyond_a_cut_are_not() {
        let beyond = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Holding(64))];
        assert_eq!(woven(&[1, 9, 2], &beyond), (vec![1, 10, 2, 11], None));
        let cut = [(&[10, 10][..], Entry::Cut(Incomplete::TooDeep))];
        assert_eq!(woven(&[1, 9, 2], &cut), (vec![1, 10, 10], Some(Incomplete::TooDeep)));
    }
}
