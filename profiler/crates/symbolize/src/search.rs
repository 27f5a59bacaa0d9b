//! Finding the files that hold a module's names, and noting each place that was tried.

use crate::debuginfod::Debuginfod;
use crate::symbol_dirs::SymbolDirs;
use anyhow::{Result, ensure};
use hotwait_binary::elf::{Architecture, Elf, Reader};
use hotwait_capture::schema::{Candidate, Verdict};
use hotwait_sys::files;
use hotwait_text::hex;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A checksum is taken of no more than this.
const MAX_CHECKED_BYTES: u64 = 8 << 30;
/// A program may have thousands of `.dwo` files.
const MAX_NOTED: usize = 100;

/// Where to look, beyond the file system that a program came from.
#[derive(Default)]
pub struct SearchPaths {
    pub symbol_dirs: Option<SymbolDirs>,
    pub debuginfod: Option<Debuginfod>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Mapped,
    Container,
    Host,
    SymbolDir,
    Debuginfod,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mapped => "mapped file",
            Self::Container => "container",
            Self::Host => "host",
            Self::SymbolDir => "symbol dir",
            Self::Debuginfod => "debuginfod",
        }
    }
}

/// A file that belongs to the module.
#[derive(Clone)]
pub struct Source {
    pub file: Arc<File>,
    pub origin: Origin,
    pub place: PathBuf,
}

impl Source {
    fn has_dwarf(&self) -> bool {
        Elf::parse(&Reader::cached(&self.file)).is_ok_and(|elf| elf.has_dwarf())
    }
}

/// What a candidate must be.
#[derive(Clone, Copy)]
struct Proof<'a> {
    architecture: Architecture,
    build_id: &'a [u8],
    /// From a debuglink.
    checksum: Option<u32>,
}

pub struct Search<'a> {
    pub places: &'a SearchPaths,
    pub architecture: Architecture,
    /// The container's, if the module is in one.
    pub root: Option<&'a File>,
    /// Whether this machine's own files are among the candidates.
    pub looks_on_host: bool,
    pub asks_servers: bool,
    pub candidates: Vec<Candidate>,
}

