//! What an open file's metadata says.

use rustix::fs::{AtFlags, Statx, StatxFlags, statx};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

/// The same file, reached through the same mount. A sandboxed service has the host's root folder, but
/// in a mount namespace of its own, where a path such as /tmp leads elsewhere.
pub fn is_same(first: &File, second: &File) -> bool {
    let identity = |file: &File| {
        let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
        let found = statx(file, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
        Some((found.stx_mnt_id, found.stx_dev_major, found.stx_dev_minor, found.stx_ino))
    };
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

/// Tells whether a file has been written to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileVersion {
    pub bytes: u64,
    pub modified_ns: i64,
}

impl FileVersion {
    pub fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self::new(found.len(), found.mtime(), found.mtime_nsec()))
    }

    /// As the kernel last saw it, which asks no server.
    pub fn cached(file: &File) -> io::Result<Self> {
        let found = cached_status(file)?;
        Ok(Self::new(found.stx_size, found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec.into()))
    }

    fn new(bytes: u64, seconds: i64, nanoseconds: i64) -> Self {
        Self { bytes, modified_ns: seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) }
    }
}

/// As the kernel last saw it, which asks no server.
pub fn is_deleted(file: &File) -> bool {
    cached_status(file)
        .is_ok_and(|found| found.stx_mask & StatxFlags::NLINK.bits() != 0 && found.stx_nlink == 0)
}

fn cached_status(file: &File) -> io::Result<Statx> {
    let wanted = StatxFlags::SIZE | StatxFlags::MTIME | StatxFlags::NLINK;
    Ok(statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?)
}
