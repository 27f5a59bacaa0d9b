//! The code that the kernel maps into every process.

use crate::region::VDSO;
use crate::{files, procfs};
use anyhow::{Context, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The vDSO as a file. Every 64-bit process has the same one.
pub fn own_vdso() -> Result<File> {
    let (_, regions) = procfs::regions(std::process::id())?;
    let vdso = regions.iter().find(|region| region.path == Path::new(VDSO)).context("no vDSO")?;
    let mut bytes = vec![0; (vdso.addresses.end - vdso.addresses.start) as usize];
    File::open("/proc/self/mem")?.read_exact_at(&mut bytes, vdso.addresses.start)?;
    let file = files::in_memory(&bytes)?;
    // A copy that is made after an earlier one was closed must pass for the same file.
    file.set_modified(std::time::UNIX_EPOCH)?;
    Ok(file)
}
