//! One file's DWARF: blazesym answers, and the fallback is loaded only for what blazesym can't read.

use super::blaze::Blazesym;
use super::fallback::Fallback;
use super::module::Module;
use crate::protocol::{FileId, Frame};
use anyhow::Result;
use hotwait_binary::elf::Elf;

pub struct DebugInfo<'a> {
    module: &'a Module<'a>,
    id: FileId,
    elf: &'a Elf<'a>,
    blazesym: Option<Blazesym>,
    fallback: Option<Result<Fallback<'a>>>,
}

impl<'a> DebugInfo<'a> {
    pub fn open(module: &'a Module<'a>, id: FileId, elf: &'a Elf<'a>) -> Result<Self> {
        // It maps the file, whose owner can then raise SIGBUS, and it panics on some broken ones.
        let blazesym = module.parent.is_sandboxed().then(|| Blazesym::open(elf)).flatten();
        let fallback = match blazesym {
            Some(_) => None,
            None => Some(Ok(Fallback::read(id, elf, module.sections, module.parent)?)),
        };
        Ok(Self { module, id, elf, blazesym, fallback })
    }

    /// That of the first of the module's files whose DWARF can be read.
    pub fn of(module: &'a Module<'a>) -> Option<Self> {
        module.files_with_dwarf().find_map(|(id, elf)| Self::open(module, *id, elf).ok())
    }

    /// The function, then those inlined into it. A name is empty where only its line is known.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let found = self.blazesym.as_ref().and_then(|it| it.frames(address));
        found.or_else(|| Some(self.fallback()?.frames(address))).unwrap_or_default()
    }

    fn fallback(&mut self) -> Option<&mut Fallback<'a>> {
        let read = || Fallback::read(self.id, self.elf, self.module.sections, self.module.parent);
        self.fallback.get_or_insert_with(read).as_mut().ok()
    }

    /// What some frames lack, and why.
    pub fn problem(self) -> Option<String> {
        self.fallback?.map_or_else(|error| Some(format!("{error:#}")), |it| it.problem)
    }
}
