//! The files of one task, as ELF.

use super::fallback::Sections;
use super::parent::Parent;
use crate::protocol::{FileId, Progress};
use hotwait_binary::elf::{Elf, Reader};
use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct Module<'a> {
    /// The program comes first, where it is at hand.
    pub files: &'a [(FileId, Elf<'a>)],
    pub sections: &'a Sections,
    pub parent: Parent<'a>,
    pub reads_dwarf: bool,
}

impl<'a> Module<'a> {
    pub fn with<T>(
        handed: &[File],
        scratch: &File,
        parent: Parent,
        reads_dwarf: bool,
        work: impl for<'m> FnOnce(&'m Module<'m>) -> T,
    ) -> T {
        let has_mini = matches!(handed, [only] if unpack_mini_debug_info(only, scratch, parent));
        let all = (handed.iter().enumerate().map(|(index, file)| (FileId::Handed(index), file)))
            .chain(has_mini.then_some((FileId::MiniDebugInfo, scratch)));
        let readers: Vec<_> = all.map(|(id, file)| (id, Reader::cached(file))).collect();
        let files: Vec<_> =
            readers.iter().filter_map(|(id, data)| Some((*id, Elf::parse(data).ok()?))).collect();
        work(&Module { files: &files, sections: &Sections::default(), parent, reads_dwarf })
    }

    pub fn files_with_dwarf(&self) -> impl Iterator<Item = &'a (FileId, Elf<'a>)> {
        self.files.iter().filter(|(_, elf)| self.reads_dwarf && elf.has_dwarf())
    }

    /// The file that has the code.
    pub fn program(&self) -> Option<&'a Elf<'a>> {
        self.files.iter().map(|(_, elf)| elf).find(|elf| !elf.is_debug_only())
    }
}

fn unpack_mini_debug_info(program: &File, to: &File, parent: Parent) -> bool {
    let data = Reader::cached(program);
    let Some(content) = Elf::parse(&data).ok().and_then(|elf| elf.mini_debug_info()) else {
        return false;
    };
    let refuse = |error: &std::io::Error| {
        parent.tell(&Progress::Refused(FileId::MiniDebugInfo, format!("it is broken ({error})")));
    };
    content.and_then(|it| to.write_all_at(&it, 0)).inspect_err(refuse).is_ok()
}
