//! Naming an interpreter's frames.

use super::AFTER_FAILURE;
use super::interleave::Run;
use crate::generational::GenerationalMap;
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::{CodeId, Entry, Frame, FrameKind, Incomplete, mix};
use hotwait_common::interpreter::CodeMessage;
use hotwait_runtimes::Code;
use hotwait_sys::files::TimeoutThread;
use hotwait_sys::remote;
use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

#[derive(Clone, Copy)]
struct Named {
    /// `None` for the interpreter's own code.
    location: Option<LocationId>,
    /// `None` for code without a name.
    language: Option<&'static str>,
}

/// What a walker has found of one stack.
#[derive(Clone, Default)]
pub struct Walk {
    pub runs: Vec<Run>,
    pub language: Option<&'static str>,
    /// It has met something that is not as it should be, or code without a name.
    pub is_doubtful: bool,
}

#[derive(Default)]
pub struct Interpreted {
    codes: GenerationalMap<CodeId, Rc<Code>>,
    /// By a hash of the addresses of its parts, which forks share. `None` where several have been.
    by_address: GenerationalMap<u64, Option<Rc<Code>>>,
    locations: GenerationalMap<Frame, Named>,
    reader: TimeoutThread,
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
        let place = message.words.into_iter().fold(0, mix);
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
        self.locations.values().filter_map(|it| it.location)
    }

    /// `frames` are those that follow a stack's native ones. `language` is asked only about code
    /// whose names never arrived.
    pub fn walk(
        &mut self,
        frames: &[Frame],
        language: &dyn Fn() -> Option<&'static str>,
        interner: &mut Interner,
    ) -> Walk {
        let (mut walk, mut locations, mut interpreter) = (Walk::default(), Vec::new(), 0);
        for frame in frames.iter().chain([&Frame::entry(Entry::NEXT_INTERPRETER)]) {
            match frame.kind() {
                FrameKind::Entry(entry) => {
                    if matches!(entry, Entry::Cut(_)) || !locations.is_empty() {
                        let locations = std::mem::take(&mut locations);
                        walk.runs.push(Run { locations, entry, interpreter });
                    }
                    walk.is_doubtful |=
                        matches!(entry, Entry::Cut(it) if it != Incomplete::TooDeep);
                    interpreter += u32::from(entry == Entry::NEXT_INTERPRETER);
                }
                FrameKind::Interpreted(code, instruction) => {
                    let named = self.name(*frame, code, instruction, language, interner);
                    locations.extend(named.location);
                    walk.is_doubtful |= named.language.is_none();
                    walk.language = walk.language.or(named.language);
                }
                _ => {}
            }
        }
        walk
    }

    fn name(
        &mut self,
        frame: Frame,
        code: CodeId,
        instruction: u32,
        language: &dyn Fn() -> Option<&'static str>,
        interner: &mut Interner,
    ) -> Named {
        self.locations.get(&frame).unwrap_or_else(|| {
            let code = self.codes.get(&code).unwrap_or_else(|| Code::unknown(language()).into());
            let location = (!code.is_hidden).then(|| {
                interner.function(hotwait_symbolize::stored(code.frame_at(instruction)), true)
            });
            let named = Named { location, language: code.name.as_ref().map(|_| code.language) };
            self.locations.insert(frame, named);
            named
        })
    }

    fn read_memory(&self, pid: u32, address: u64, bytes: usize) -> Option<Vec<u8>> {
        let read = move || {
            let mut content = vec![0; bytes];
            let found = remote::read(pid, &[(address, bytes)], &mut content).ok()?;
            (found == bytes).then_some(content)
        };
        let may_read = self.hung.get().is_none_or(|since| since.elapsed() >= AFTER_FAILURE);
        let answer = may_read.then(|| self.reader.run(read))?;
        self.hung.set(answer.is_none().then(Instant::now));
        answer?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    /// All have the same addresses. A name is `None` where its page was missing.
    fn name_of(interpreted: &mut Interpreted, (name, file): (Option<&str>, &str)) -> String {
        let message = CodeMessage::zeroed();
        let (name, file) = (name.map(Into::into), file.into());
        let code =
            Code { name, file, lines: hotwait_runtimes::Lines::FromWalker, ..Code::unknown(None) };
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
        Interpreted::default().walk(&[frame], &|| Some("Lua"), &mut interner);
        assert_eq!(interner.chunk.symbols[0].frames[0].name, "[unknown Lua code]");
    }
}
