//! A range of an address space, as the kernel reports it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub const VDSO: &str = "[vdso]";
const KERNELS_OWN: [&str; 3] = ["[vsyscall]", "[uprobes]", VDSO];
/// Anonymous memory has these files when it is shared, or on huge pages.
const STAND_INS: [&str; 2] = ["/dev/zero", "/anon_hugepage"];

/// What the kernel says a mapped file is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    BuildId(Vec<u8>),
    Inode { device: u64, number: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub identity: FileId,
    pub path: PathBuf,
    /// Otherwise it only says where the rest of its file would lie.
    pub is_code: bool,
    /// What only the side-band says.
    pub event: Option<MapEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapEvent {
    pub time_ns: u64,
    /// Tells apart the files that have had one inode. It has no meaning beside a build id.
    pub generation: u64,
}

impl Region {
    pub fn new(addresses: Range<u64>, file_offset: u64, identity: FileId, path: &[u8]) -> Self {
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        Self { addresses, file_offset, identity, path, is_code: true, event: None }
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.identity, FileId::Inode { number: 0, .. }) || self.is_shared_anonymous()
    }

    /// Or on huge pages.
    pub fn is_shared_anonymous(&self) -> bool {
        STAND_INS.iter().any(|it| self.path.as_os_str() == *it)
    }

    pub fn is_kernel_mapping(&self) -> bool {
        KERNELS_OWN.iter().any(|it| self.path.as_os_str() == *it)
    }
}
