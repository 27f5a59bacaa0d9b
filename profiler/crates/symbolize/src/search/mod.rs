//! Finding the files that hold a module's names, and noting each place that was tried.

mod debuginfod;
mod ima;
mod symbol_dirs;

pub use debuginfod::is_servers_failure;

use crate::job::Job;
use crate::links::{self, path_from};
use crate::protocol::Link;
use anyhow::{Result, ensure};
use debuginfod::Debuginfod;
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
use std::time::Duration;
use symbol_dirs::SymbolDirs;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A checksum is taken of no more than this.
const MAX_CHECKED_BYTES: u64 = 8 << 30;
/// A program may have thousands of `.dwo` files.
const MAX_NOTED: usize = 100;
/// `--symbol-dir` may hold any number of copies of one file.
const MAX_COPIES: usize = 64;

/// Where to look, beyond the file system that a program came from.
#[derive(Default)]
pub struct SearchPaths {
    pub symbol_dirs: Option<SymbolDirs>,
    pub debuginfod: Option<Debuginfod>,
}

impl SearchPaths {
    pub fn new(symbol_dirs: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            symbol_dirs: (!symbol_dirs.is_empty())
                .then(|| SymbolDirs::read(symbol_dirs))
                .transpose()?,
            debuginfod: Debuginfod::from_environment(),
        })
    }

    pub(crate) fn download_timeout(&self) -> Duration {
        self.debuginfod.as_ref().map_or(Duration::ZERO, |_| debuginfod::DOWNLOAD_TIMEOUT)
    }

    pub(crate) fn server_warnings(&self) -> Vec<String> {
        let servers = self.debuginfod.iter().flat_map(|client| &client.servers);
        servers.filter_map(debuginfod::Server::warning).collect()
    }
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
pub struct ModuleFile {
    pub file: Arc<File>,
    pub origin: Origin,
    pub path: PathBuf,
}

impl ModuleFile {
    fn has_dwarf(&self) -> bool {
        Elf::parse(&Reader::cached(&self.file)).is_ok_and(|elf| elf.has_dwarf())
    }
}

/// What a candidate must be.
#[derive(Clone, Copy)]
struct Expected<'a> {
    architecture: Architecture,
    build_id: &'a [u8],
    /// From a debuglink.
    checksum: Option<u32>,
}

pub struct Search<'a> {
    job: &'a Job,
    paths: &'a SearchPaths,
    pub candidates: Vec<Candidate>,
}

impl<'a> Search<'a> {
    pub fn new(job: &'a Job, paths: &'a SearchPaths) -> Self {
        Self { job, paths, candidates: Vec::new() }
    }

    /// The program, if that is at hand, and then its debug files until one has DWARF.
    pub fn find_module_files(&mut self) -> Vec<ModuleFile> {
        let mapped =
            |file| ModuleFile { file, origin: Origin::Mapped, path: self.job.path.clone() };
        let mut found = Vec::from_iter(self.job.file.clone().map(mapped));
        self.add_debug_files(&mut found);
        found
    }

    fn add_debug_files(&mut self, found: &mut Vec<ModuleFile>) {
        let Job { path, build_id, .. } = self.job;
        let link = (found.first())
            .and_then(|it| links::debuglink(&Elf::parse(&Reader::cached(&it.file)).ok()?));
        let expected = Expected {
            architecture: self.job.architecture,
            build_id,
            checksum: link.as_ref().map(|(_, checksum)| *checksum),
        };
        let link = link.map(|(name, _)| name);
        let file_name = path.file_name().unwrap_or_default();
        if found.iter().any(ModuleFile::has_dwarf) {
            return;
        }
        for path in self
            .in_symbol_dirs(
                build_id,
                link.iter()
                    .cloned()
                    .chain(["", ".debug", ".dbg"].map(|it| suffixed(file_name, it))),
            )
            .into_iter()
            .take(MAX_COPIES)
        {
            found.extend(self.try_file(Origin::SymbolDir, &path, |file| expected.check(file)));
        }
        if found.iter().any(ModuleFile::has_dwarf) {
            return;
        }
        let folder = path.parent().filter(|_| path.is_absolute());
        let by_link = link.iter().zip(folder).flat_map(|(name, folder)| linked_paths(folder, name));
        let paths: Vec<PathBuf> =
            by_build_id(build_id).into_iter().chain(by_link.filter(|it| it != path)).collect();
        for (origin, path) in self.everywhere(&paths) {
            found.extend(self.try_file(origin, &path, |file| expected.check(file)));
            if found.iter().any(ModuleFile::has_dwarf) {
                return;
            }
        }
        found.extend(self.ask_debuginfod(expected));
    }

    /// Returns whether it found a file that `accept` takes.
    ///
    /// The link comes from the worker. So whatever it names, `accept` sees only a debug file with that
    /// build id, or split DWARF.
    pub fn follow_link(
        &mut self,
        from: &ModuleFile,
        link: &Link,
        accept: impl FnMut(&File) -> Result<()>,
    ) -> bool {
        let neighbours = [&self.job.path, &from.path];
        let (found, detail) = match link {
            Link::Supplement { path, build_id } => {
                let found = self.find_supplement(from, path_from(path), build_id, accept);
                (found, "DWARF that dwz has shared")
            }
            Link::Dwp => {
                let paths = neighbours.map(|it| suffixed(it.as_os_str(), ".dwp").into());
                (self.find_split_dwarf(paths.into(), accept), "split DWARF")
            }
            Link::Dwo { path, compiled_in } => {
                let as_built = path_from(compiled_in).join(path_from(path));
                let name = path_from(path).file_name();
                let beside = neighbours.into_iter().filter_map(|it| Some(it.with_file_name(name?)));
                // A relative path would depend on where hotwait runs.
                let paths = [as_built].into_iter().chain(beside).filter(|it| it.is_absolute());
                (self.find_split_dwarf(paths.collect(), accept), "split DWARF")
            }
        };
        found.map(|it| self.note(it.origin, &it.path, Verdict::Used, detail)).is_some()
    }

