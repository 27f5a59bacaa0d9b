//! Following a process's perf map and jitdump as they grow, or are written anew.

use super::code_map::{CodeMap, JitSymbol};
use super::jitdump::Jitdump;
use super::perf_map;
use crate::process_root::ProcessRoot;
use anyhow::{Result, ensure};
use hotwait_sys::clock::{now_ns, time_of};
use hotwait_sys::files;
use hotwait_sys::files::FileVersion;
use hotwait_text::quoted;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const BYTES_AT_ONCE: u64 = 4 << 20;
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 1 << 21;
/// So many of the last bytes that were read must still be there, or the file has been written anew.
const MEMORY_BYTES: u64 = 256;
/// A path is looked at again no sooner, unless the file that is open has changed.
const POLL_INTERVAL_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct SymbolFiles {
    /// A jitdump first: it knows its times.
    files: Vec<SymbolFile>,
    polled_ns: u64,
}

#[derive(Default)]
struct SymbolFile {
    path: PathBuf,
    is_jitdump: bool,
    file: Option<File>,
    version: FileVersion,
    reading: ReadState,
    /// What the file held until it was written anew, and when that was.
    outdated: (CodeMap, u64),
    /// Why it is read no further.
    problem: Option<String>,
}

#[derive(Default)]
struct ReadState {
    map: CodeMap,
    jitdump: Jitdump,
    position: u64,
    last_bytes: Vec<u8>,
    /// Whatever follows was written after this.
    caught_up_ns: u64,
    is_behind: bool,
}

impl SymbolFiles {
    pub fn of(process: &ProcessRoot) -> Self {
        let path = format!("/tmp/perf-{}.map", process.inner_pid).into();
        Self { files: vec![SymbolFile { path, ..SymbolFile::default() }], polled_ns: 0 }
    }

    pub fn add_jitdump(&mut self, path: &Path) {
        if self.files.iter().all(|it| it.path != path) {
            self.files.retain(|it| !it.is_jitdump);
            self.files.insert(
                0,
                SymbolFile { path: path.into(), is_jitdump: true, ..SymbolFile::default() },
            );
            self.polled_ns = 0;
        }
    }

    /// Whether a poll might bring news of this moment. It asks no file system.
    pub fn may_lack(&self, time_ns: u64) -> bool {
        let has_changed = |it: &SymbolFile| {
            it.problem.is_none()
                && it.file.iter().any(|file| FileVersion::cached(file).ok() != Some(it.version))
        };
        time_ns > self.polled_ns
            && (time_ns > self.polled_ns + POLL_INTERVAL_NS || self.files.iter().any(has_changed))
    }

    /// Reads a part of what is new.
    pub fn poll(&mut self, process: &ProcessRoot) {
        self.polled_ns = now_ns();
        for file in &mut self.files {
            file.open(process);
            if file.problem.is_none()
                && let Err(error) = file.read()
            {
                (file.problem, file.reading.is_behind) = (Some(format!("{error:#}")), false);
            }
        }
    }

    pub fn is_behind(&self) -> bool {
        self.files.iter().any(|it| it.reading.is_behind)
    }

    pub fn has_names(&self) -> bool {
        self.files.iter().any(|it| it.reading.map.count() + it.outdated.0.count() > 0)
    }

    pub fn at(&self, address: u64, time_ns: u64) -> Option<&JitSymbol> {
        // What is still to be read may have taken the place of anything.
        self.files.iter().filter(|_| !self.is_behind()).find_map(|it| {
            let (outdated, until_ns) = &it.outdated;
            let formerly = || outdated.at(address, time_ns).filter(|_| time_ns < *until_ns);
            it.reading.map.at(address, time_ns).or_else(formerly)
        })
    }

    pub fn problem(&self) -> Option<String> {
        self.files.iter().find_map(|it| {
            Some(format!("may lack names from {}, as {}", quoted(&it.path), it.problem.as_ref()?))
        })
    }
}

impl SymbolFile {
    /// A file that is open stays so when its path is gone.
    fn open(&mut self, process: &ProcessRoot) {
        let Ok(handle) = process.handle(&self.path) else { return };
        if self.file.as_ref().is_some_and(|file| files::is_same(file, &handle)) {
            return;
        }
        let opened = || -> Result<Option<File>> {
            let found = handle.metadata()?;
            if !process.may_have_changed(&found) {
                return Ok(None);
            }
            ensure!(process.may_own(&found), "it is another user's");
            Ok(Some(files::open_regular(&handle)?))
        };
        match opened() {
            // An earlier process with this pid has left it.
            Ok(None) => {}
            Ok(file) => {
                (self.file, self.problem) = (file, None);
                self.restart();
            }
            Err(error) => self.problem = Some(format!("{error:#}")),
        }
    }

    fn restart(&mut self) {
        let ReadState { map, caught_up_ns, .. } = std::mem::take(&mut self.reading);
        self.reading.caught_up_ns = caught_up_ns;
        if map.count() > 0 {
            self.outdated = (map, now_ns());
        }
    }

    fn read(&mut self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let read_ns = now_ns();
        self.version = FileVersion::of(file)?;
        ensure!(self.version.bytes <= MAX_FILE_BYTES, "it is past the limit of 1 GiB");
        if bytes_before(file, self.reading.position).as_ref() != Some(&self.reading.last_bytes) {
            self.restart();
        }
        let (Some(file), reading) = (&self.file, &mut self.reading) else { return Ok(()) };
        let available = self.version.bytes.saturating_sub(reading.position);
        let mut bytes = vec![0; available.min(BYTES_AT_ONCE) as usize];
        let count = file.read_at(&mut bytes, reading.position)?;
        bytes.truncate(count);

        let (is_all, mut entries) = (available <= BYTES_AT_ONCE, Vec::new());
        let done = if self.is_jitdump {
            reading.jitdump.parse(&bytes, available, &mut entries)
        } else {
            Ok(perf_map::parse(&bytes, is_all, &mut entries))
        };
        // A perf map has no times, but its last line came with its last change. The others count from
        // the last read, since code is cold long before its place is reused.
        let last = entries.pop_if(|_| is_all);
        entries.into_iter().for_each(|entry| reading.map.insert(entry, reading.caught_up_ns));
        let changed_ns = time_of(self.version.modified_ns).max(reading.caught_up_ns).min(read_ns);
        last.into_iter().for_each(|entry| reading.map.insert(entry, changed_ns));
        let done = done?;
        reading.position += done as u64;
        reading.last_bytes = bytes_before(file, reading.position).unwrap_or_default();
        reading.is_behind = !is_all && done > 0;
        if !reading.is_behind {
            reading.caught_up_ns = read_ns;
        }
        ensure!(reading.map.count() <= MAX_ENTRIES, "it is past the limit of 2 million entries");
        Ok(())
    }
}

fn bytes_before(file: &File, position: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; position.min(MEMORY_BYTES) as usize];
    let start = position - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
}
