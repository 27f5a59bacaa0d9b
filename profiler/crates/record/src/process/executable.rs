//! The files that the target runs. Each gets its number, and is opened, when it is first seen.

use super::open;
use super::open::{NotCode, Opened};
use super::open_files::{OpenFile, OpenFiles, Released};
use anyhow::{Result, anyhow};
use hotwait_binary::elf::Image;
use hotwait_common::frame::{ModuleId, ProcessAddress};
use hotwait_common::table::Mapping;
use hotwait_runtimes::{Engine, Interpreter};
use hotwait_sys::files;
use hotwait_sys::files::FileVersion;
use hotwait_sys::region::VDSO;
use hotwait_sys::region::{FileId, Region};
use hotwait_text::quoted;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

/// The vDSO of a 32-bit process is another than ours.
const LOWEST_64_BIT_VDSO: u64 = 1 << 32;

const AFTER_HANG: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Executable {
    /// As the process saw it.
    pub path: PathBuf,
    /// Why the file could not be read. Its addresses are then offsets in it.
    pub unread: Option<String>,
    pub image: Image,
    pub version: FileVersion,
    pub unwind_info_bytes: u64,
    pub engine: Option<Engine>,
    pub may_have_tasks: bool,
    /// For an interpreter: whether any walk of its frames has met just what it should. `None` before the first.
    is_as_expected: Cell<Option<bool>>,
    /// For an interpreter: the language that is shown in its place, in a process that has both.
    displaced_by: Cell<Option<&'static str>>,
    /// The thread that last mapped it, and how: the way to open it again.
    last_mapping: Option<Box<(u32, Region)>>,
    /// It has not been mapped since the last [`Executables::forget_unused`].
    is_unused: bool,
}

impl Executable {
    pub fn interpreter(&self) -> Option<&Interpreter> {
        if let Some(Engine::Interpreter(it)) = &self.engine { Some(it) } else { None }
    }

    /// Only one of a process's interpreters is walked. Marks the loser for a warning, and returns whether
    /// this one takes the place of the one that was there.
    pub fn contend_with(&self, other: &Self) -> bool {
        let language = |it: &Self| it.interpreter().map(|it| it.language);
        let place = |it| language(it).map(hotwait_runtimes::precedence);
        match place(self).cmp(&place(other)) {
            Ordering::Less => other.displaced_by.set(language(self)),
            Ordering::Greater => self.displaced_by.set(language(other)),
            Ordering::Equal => {}
        }
        place(self) < place(other)
    }

    /// The rest of a sentence about it, if it is an interpreter whose frames are missing.
    pub fn interpreter_warning(&self) -> Option<String> {
        if let Some(Engine::Unsupported(what)) = &self.engine {
            return Some(what.clone());
        }
        let language = self.interpreter()?.language;
        if self.is_as_expected.get() == Some(false) {
            return Some(format!(
                "has only native frames: its memory is not laid out as that version of {language} should be"
            ));
        }
        let shown = self.displaced_by.get()?;
        Some(format!(
            "has only native frames in a process that also holds {shown}: hotwait walks one interpreter in each"
        ))
    }

    /// Returns whether walks of this interpreter are to be believed. Once one has passed all its checks,
    /// a doubtful one has only met a frame as that was being made.
    pub fn note_walk(&self, is_doubtful: bool) -> bool {
        let is_as_expected = !is_doubtful || self.is_as_expected.get() == Some(true);
        self.is_as_expected.set(Some(is_as_expected));
        is_as_expected
    }
}

#[derive(Default)]
pub struct Executables {
    pub open_files: OpenFiles,
    all: Vec<Executable>,
    /// The probes have room for only so many numbers, so those of forgotten ones are used again.
    free: BTreeSet<u32>,
    new: Vec<ModuleId>,
    known: FxHashMap<(FileId, PathBuf), ModuleId>,
    /// Since the last sweep, as an inode may be used again. .NET maps its memfd for each method.
    not_code: FxHashSet<(FileId, PathBuf)>,
    /// The folders, each of one mount namespace, in which a file did not open in time, and when.
    /// No other is tried there for a while.
    hanging: FxHashMap<(Option<PathBuf>, PathBuf), Instant>,
    /// The first process whose mappings may not be read.
    unreadable_process: Option<u32>,
}

impl std::ops::Index<ModuleId> for Executables {
    type Output = Executable;

    fn index(&self, module: ModuleId) -> &Executable {
        &self.all[module.0 as usize]
    }
}

impl Executables {
    pub fn get(&self, module: ModuleId) -> Option<&Executable> {
        self.all.get(module.0 as usize)
    }

    pub fn count(&self) -> u32 {
        self.all.len() as u32
    }

    /// Those since the last call.
    pub fn take_new(&mut self) -> Vec<ModuleId> {
        std::mem::take(&mut self.new)
    }