    fn find_supplement(
        &mut self,
        of: &ModuleFile,
        path: &Path,
        build_id: &[u8],
        mut accept: impl FnMut(&File) -> Result<()>,
    ) -> Option<ModuleFile> {
        let expected = Expected { architecture: self.job.architecture, build_id, checksum: None };
        let mut check = |file: &File| expected.check(file).and_then(|()| accept(file));
        let beside = of.path.parent().unwrap_or(Path::new("/")).join(path);
        let paths: Vec<PathBuf> = by_build_id(build_id).into_iter().chain([beside]).collect();
        let given = self.in_symbol_dirs(build_id, path.file_name().map(OsString::from));
        let given = given.into_iter().map(|path| (Origin::SymbolDir, path));
        let mut candidates = given.chain(self.everywhere(&paths));
        candidates.find_map(|(origin, path)| self.try_file(origin, &path, &mut check)).or_else(
            || {
                // A download is cached before the worker sees it.
                let fetched = self.ask_debuginfod(expected)?;
                accept(&fetched.file).is_ok().then_some(fetched)
            },
        )
    }

    /// A `.dwo` or `.dwp` file has no build id: the worker looks for its unit inside.
    fn find_split_dwarf(
        &mut self,
        mut paths: Vec<PathBuf>,
        mut accept: impl FnMut(&File) -> Result<()>,
    ) -> Option<ModuleFile> {
        paths.dedup();
        let mut check = |file: &File| {
            let data = Reader::cached(file);
            let elf = Elf::parse(&data)?;
            let has = |name| elf.section_with_data(name).is_some();
            ensure!(has(".debug_info.dwo") || has(".zdebug_info.dwo"), "it holds no split DWARF");
            accept(file)
        };
        let given = self
            .in_symbol_dirs(&[], paths.iter().filter_map(|path| Some(path.file_name()?.into())));
        let mut candidates =
            given.into_iter().map(|path| (Origin::SymbolDir, path)).chain(self.everywhere(&paths));
        candidates.find_map(|(origin, path)| self.try_file(origin, &path, &mut check))
    }

    pub fn note(&mut self, origin: Origin, path: &Path, verdict: Verdict, detail: impl ToString) {
        let candidate = candidate(origin, path, verdict, detail);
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
        let Some(folders) = &self.paths.symbol_dirs else { return Vec::new() };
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
            .job
            .root
            .as_ref()
            .map(|_| Origin::Container)
            .into_iter()
            .chain(self.job.looks_on_host.then_some(Origin::Host));
        origins.flat_map(|origin| paths.iter().map(move |path| (origin, path.clone()))).collect()
    }

    fn try_file(
        &mut self,
        origin: Origin,
        path: &Path,
        check: impl FnOnce(&File) -> Result<()>,
    ) -> Option<ModuleFile> {
        let handle = match &self.job.root {
            Some(root) if origin == Origin::Container => files::open_path_in(root, path),
            _ => files::open_path(path),
        };
        if handle.as_ref().is_err_and(|it| {
            matches!(it.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        }) {
            self.note(origin, path, Verdict::Missing, "");
            return None;
        }
        let opened = handle.and_then(|handle| files::open_regular(&handle)).map_err(Into::into);
        match opened.and_then(|file| check(&file).map(|()| file)) {
            Ok(file) => Some(ModuleFile { file: file.into(), origin, path: path.into() }),
            Err(error) => {
                self.note(origin, path, Verdict::Refused, format_args!("{error:#}"));
                None
            }
        }
    }

    fn ask_debuginfod(&mut self, expected: Expected) -> Option<ModuleFile> {
        let client = self.paths.debuginfod.as_ref().filter(|_| !expected.build_id.is_empty())?;
        let (origin, check) = (Origin::Debuginfod, |file: &File| expected.check(file));
        let cached = client.cache_path(expected.build_id);
        let asks = self.job.asks_servers;
        cached.exists().then(|| self.try_file(origin, &cached, check)).flatten().or_else(|| {
            client.servers.iter().filter(|_| asks).find_map(|server| {
                let path = PathBuf::from(server.shown());
                match client.fetch(server, expected.build_id, check) {
                    Ok(Some(file)) => return Some(ModuleFile { file: file.into(), origin, path }),
                    Ok(None) => self.note(origin, &path, Verdict::Missing, ""),
                    Err(error) => {
                        self.note(origin, &path, Verdict::Refused, format_args!("{error:#}"))
                    }
                }
                None
            })
        })
    }
}

pub fn candidate(
    origin: Origin,
    path: &Path,
    verdict: Verdict,
    detail: impl ToString,
) -> Candidate {
    Candidate {
        place: path.as_os_str().as_bytes().to_vec(),
        origin: origin.name().to_owned(),
        verdict: verdict.into(),
        detail: detail.to_string(),
    }
}

impl Expected<'_> {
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
    let own = links::debug_sup(&elf).filter(|(path, _)| path.is_empty());
    Ok(own.map_or(elf.image.build_id, |(_, checksum)| checksum.to_vec()))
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