impl Search<'_> {
    /// Adds to `sources`, which holds the program if that is at hand, until one has DWARF.
    pub fn find_debug_files(&mut self, path: &Path, build_id: &[u8], sources: &mut Vec<Source>) {
        let link = sources.first().and_then(debuglink);
        let proof = Proof {
            architecture: self.architecture,
            build_id,
            checksum: link.as_ref().map(|(_, checksum)| *checksum),
        };
        let link = link.map(|(name, _)| name);
        let file_name = path.file_name().unwrap_or_default();
        if sources.iter().any(Source::has_dwarf) {
            return;
        }
        for path in self.in_symbol_dirs(
            build_id,
            link.iter().cloned().chain(["", ".debug", ".dbg"].map(|it| suffixed(file_name, it))),
        ) {
            sources.extend(self.try_file(Origin::SymbolDir, &path, |file| proof.check(file)));
        }
        if sources.iter().any(Source::has_dwarf) {
            return;
        }
        let folder = path.parent().filter(|_| path.is_absolute());
        let by_link = link.iter().zip(folder).flat_map(|(name, folder)| linked_paths(folder, name));
        let paths: Vec<PathBuf> =
            by_build_id(build_id).into_iter().chain(by_link.filter(|it| it != path)).collect();
        for (origin, path) in self.everywhere(&paths) {
            sources.extend(self.try_file(origin, &path, |file| proof.check(file)));
            if sources.iter().any(Source::has_dwarf) {
                return;
            }
        }
        sources.extend(self.ask_debuginfod(proof));
    }

    /// The file into which dwz has moved what several debug files had in common.
    pub fn find_common_file(
        &mut self,
        of: &Source,
        path: &Path,
        build_id: &[u8],
    ) -> Option<Source> {
        let proof = Proof { architecture: self.architecture, build_id, checksum: None };
        let beside = of.place.parent().unwrap_or(Path::new("/")).join(path);
        let paths: Vec<PathBuf> = by_build_id(build_id).into_iter().chain([beside]).collect();
        let given = self.in_symbol_dirs(build_id, path.file_name().map(OsString::from));
        let given = given.into_iter().map(|path| (Origin::SymbolDir, path));
        let mut candidates = given.chain(self.everywhere(&paths));
        candidates
            .find_map(|(origin, path)| self.try_file(origin, &path, |file| proof.check(file)))
            .or_else(|| self.ask_debuginfod(proof))
    }

    /// A `.dwo` or `.dwp` file, which has no build id: `check` must look inside it.
    pub fn find_split_file(
        &mut self,
        paths: &[PathBuf],
        mut check: impl FnMut(&File) -> Result<()>,
    ) -> Option<Source> {
        let given = self
            .in_symbol_dirs(&[], paths.iter().filter_map(|path| Some(path.file_name()?.into())));
        let mut candidates =
            given.into_iter().map(|path| (Origin::SymbolDir, path)).chain(self.everywhere(paths));
        candidates.find_map(|(origin, path)| self.try_file(origin, &path, &mut check))
    }

    pub fn note(&mut self, origin: Origin, place: &Path, verdict: Verdict, detail: impl ToString) {
        let candidate = Candidate {
            place: place.as_os_str().as_bytes().to_vec(),
            origin: origin.name().to_owned(),
            verdict: verdict.into(),
            detail: detail.to_string(),
        };
        if self.candidates.len() < MAX_NOTED && !self.candidates.contains(&candidate) {
            self.candidates.push(candidate);
        }
    }

    /// Those with the build id. Where there are none, those with a likely name, so that their
    /// refusal is noted.
    fn in_symbol_dirs(
        &self,
        build_id: &[u8],
        names: impl IntoIterator<Item = OsString>,
    ) -> Vec<PathBuf> {
        let Some(folders) = &self.places.symbol_dirs else { return Vec::new() };
        let mut paths = folders.with_build_id(build_id).to_vec();
        if paths.is_empty() {
            paths.extend(names.into_iter().flat_map(|name| folders.named(&name).to_vec()));
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// Each path inside the container, and then each on the host.
    fn everywhere(&self, paths: &[PathBuf]) -> Vec<(Origin, PathBuf)> {
        let origins = self
            .root
            .map(|_| Origin::Container)
            .into_iter()
            .chain(self.looks_on_host.then_some(Origin::Host));
        origins.flat_map(|origin| paths.iter().map(move |path| (origin, path.clone()))).collect()
    }

    fn try_file(
        &mut self,
        origin: Origin,
        path: &Path,
        check: impl FnOnce(&File) -> Result<()>,
    ) -> Option<Source> {
        let handle = match self.root {
            Some(root) if origin == Origin::Container => files::handle_in(root, path),
            _ => files::handle(path),
        };
        if handle.as_ref().is_err_and(|it| {
            matches!(it.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        }) {
            self.note(origin, path, Verdict::Missing, "");
            return None;
        }
        let opened = handle.and_then(|handle| files::open_regular(&handle)).map_err(Into::into);
        match opened.and_then(|file| check(&file).map(|()| file)) {
            Ok(file) => Some(Source { file: file.into(), origin, place: path.into() }),
            Err(error) => {
                self.note(origin, path, Verdict::Refused, format_args!("{error:#}"));
                None
            }
        }
    }

    fn ask_debuginfod(&mut self, proof: Proof) -> Option<Source> {
        let client = self.places.debuginfod.as_ref().filter(|_| !proof.build_id.is_empty())?;
        let (origin, check) = (Origin::Debuginfod, |file: &File| proof.check(file));
        let cached = client.cache_path(proof.build_id);
        let asks = self.asks_servers;
        cached.exists().then(|| self.try_file(origin, &cached, check)).flatten().or_else(|| {
            client.servers.iter().filter(|_| asks).find_map(|server| {
                let place = PathBuf::from(server.shown());
                match client.fetch(server, proof.build_id, check) {
                    Ok(Some(file)) => return Some(Source { file: file.into(), origin, place }),
                    Ok(None) => self.note(origin, &place, Verdict::Missing, ""),
                    Err(error) => {
                        self.note(origin, &place, Verdict::Refused, format_args!("{error:#}"))
                    }
                }
                None
            })
        })
    }
}

impl Proof<'_> {
    fn check(&self, file: &File) -> Result<()> {
        self.architecture.check(&Reader::cached(file))?;
        let found = build_id_of(file)?;
        if !found.is_empty() && !self.build_id.is_empty() {
            ensure!(
                found == self.build_id,
                "it is of another build: its build id is {}, not {}",
                hex(&found),
                hex(self.build_id)
            );
            return Ok(());
        }
        let lacking = if self.build_id.is_empty() { "the program" } else { "it" };
        ensure!(self.checksum.is_some(), "{lacking} has no build id by which to match the two");
        ensure!(
            Some(checksum_of(file)?) == self.checksum,
            "it is of another build: its checksum is not the debuglink's"
        );
        Ok(())
    }
}

/// Also of a supplementary file of DWARF 5, which keeps it in a section of its own.
fn build_id_of(file: &File) -> Result<Vec<u8>> {
    let data = Reader::cached(file);
    let elf = Elf::parse(&data)?;
    let own = crate::dwarf::supplement(&elf).filter(|(path, _)| path.as_os_str().is_empty());
    Ok(own.map_or(elf.image.build_id, |(_, checksum)| checksum))
}

fn checksum_of(file: &File) -> io::Result<u32> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
    let mut content = file.take(MAX_CHECKED_BYTES);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hasher.finalize()),
            read => hasher.update(&buffer[..read]),
        }
    }
}

/// A file's name, padded, and its checksum.
fn debuglink(program: &Source) -> Option<(OsString, u32)> {
    let data = Reader::cached(&program.file);
    let (name, checksum) =
        Elf::parse(&data).ok()?.content_of(".gnu_debuglink")?.split_last_chunk()?;
    let name = Path::new(OsStr::from_bytes(name.split(|byte| *byte == 0).next()?)).file_name()?;
    Some((name.into(), u32::from_le_bytes(*checksum)))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

/// As gdb has them. A package may still know /usr/lib as /lib.
fn linked_paths(folder: &Path, name: &OsStr) -> Vec<PathBuf> {
    let mirrors = ["/", "/usr"]
        .into_iter()
        .filter_map(|top| Some(Path::new(DEBUG_FOLDER).join(folder.strip_prefix(top).ok()?)));
    [folder.to_owned(), folder.join(".debug")]
        .into_iter()
        .chain(mirrors)
        .map(|folder| folder.join(name))
        .collect()
}

pub fn suffixed(name: &OsStr, suffix: &str) -> OsString {
    [name, OsStr::new(suffix)].into_iter().collect()
}
