//! The DWARF that blazesym can't read, through addr2line: split DWARF, whose `.dwo` files blazesym
//! doesn't open; files that dwz has shrunk; and GNU's old `.zdebug_` sections.

use super::parent::Parent;
use crate::demangle::demangle;
use crate::links;
use crate::protocol::{FileId, Frame, Link};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Result, anyhow, ensure};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use hotwait_binary::elf::{Elf, Reader};
use hotwait_text::quoted;
use std::fs::File;
use std::sync::Arc;
use typed_arena::Arena;

/// Of one module's DWARF, unpacked, in all of its files.
const MAX_BYTES: u64 = 4 << 30;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The sections that have been read.
pub struct Sections {
    arena: Arena<Vec<u8>>,
    budget: std::cell::Cell<u64>,
}

impl Default for Sections {
    fn default() -> Self {
        Self { arena: Arena::new(), budget: MAX_BYTES.into() }
    }
}

impl Sections {
    fn load(&self, elf: &Elf, id: SectionId, is_split: bool) -> Result<Bytes<'_>> {
        use SectionId::*;
        // The others tell of variables, types and macros.
        let is_needed = matches!(
            id,
            DebugAbbrev
                | DebugAddr
                | DebugAranges
                | DebugCuIndex
                | DebugInfo
                | DebugLine
                | DebugLineStr
                | DebugRanges
                | DebugRngLists
                | DebugStr
                | DebugStrOffsets
        );
        // A package's index says where each unit's part of these lies.
        let is_indexed = is_split
            && matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
        let name = if is_split { id.dwo_name() } else { Some(id.name()) };
        let mut budget = self.budget.get();
        let bytes =
            name.filter(|_| is_needed || is_indexed).map(|name| elf.unpacked(name, &mut budget));
        self.budget.set(budget);
        Ok(Bytes::new(self.arena.alloc(bytes.transpose()?.unwrap_or_default()), LittleEndian))
    }

    fn dwarf(&self, file: &File, is_split: bool) -> Result<Dwarf<Bytes<'_>>> {
        let data = Reader::cached(file);
        let elf = Elf::parse(&data)?;
        Dwarf::load(|id| self.load(&elf, id, is_split))
    }
}

pub struct Fallback<'a> {
    pub dwarf: Arc<Dwarf<Bytes<'a>>>,
    /// What some frames lack, and why.
    pub problem: Option<String>,
    context: Context<Bytes<'a>>,
    id: FileId,
    sections: &'a Sections,
    parent: Parent<'a>,
    /// Looked for when a unit first asks for it.
    package: Option<Option<DwarfPackage<Bytes<'a>>>>,
}

impl<'a> Fallback<'a> {
    pub fn read(id: FileId, elf: &Elf, sections: &'a Sections, parent: Parent<'a>) -> Result<Self> {
        let mut dwarf = Dwarf::load(|section| sections.load(elf, section, false))?;
        let mut problem = None;
        if let Some((path, build_id)) = links::debugaltlink(elf).or_else(|| links::debug_sup(elf)) {
            let link = Link::Supplement { path: path.into(), build_id: build_id.into() };
            match parent.find(id, link, |file| sections.dwarf(file, false)) {
                Some(common) => dwarf.set_sup(common),
                None => {
                    let path = quoted(links::path_from(path));
                    problem = Some(format!("its dwz file {path} is missing"));
                }
            }
        }
        // addr2line passes over broken units in silence.
        let first = dwarf
            .units()
            .next()
            .and_then(|header| header.map(|it| dwarf.abbreviations(&it)).transpose());
        let dwarf = Arc::new(dwarf);
        let context = first
            .and_then(|_| Context::from_arc_dwarf(Arc::clone(&dwarf)))
            .map_err(|error| anyhow!("its DWARF is broken ({error})"))?;
        Ok(Self { dwarf, problem, context, id, sections, parent, package: None })
    }

    /// The function, then those inlined into it. A name is empty where only its line is known.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let Self { problem, context, id, sections, parent, package, .. } = self;
        let mut lookup = context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    let package = package.get_or_insert_with(|| {
                        parent.find(*id, Link::Dwp, |file| read_dwp(file, &load, sections))
                    });
                    let packed = package
                        .as_ref()
                        .and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
                    let unit = packed.or_else(|| {
                        let path = load.path?.to_vec();
                        let compiled_in = load.comp_dir.map(|it| it.to_vec()).unwrap_or_default();
                        let link = Link::Dwo { path, compiled_in };
                        parent.find(*id, link, |file| read_dwo(file, &load, sections))
                    });
                    if unit.is_none() {
                        problem.get_or_insert_with(|| {
                            "some of its .dwo files are missing or broken".to_owned()
                        });
                    }
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        };
        let collected = found.and_then(|mut found| {
            std::iter::from_fn(|| found.next().transpose())
                .map(|it| it.map(describe))
                .collect::<Result<Vec<_>, _>>()
        });
        let mut frames = collected.unwrap_or_else(|error| {
            problem.get_or_insert_with(|| format!("some of its DWARF is broken ({error})"));
            Vec::new()
        });
        frames.reverse();
        frames
    }
}

fn describe(frame: addr2line::Frame<Bytes>) -> Frame {
    let location = frame.location.as_ref();
    Frame {
        name: frame.function.map(|it| demangle(it.name.slice())).unwrap_or_default(),
        file: location.and_then(|it| it.file).unwrap_or_default().into(),
        line: location.and_then(|it| it.line).unwrap_or(0),
    }
}

fn read_dwp<'a>(
    file: &File,
    load: &SplitDwarfLoad<Bytes<'a>>,
    sections: &'a Sections,
) -> Result<DwarfPackage<Bytes<'a>>> {
    let data = Reader::cached(file);
    let elf = Elf::parse(&data)?;
    let package =
        DwarfPackage::load(|id| sections.load(&elf, id, true), Bytes::new(&[], LittleEndian))?;
    ensure!(package.find_cu(load.dwo_id, &load.parent)?.is_some(), lacks_unit(load));
    Ok(package)
}

fn read_dwo<'a>(
    file: &File,
    load: &SplitDwarfLoad<Bytes<'a>>,
    sections: &'a Sections,
) -> Result<Dwarf<Bytes<'a>>> {
    let mut dwarf = sections.dwarf(file, true)?;
    dwarf.make_dwo(&load.parent);
    let mut headers = dwarf.units();
    let mut ids =
        std::iter::from_fn(|| headers.next().ok()?).filter_map(|it| dwarf.unit(it).ok()?.dwo_id);
    ensure!(ids.any(|id| id == load.dwo_id), lacks_unit(load));
    Ok(dwarf)
}

fn lacks_unit(load: &SplitDwarfLoad<Bytes>) -> String {
    format!("it is of another build: it has no unit {:016x}", load.dwo_id.0)
}