    /// Finds the region's file, through the eyes of the thread that has it mapped.
    pub fn place(&mut self, tid: u32, region: &Region) -> Mapping {
        let (start, end) = (region.addresses.start, region.addresses.end);
        let in_file = region.file_offset..region.file_offset.saturating_add(end - start);
        let placed = self.module_of(tid, region).and_then(|module| {
            self.open_files.touch(module, false);
            let Executable { unread, image, last_mapping, is_unused, .. } =
                &mut self.all[module.0 as usize];
            (*last_mapping, *is_unused) = (Some((tid, region.clone()).into()), false);
            let address =
                if unread.is_none() { image.address_of_mapping(in_file)? } else { in_file.start };
            Some((module, address.wrapping_sub(image.code_base) as u32))
        });
        let (module, offset_at_start) = placed.unwrap_or((ModuleId::ANONYMOUS, 0));
        Mapping { start: ProcessAddress(start), end: ProcessAddress(end), offset_at_start, module }
    }

    /// Opens a file that a command is expected to map.
    pub fn expect(&mut self, path: &Path) -> Option<ModuleId> {
        let path = fs::canonicalize(path).ok()?;
        let file = files::open_regular(&files::open_path(&path).ok()?).ok()?;
        let found = file.metadata().ok()?;
        let identity = FileId::Inode { device: found.dev(), number: found.ino() };
        Some(self.add(identity, &path, open::describe(file).ok()?, None))
    }

    /// The file, opened again if it had been closed.
    pub fn hold(&mut self, module: ModuleId) -> Option<&OpenFile> {
        if self.open_files.get(module).is_none() && self[module].unread.is_none() {
            // It is tried once: if it is gone, it stays so until it is mapped anew.
            let (tid, region) = *self.all[module.0 as usize].last_mapping.take()?;
            let opened =
                self.open(tid, &region).ok().filter(|it| it.version == self[module].version)?;
            self.all[module.0 as usize].last_mapping = Some((tid, region).into());
            self.open_files.insert(
                module,
                OpenFile { file: opened.file.into(), root: opened.root },
                Some(tid),
            );
        }
        self.open_files.get(module)
    }

    /// `mapped` has a living process for each executable that has any, and a mapping of it there.
    /// Returns those that are gone for good.
    pub fn end_sweep(
        &mut self,
        mapped: &FxHashMap<ModuleId, Option<(u32, Mapping)>>,
        is_alive: impl Fn(u32) -> bool,
    ) -> Vec<ModuleId> {
        self.not_code.clear();
        for (module, (pid, mapping)) in
            mapped.iter().filter_map(|(module, user)| Some((module, (*user)?)))
        {
            if let Some((tid, region)) =
                self.all.get_mut(module.0 as usize).and_then(|it| it.last_mapping.as_deref_mut())
                && !is_alive(*tid)
            {
                (*tid, region.addresses) = (pid, mapping.start.0..mapping.end.0);
            }
        }
        let Released { in_use, deleted } =
            self.open_files.end_sweep(|module| mapped.contains_key(&module), is_alive);
        in_use.into_iter().for_each(|module| _ = self.hold(module));
        self.forget(&deleted);
        deleted
    }

    /// Keeps only what it takes to name their frames.
    fn forget(&mut self, modules: &[ModuleId]) {
        if modules.is_empty() {
            return;
        }
        for module in modules {
            let Executable { image, last_mapping, .. } = &mut self.all[module.0 as usize];
            (image.segments, *last_mapping) = (Vec::new(), None);
        }
        let modules: FxHashSet<_> = modules.iter().collect();
        self.known.retain(|_, module| !modules.contains(module));
    }

    /// Frees the numbers of those that were not needed at the last call either. Returns them.
    pub fn forget_unused(&mut self, is_needed: impl Fn(ModuleId) -> bool) -> FxHashSet<ModuleId> {
        let mut forgotten = FxHashSet::default();
        for (number, executable) in (0..).zip(&mut self.all).filter(|it| !self.free.contains(&it.0))
        {
            let module = ModuleId(number);
            let is_unused = !is_needed(module) && self.open_files.get(module).is_none();
            if std::mem::replace(&mut executable.is_unused, is_unused) && is_unused {
                *executable = Executable::default();
                forgotten.insert(module);
            }
        }
        self.free.extend(forgotten.iter().map(|it| it.0));
        self.known.retain(|_, module| !forgotten.contains(module));
        forgotten
    }

    pub fn note_unreadable_process(&mut self, pid: u32, error: &io::Error) {
        if error.kind() == io::ErrorKind::PermissionDenied {
            self.unreadable_process.get_or_insert(pid);
        }
    }

    pub fn take_warning(&mut self) -> Option<String> {
        self.unreadable_process.take().map(|pid| {
            format!(
                "the mappings of some processes may not be read (first pid {pid}), so they have no \
                 user stacks: run with sudo, or with CAP_SYS_PTRACE"
            )
        })
    }

