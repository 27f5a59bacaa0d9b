//! The files that the target runs. Each is opened when it is first seen, and stays open, so that
//! its names survive its deletion.

use super::{Identity, Region, procfs};
use crate::common::frame::{ModuleId, ProcessAddress};
use crate::common::table::Mapping;
use crate::elf::{Elf, Image, Reader};
use crate::files::{self, Stamp};
use crate::text::quoted;
use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const VDSO: &str = "[vdso]";
/// The vDSO of a 32-bit process is another than ours.
const LOWEST_64_BIT_VDSO: u64 = 1 << 32;

/// For the recorder's own work.
const SPARE_DESCRIPTORS: u64 = 64;

pub struct Executable {
    /// As the process saw it.
    pub path: PathBuf,
    /// Without the file, addresses are offsets in it.
    pub file: Option<Arc<File>>,
    pub image: Image,
    pub stamp: Stamp,
    pub unwind_info_bytes: u64,
}

impl Executable {
    /// Whether the file is open, and still holds what was mapped.
    pub fn is_intact(&self) -> bool {
        self.file.as_ref().is_some_and(|file| Stamp::of(file).is_ok_and(|now| now == self.stamp))
    }
}

#[derive(Default)]
pub struct Executables {
    all: Vec<Executable>,
    known: FxHashMap<(Identity, PathBuf), ModuleId>,
    /// For each kind of trouble, how often it came up and its first case.
    unopened: (usize, String),
    unreadable_processes: (usize, String),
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

    /// Finds the region's file, through the eyes of the thread that has it mapped.
    pub fn place(&mut self, tid: u32, region: &Region) -> Mapping {
        let (start, end) = (region.addresses.start, region.addresses.end);
        let in_file = region.file_offset..region.file_offset.saturating_add(end - start);
        let placed = self.module_of(tid, region).and_then(|module| {
            let Executable { file, image, .. } = &self[module];
            let address =
                if file.is_some() { image.address_of_mapping(in_file)? } else { in_file.start };
            Some((module, address.wrapping_sub(image.code_base) as u32))
        });
        let (module, offset_at_start) = placed.unwrap_or((ModuleId::ANONYMOUS, 0));
        Mapping { start: ProcessAddress(start), end: ProcessAddress(end), offset_at_start, module }
    }

    /// Opens a file that a command is expected to map.
    pub fn expect(&mut self, path: &Path) -> Option<ModuleId> {
        let path = fs::canonicalize(path).ok()?;
        let file = files::open_regular(&files::handle(&path).ok()?).ok()?;
        let found = file.metadata().ok()?;
        let identity = Identity::Inode { device: found.dev(), number: found.ino() };
        Some(self.add(identity, describe(file, &path).and_then(leave_descriptors_free).ok()?))
    }

    pub fn note_unreadable_process(&mut self, pid: u32, error: &io::Error) {
        if error.kind() == io::ErrorKind::PermissionDenied {
            note(&mut self.unreadable_processes, || format!("pid {pid}"));
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let ((files, file), (processes, process)) = (&self.unopened, &self.unreadable_processes);
        let unopened = format!(
            "{files} of the executables could not be read, so their frames have no names and may \
             end a stack; the first was {file}"
        );
        let unreadable = format!(
            "the mappings of some processes may not be read (first {process}), so they have no \
             user stacks: run with sudo, or with CAP_SYS_PTRACE"
        );
        [(*files, unopened), (*processes, unreadable)]
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|it| it.1)
    }

    /// `None` for code that no ELF file backs.
    fn module_of(&mut self, tid: u32, region: &Region) -> Option<ModuleId> {
        let is_vdso =
            region.path == Path::new(VDSO) && region.addresses.start >= LOWEST_64_BIT_VDSO;
        if !is_vdso && matches!(region.identity, Identity::Inode { number: 0, .. }) {
            return None;
        }
        let key = (region.identity.clone(), region.path.clone());
        let known = self.known.get(&key).copied();
        if known.is_some_and(|module| self[module].is_intact()) {
            return known;
        }
        let opened = if is_vdso {
            own_vdso().and_then(|file| describe(file, &region.path))
        } else {
            open(tid, region)
        };
        match opened.and_then(leave_descriptors_free) {
            Ok(executable) => Some(self.add(key.0, executable)),
            Err(error) if error.is::<NotCode>() => None,
            Err(_) if known.is_some_and(|module| self[module].file.is_none()) => known,
            Err(error) => {
                note(&mut self.unopened, || format!("{} ({error:#})", quoted(&region.path)));
                let (image, stamp) = Default::default();
                let path = region.path.clone();
                Some(self.add(
                    key.0,
                    Executable { path, file: None, image, stamp, unwind_info_bytes: 0 },
                ))
            }
        }
    }

