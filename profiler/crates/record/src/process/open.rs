//! Opening the very file that a process has mapped.

use crate::bpf::sideband;
use anyhow::{Context, Result, anyhow, ensure};
use hotwait_binary::elf::{Architecture, Elf, Image, Reader};
use hotwait_runtimes::Engine;
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use hotwait_sys::files::FileVersion;
use hotwait_sys::procfs;
use hotwait_sys::region::VDSO;
use hotwait_sys::region::{FileId, Region};
use hotwait_sys::vdso::own_vdso;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub struct Opened {
    pub file: File,
    /// That of the process, where it is not ours.
    pub root: Option<Arc<File>>,
    pub image: Image,
    pub version: FileVersion,
    pub unwind_info_bytes: u64,
    pub engine: Option<Engine>,
    pub may_have_tasks: bool,
}

/// A file that is mapped as code but is no 64-bit ELF file, such as a JIT's memfd.
#[derive(Debug)]
pub struct NotCode;

impl std::fmt::Display for NotCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("it is no ELF file of this machine's")
    }
}

/// Tries the mapping itself, and its path inside the process's root. Should the process be gone, it
/// tries that path inside our root and the `others`. Whatever is found must be the file that was
/// mapped.
pub fn mapped(tid: u32, region: &Region, others: &[Arc<File>]) -> Result<Opened> {
    if region.path == Path::new(VDSO) {
        return describe(own_vdso()?);
    }
    let its_root = files::open_path(Path::new(&format!("/proc/{tid}/root"))).ok().map(Arc::new);
    let link = procfs::mapped_file(tid, &region.addresses);
    let inside = |root: &Arc<File>| files::open_path_in(root, &region.path);
    let certain = [files::open_path(&link)].into_iter().chain(its_root.iter().map(inside));
    let certain = certain.map(|handle| (handle, its_root.clone(), false));
    let ours = std::iter::once_with(|| (files::open_path(&region.path), None, true));
    let guessed = others.iter().map(|root| (inside(root), Some(Arc::clone(root)), true));

    let mut failure = anyhow!("it is gone");
    for (handle, root, is_guess) in certain.chain(ours).chain(guessed) {
        match handle.map_err(Into::into).and_then(|it| open_if_same(&it, region, is_guess)) {
            Ok(opened) => {
                return Ok(Opened { root: root.and_then(|root| shared(root, others)), ..opened });
            }
            Err(error) if error.is::<NotCode>() => return Err(error),
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|it| it.kind() == io::ErrorKind::NotFound) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// `None` for our own root, and one of the `known` ones if it is among them.
fn shared(root: Arc<File>, known: &[Arc<File>]) -> Option<Arc<File>> {
    let is_ours = files::open_path(Path::new("/")).is_ok_and(|ours| files::is_same(&ours, &root));
    (!is_ours)
        .then(|| known.iter().find(|known| files::is_same(known, &root)).cloned().unwrap_or(root))
}

fn open_if_same(handle: &File, region: &Region, is_guess: bool) -> Result<Opened> {
    const REPLACED: &str = "another file has taken its place";
    let found = handle.metadata()?;
    if !found.is_file()
        && matches!(region.identity, FileId::Inode { number, .. } if number == found.ino())
    {
        return Err(anyhow!(NotCode));
    }
    let file = files::open_regular(handle)?;
    ensure!(has_its_inode(&file, &found, region, is_guess), REPLACED);
    if !is_guess && Architecture::NATIVE.check(&Reader::cached(&file)).is_err() {
        return Err(anyhow!(NotCode));
    }
    let mut magic = [0; 4];
    let is_elf = file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG;
    match &region.identity {
        FileId::BuildId(id) => {
            describe(file).ok().filter(|it| it.image.build_id == *id).context(REPLACED)
        }
        FileId::Inode { .. } if is_elf => {
            let is_rewritten = region.event.is_some_and(|it| is_written_since(&found, it.time_ns));
            ensure!(!is_rewritten, REPLACED);
            describe(file)
        }
        FileId::Inode { .. } => Err(anyhow!(NotCode)),
    }
}

/// Overlayfs and btrfs give a mapping another device than they give `stat`, and at times another
/// number. Within the process's own view, the same number is enough.
fn has_its_inode(file: &File, found: &Metadata, region: &Region, is_guess: bool) -> bool {
    let FileId::Inode { device, number } = region.identity else { return true };
    let generation = |region: &Region| region.event.map(|it| it.generation);
    let is_mapped_alike =
        |ours: Region| ours.identity == region.identity && generation(&ours) == generation(region);
    found.ino() == number && !is_guess
        || (region.event.and_then(|_| sideband::region_of(file)))
            .map_or(found.ino() == number && found.dev() == device, is_mapped_alike)
}

/// A time in the future is another clock's, and a change of status alone may be the file's deletion.
fn is_written_since(found: &Metadata, time_ns: u64) -> bool {
    let times = [(found.mtime(), found.mtime_nsec()), (found.ctime(), found.ctime_nsec())];
    times.into_iter().all(|(seconds, nanoseconds)| {
        let then = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        let age = SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|now| now.checked_sub(then));
        age.is_some_and(|age| age < Duration::from_nanos(now_ns().saturating_sub(time_ns)))
    })
}

pub fn describe(file: File) -> Result<Opened> {
    let version = FileVersion::of(&file)?;
    let (image, unwind_info_bytes, engine, may_have_tasks) = {
        let data = Reader::cached(&file);
        Architecture::NATIVE.check(&data)?;
        let elf = Elf::parse(&data)?;
        let sections =
            hotwait_runtimes::unwind_sections().filter_map(|name| elf.addresses_of(name));
        let sections = sections.chain(hotwait_binary::unwind::eh_frame::addresses(&elf));
        let bytes = sections.map(|it| it.end - it.start).fold(0, u64::saturating_add);
        (
            elf.image.clone(),
            bytes,
            hotwait_runtimes::engine_in(&elf),
            hotwait_runtimes::may_have_tasks(&elf),
        )
    };
    Ok(Opened { file, root: None, image, version, unwind_info_bytes, engine, may_have_tasks })
}
