//! Functions, inlining and lines from DWARF, which may be spread over several files.

use crate::native::plain;
use crate::search::{Search, Source, suffixed};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Result, ensure};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, Reader as _, SectionId};
use hotwait_binary::elf::{Elf, Reader};
use hotwait_capture::schema::{SourceFrame, Verdict};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use typed_arena::Arena;

/// Of one module's DWARF, unpacked, in all of its files.
const MAX_BYTES: u64 = 4 << 30;

/// addr2line recurses into inlined functions, so deeper entries could overflow the stack.
const MAX_DEPTH: isize = 1000;
/// A worker's stack has room for whatever such a unit holds.
const SMALL_UNIT_BYTES: usize = 16 << 10;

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

pub struct DebugInfo<'a> {
    sections: &'a Sections,
    pub dwarf: Arc<Dwarf<Bytes<'a>>>,
    context: Context<Bytes<'a>>,
    /// The program, and the debug file: split DWARF may lie beside either.
    homes: [PathBuf; 2],
    /// Looked for when a unit first asks for it.
    package: Option<Option<DwarfPackage<Bytes<'a>>>>,
    /// What some frames lack, and why.
    pub trouble: Option<String>,
}

impl<'a> DebugInfo<'a> {
    pub fn read(
        source: &Source,
        elf: &Elf,
        program: &Path,
        sections: &'a Sections,
        search: &mut Search,
    ) -> Result<Self> {
        let mut dwarf = sections.dwarf(&source.file, false)?;
        check_depth(&dwarf)?;
        let mut trouble = None;
        if let Some((path, build_id)) = alternate_link(elf).or_else(|| supplement(elf)) {
            match search.find_common_file(source, &path, &build_id) {
                Some(common) => {
                    dwarf.set_sup(sections.dwarf(&common.file, false)?);
                    search.note(
                        common.origin,
                        &common.place,
                        Verdict::Used,
                        "DWARF that dwz has shared",
                    );
                }
                None => {
                    trouble =
                        Some(format!("its dwz file {} is missing", hotwait_text::quoted(path)))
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
            .map_err(|error| anyhow::anyhow!("its DWARF is broken ({error})"))?;
        Ok(Self {
            sections,
            dwarf,
            context,
            homes: [program.into(), source.place.clone()],
            package: None,

            trouble,
        })
    }

    /// The function, then those inlined into it. A name is empty where only its line is known.
    pub fn frames(&mut self, address: u64, search: &mut Search) -> Vec<SourceFrame> {
        let Self { sections, context, homes, package, trouble, .. } = self;
        let mut lookup = context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    let package =
                        package.get_or_insert_with(|| find_package(&load, homes, sections, search));
                    let packed = package
                        .as_ref()
                        .and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
                    let unit = packed.or_else(|| find_split_unit(&load, homes, sections, search));
                    let unit = unit.filter(|unit| check_depth(unit).is_ok());
                    if unit.is_none() {
                        trouble.get_or_insert_with(|| {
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
            trouble.get_or_insert_with(|| format!("some of its DWARF is broken ({error})"));
            Vec::new()
        });
        frames.reverse();
        frames
    }
}

/// A broken unit passes, as addr2line stops where this does.
fn check_depth(dwarf: &Dwarf<Bytes>) -> Result<()> {
    let deepest = |header: gimli::UnitHeader<Bytes>| {
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        while !entries.is_empty() && entries.next_depth() <= MAX_DEPTH {
            if let Some(kind) = entries.read_abbreviation().ok()? {
                entries.skip_attributes(kind.attributes()).ok()?;
            }
        }
        Some(entries.next_depth())
    };
    let mut headers = dwarf.units();
    let large = std::iter::from_fn(|| headers.next().ok()?)
        .filter(|it| it.unit_length() > SMALL_UNIT_BYTES);
    ensure!(
        large.filter_map(deepest).all(|depth| depth <= MAX_DEPTH),
        "its DWARF is nested over {MAX_DEPTH} deep"
    );
    Ok(())
}

fn describe(frame: addr2line::Frame<Bytes>) -> SourceFrame {
    let place = frame.location.as_ref();
    SourceFrame {
        name: frame.function.map(|it| plain(&it.name.to_string_lossy())).unwrap_or_default(),
        file: place.and_then(|it| it.file).unwrap_or_default().into(),
        line: place.and_then(|it| it.line).unwrap_or(0),
    }
}

fn find_package<'a>(
    load: &SplitDwarfLoad<Bytes<'a>>,
    homes: &[PathBuf],
    sections: &'a Sections,
    search: &mut Search,
) -> Option<DwarfPackage<Bytes<'a>>> {
    let mut paths: Vec<PathBuf> =
        homes.iter().map(|home| suffixed(home.as_os_str(), ".dwp").into()).collect();
    paths.dedup();
    let mut package = None;
    let source = search.find_split_file(&paths, |file| {
        let data = Reader::cached(file);
        let elf = Elf::parse(&data)?;
        let found =
            DwarfPackage::load(|id| sections.load(&elf, id, true), Bytes::new(&[], LittleEndian))?;
        ensure!(found.find_cu(load.dwo_id, &load.parent)?.is_some(), lacks_unit(load));
        package = Some(found);
        Ok(())
    })?;
    search.note(source.origin, &source.place, Verdict::Used, "split DWARF");
    package
}

fn find_split_unit<'a>(
    load: &SplitDwarfLoad<Bytes<'a>>,
    homes: &[PathBuf],
    sections: &'a Sections,
    search: &mut Search,
) -> Option<Dwarf<Bytes<'a>>> {
    let path = |bytes: Bytes<'a>| Path::new(OsStr::from_bytes(bytes.slice()));
    let name = path(load.path?);
    let as_built = load.comp_dir.map_or(Path::new(""), path).join(name);
    let beside = homes.iter().filter_map(|home| Some(home.with_file_name(name.file_name()?)));
    // A relative path would depend on where hotwait runs.
    let mut paths: Vec<PathBuf> =
        [as_built].into_iter().chain(beside).filter(|it| it.is_absolute()).collect();
    paths.dedup();
    let mut unit = None;
    let source = search.find_split_file(&paths, |file| {
        let mut dwarf = sections.dwarf(file, true)?;
        dwarf.make_dwo(&load.parent);
        let mut headers = dwarf.units();
        let mut ids = std::iter::from_fn(|| headers.next().ok()?)
            .filter_map(|it| dwarf.unit(it).ok()?.dwo_id);
        ensure!(ids.any(|id| id == load.dwo_id), lacks_unit(load));
        unit = Some(dwarf);
        Ok(())
    })?;
    search.note(source.origin, &source.place, Verdict::Used, "split DWARF");
    unit
}

fn lacks_unit(load: &SplitDwarfLoad<Bytes>) -> String {
    format!("it is of another build: it has no unit {:016x}", load.dwo_id.0)
}

/// dwz's link: a path, its NUL, and a build id.
fn alternate_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    let mut link = Bytes::new(elf.content_of(".gnu_debugaltlink")?, LittleEndian);
    let path = link.read_null_terminated_slice().ok()?;
    Some((OsStr::from_bytes(path.slice()).into(), link.slice().to_vec()))
}

/// The same in DWARF 5. In the supplementary file itself, the path is empty.
pub fn supplement(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    // A version and a flag come first.
    let mut link = Bytes::new(elf.content_of(".debug_sup")?.get(3..)?, LittleEndian);
    let path = link.read_null_terminated_slice().ok()?;
    let length = link.read_uleb128().ok()?;
    Some((OsStr::from_bytes(path.slice()).into(), link.slice().get(..length as usize)?.to_vec()))
}