    /// One, however many of them there are.
    pub fn warning_of_interpreters(&self) -> Option<String> {
        let warning =
            |it: &Executable| Some(format!("{} {}", quoted(&it.path), it.interpreter_warning()?));
        let mut unknown = self.all.iter().filter_map(warning);
        let first = unknown.next()?;
        Some(match unknown.count() {
            0 => first,
            more => format!("{first}. The same holds for {more} more"),
        })
    }

    /// `None` for code that no ELF file backs.
    pub fn module_of(&mut self, tid: u32, region: &Region) -> Option<ModuleId> {
        let is_vdso =
            region.path == Path::new(VDSO) && region.addresses.start >= LOWEST_64_BIT_VDSO;
        if !is_vdso && region.is_anonymous() {
            return None;
        }
        let key = (region.identity.clone(), region.path.clone());
        if self.not_code.contains(&key) {
            return None;
        }
        let known = self.known.get(&key).copied();
        if known.is_some_and(|module| self.is_open_and_intact(module)) {
            return known;
        }
        match self.open(tid, region) {
            Ok(opened) => Some(self.add(key.0, &region.path, opened, Some(tid))),
            Err(error) if error.is::<NotCode>() || is_jits_memory(region) => {
                self.not_code.insert(key);
                None
            }
            // A build id is proof enough that it is the file which was read before.
            Err(_)
                if known.is_some_and(|it| {
                    self[it].unread.is_some() || matches!(key.0, FileId::BuildId(_))
                }) =>
            {
                known
            }
            Err(error) => {
                log::debug!("can't read {}: {error:#}", quoted(&region.path));
                let build_id =
                    if let FileId::BuildId(id) = &key.0 { id.clone() } else { Vec::new() };
                let (path, unread) = (region.path.clone(), Some(format!("{error:#}")));
                let image = Image { build_id, ..Image::default() };
                let module =
                    self.number(Executable { path, unread, image, ..Executable::default() });
                self.known.insert(key, module);
                Some(module)
            }
        }
    }

    fn open(&mut self, tid: u32, region: &Region) -> Result<Opened> {
        let namespace = fs::read_link(format!("/proc/{tid}/ns/mnt")).ok();
        let folder = (namespace, region.path.parent().unwrap_or(&region.path).to_owned());
        let (mapping, roots) = (region.clone(), self.open_files.recent_roots());
        let work = move || open::mapped(tid, &mapping, &roots);
        self.hanging.retain(|_, since| since.elapsed() < AFTER_HANG);
        (!self.hanging.contains_key(&folder))
            .then(|| files::with_timeout(files::TIMEOUT, work))
            .flatten()
            .unwrap_or_else(|| {
                self.hanging.entry(folder).or_insert_with(Instant::now);
                Err(anyhow!("its file system gave no answer in {} s", files::TIMEOUT.as_secs()))
            })
    }

    fn number(&mut self, executable: Executable) -> ModuleId {
        let module = ModuleId(self.free.pop_first().unwrap_or(self.count()));
        match self.all.get_mut(module.0 as usize) {
            Some(free) => *free = executable,
            None => self.all.push(executable),
        }
        self.new.push(module);
        module
    }

    fn is_open_and_intact(&self, module: ModuleId) -> bool {
        self.open_files.get(module).is_some_and(|held| {
            FileVersion::cached(&held.file).is_ok_and(|now| now == self[module].version)
        })
    }

    /// One file comes by its inode from /proc, and by its build id from the side-band.
    fn add(&mut self, identity: FileId, path: &Path, opened: Opened, tid: Option<u32>) -> ModuleId {
        let Opened { file, root, image, version, unwind_info_bytes, engine, may_have_tasks } =
            opened;
        let by_build =
            (!image.build_id.is_empty()).then(|| FileId::BuildId(image.build_id.clone()));
        let keys: Vec<_> = [by_build, Some(identity)]
            .into_iter()
            .flatten()
            .map(|it| (it, path.to_owned()))
            .collect();
        let same = self.known.get(&keys[0]).copied().filter(|module| {
            self.is_open_and_intact(*module)
                || self.open_files.get(*module).is_none() && self[*module].version == version
        });
        let module = same.unwrap_or_else(|| {
            self.number(Executable {
                path: path.into(),
                image,
                version,
                unwind_info_bytes,
                engine,
                may_have_tasks,
                ..Executable::default()
            })
        });
        if self.open_files.get(module).is_none() {
            self.open_files.insert(module, OpenFile { file: file.into(), root }, tid);
        }
        self.known.extend(keys.into_iter().map(|key| (key, module)));
        module
    }
}

/// A guess, for a file that can't be opened: an ELF file would most likely have come by its build id.
fn is_jits_memory(region: &Region) -> bool {
    let path = region.path.as_os_str().as_encoded_bytes();
    matches!(region.identity, FileId::Inode { .. })
        && (path.starts_with(b"/memfd:") || hotwait_runtimes::jit::is_jitdump(&region.path))
}