    /// One file comes by its inode from /proc, and by its build id from the side-band.
    fn add(&mut self, identity: Identity, executable: Executable) -> ModuleId {
        let build_id = &executable.image.build_id;
        let by_build = (!build_id.is_empty()).then(|| Identity::BuildId(build_id.clone()));
        let keys = [by_build, Some(identity)].into_iter().flatten();
        let keys: Vec<_> = keys.map(|identity| (identity, executable.path.clone())).collect();
        let same = self.known.get(&keys[0]).copied().filter(|module| self[*module].is_intact());
        let module = same.unwrap_or_else(|| {
            self.all.push(executable);
            ModuleId(self.count() - 1)
        });
        self.known.extend(keys.into_iter().map(|key| (key, module)));
        module
    }
}

/// The lowest free descriptor is always the one given out, so its number tells how many are left.
fn leave_descriptors_free(executable: Executable) -> Result<Executable> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let used = executable.file.as_ref().map_or(0, |file| file.as_raw_fd() as u64);
    ensure!(used + SPARE_DESCRIPTORS < limit, "too many files are open: raise `ulimit -Hn`");
    Ok(executable)
}

fn note(trouble: &mut (usize, String), case: impl FnOnce() -> String) {
    if trouble.0 == 0 {
        trouble.1 = case();
    }
    trouble.0 += 1;
}

/// A file that is mapped as code but is no 64-bit ELF file, such as a JIT's memfd.
#[derive(Debug)]
struct NotCode;

impl std::fmt::Display for NotCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("it is not an x86-64 ELF file")
    }
}

/// Tries the mapping itself; its path inside the process's root; and, should the process be gone,
/// that path inside ours. Whatever is found must be the very file that was mapped.
fn open(tid: u32, region: &Region) -> Result<Executable> {
    let link =
        format!("/proc/{tid}/map_files/{:x}-{:x}", region.addresses.start, region.addresses.end);
    let through_mapping = || files::handle(Path::new(&link));
    let in_its_root = || {
        let root = files::handle(Path::new(&format!("/proc/{tid}/root")))?;
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
        Ok(File::from(openat2(&root, &region.path, how)?))
    };
    let in_our_root = || files::handle(&region.path);
    let ways: [(&dyn Fn() -> io::Result<File>, bool); 3] =
        [(&through_mapping, false), (&in_its_root, false), (&in_our_root, true)];
    let mut failure = anyhow!("it is gone");
    for (way, needs_same_device) in ways {
        match way()
            .map_err(Into::into)
            .and_then(|handle| open_if_same(&handle, region, needs_same_device))
        {
            Ok(executable) => return Ok(executable),
            Err(error) if error.is::<NotCode>() => return Err(error),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Overlayfs and btrfs give a mapping another device than they give `stat`, so within the
/// process's own view the inode's number must do.
fn open_if_same(handle: &File, region: &Region, needs_same_device: bool) -> Result<Executable> {
    const REPLACED: &str = "another file has taken its place";
    let found = handle.metadata()?;
    if let Identity::Inode { device, number } = region.identity {
        ensure!(found.ino() == number && (found.dev() == device || !needs_same_device), REPLACED);
        if !found.is_file() {
            return Err(anyhow!(NotCode));
        }
    }
    let described = describe(files::open_regular(handle)?, &region.path);
    match &region.identity {
        Identity::BuildId(id) => {
            described.ok().filter(|it| it.image.build_id == *id).context(REPLACED)
        }
        Identity::Inode { .. } => described.context(NotCode),
    }
}

fn describe(file: File, path: &Path) -> Result<Executable> {
    let stamp = Stamp::of(&file)?;
    let (image, unwind_info_bytes) = {
        let data = Reader::cached(&file);
        let elf = Elf::parse(&data)?;
        let bytes = elf.addresses_of(".eh_frame").map_or(0, |section| section.end - section.start);
        (elf.image, bytes)
    };
    Ok(Executable {
        path: path.into(),
        file: Some(Arc::new(file)),
        image,
        stamp,
        unwind_info_bytes,
    })
}

/// The vDSO as a file. Every 64-bit process has the same one.
pub fn own_vdso() -> Result<File> {
    let (_, regions) = procfs::regions(std::process::id())?;
    let vdso = regions.iter().find(|region| region.path == Path::new(VDSO)).context("no vDSO")?;
    let mut bytes = vec![0; (vdso.addresses.end - vdso.addresses.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut bytes, vdso.addresses.start)?;
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&bytes)?;
    Ok(file)
}
