//! Following a process's perf map and jitdump as they grow, or are written anew.

use super::code_map::{CodeMap, Listing};
use super::jitdump::Jitdump;
use super::perf_map;
use super::{Names, ProcessRoot};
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
const LOOK_AGAIN_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct Published {
    /// A jitdump first: it knows its times.
    sources: Vec<Source>,
    looked_ns: u64,
}

#[derive(Default)]
struct Source {
    path: PathBuf,
    is_jitdump: bool,
    file: Option<File>,
    stamp: FileVersion,
    reading: Reading,
    /// What the file held until it was written anew, and when that was.
    outdated: (CodeMap, u64),
    /// Why it is read no further.
    trouble: Option<String>,
}

#[derive(Default)]
struct Reading {
    map: CodeMap,
    jitdump: Jitdump,
    position: u64,
    last_bytes: Vec<u8>,
    /// Whatever follows was written after this.
    caught_up_ns: u64,
    is_behind: bool,
}

impl Published {
    pub fn of(home: &ProcessRoot) -> Self {
        let path = format!("/tmp/perf-{}.map", home.inner_pid).into();
        Self { sources: vec![Source { path, ..Source::default() }], looked_ns: 0 }
    }

    pub fn add_jitdump(&mut self, path: &Path) {
        if self.sources.iter().all(|source| source.path != path) {
            self.sources.retain(|source| !source.is_jitdump);
            self.sources
                .insert(0, Source { path: path.into(), is_jitdump: true, ..Source::default() });
            self.looked_ns = 0;
        }
    }

    /// Whether a look might bring news of this moment. It asks no file system.
    pub fn may_lack(&self, time_ns: u64) -> bool {
        let has_changed = |source: &Source| {
            source.trouble.is_none()
                && source.file.iter().any(|it| FileVersion::cached(it).ok() != Some(source.stamp))
        };
        time_ns > self.looked_ns
            && (time_ns > self.looked_ns + LOOK_AGAIN_NS || self.sources.iter().any(has_changed))
    }

    /// Reads a part of what is new.
    pub fn look(&mut self, home: &ProcessRoot) {
        self.looked_ns = now_ns();
        for source in &mut self.sources {
            source.open(home);
            if source.trouble.is_none()
                && let Err(error) = source.read()
            {
                (source.trouble, source.reading.is_behind) = (Some(format!("{error:#}")), false);
            }
        }
    }

    pub fn is_behind(&self) -> bool {
        self.sources.iter().any(|source| source.reading.is_behind)
    }

    pub fn has_names(&self) -> bool {
        self.sources.iter().any(|it| it.reading.map.count() + it.outdated.0.count() > 0)
    }

    pub fn names_since(&self, time_ns: u64) -> Names {
        match self.sources.iter().any(|source| time_of(source.stamp.modified_ns) >= time_ns) {
            _ if !self.has_names() => Names::None,
            true => Names::Recent,
            false => Names::Earlier,
        }
    }

    pub fn at(&self, address: u64, time_ns: u64) -> Option<&Listing> {
        // What is still to be read may have taken the place of anything.
        self.sources.iter().filter(|_| !self.is_behind()).find_map(|source| {
            let (outdated, until_ns) = &source.outdated;
            let formerly = || outdated.at(address, time_ns).filter(|_| time_ns < *until_ns);
            source.reading.map.at(address, time_ns).or_else(formerly)
        })
    }

    pub fn trouble(&self) -> Option<String> {
        self.sources.iter().find_map(|source| {
            Some(format!(
                "may lack names from {}, as {}",
                quoted(&source.path),
                source.trouble.as_ref()?
            ))
        })
    }
}

impl Source {
    /// A file that is open stays so when its path is gone.
    fn open(&mut self, home: &ProcessRoot) {
        let Ok(handle) = home.handle(&self.path) else { return };
        if self.file.as_ref().is_some_and(|file| files::is_same(file, &handle)) {
            return;
        }
        let opened = || -> Result<Option<File>> {
            let found = handle.metadata()?;
            if !home.may_have_changed(&found) {
                return Ok(None);
            }
            ensure!(home.may_own(&found), "it is another user's");
            Ok(Some(files::open_regular(&handle)?))
        };
        match opened() {
            // An earlier process with this pid has left it.
            Ok(None) => {}
            Ok(file) => {
                (self.file, self.trouble) = (file, None);
                self.start_anew();
            }
            Err(error) => self.trouble = Some(format!("{error:#}")),
        }
    }

    fn start_anew(&mut self) {
        let Reading { map, caught_up_ns, .. } = std::mem::take(&mut self.reading);
        self.reading.caught_up_ns = caught_up_ns;
        if map.count() > 0 {
            self.outdated = (map, now_ns());
        }
    }

    fn read(&mut self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let read_ns = now_ns();
        self.stamp = FileVersion::of(file)?;
        ensure!(self.stamp.bytes <= MAX_FILE_BYTES, "it is past the limit of 1 GiB");
        if bytes_before(file, self.reading.position).as_ref() != Some(&self.reading.last_bytes) {
            self.start_anew();
        }
        let (Some(file), reading) = (&self.file, &mut self.reading) else { return Ok(()) };
        let available = self.stamp.bytes.saturating_sub(reading.position);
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
        let changed_ns = time_of(self.stamp.modified_ns).max(reading.caught_up_ns).min(read_ns);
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
