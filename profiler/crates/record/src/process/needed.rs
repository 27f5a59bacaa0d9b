//! The files that a command will map as it starts, so that their tables can be ready first.
//!
//! This is only a forecast. A file that it misses takes the copy path for a moment.

use hotwait_binary::elf::{Dynamic, Elf, MAX_PART_BYTES, Reader, string_at};
use hotwait_sys::files;
use object::LittleEndian as LE;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use object::read::elf::ProgramHeader;
use std::env;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDERS: [&str; 5] = ["/usr/local/lib", MULTIARCH, "/lib", "/usr/lib64", "/usr/lib"];
const MULTIARCH: &str =
    if cfg!(target_arch = "aarch64") { "/lib/aarch64-linux-gnu" } else { "/lib/x86_64-linux-gnu" };
const MAX_FILES: usize = 256;

/// Where a shell would find the program.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let is_runnable = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_runnable)
}

pub fn files_of(program: &OsStr) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = find_program(program).into_iter().collect();
    let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
    let preloaded = preloaded.as_bytes().split(|byte| b": ".contains(byte));
    found
        .extend(preloaded.map(|it| PathBuf::from(OsStr::from_bytes(it))).filter(|it| it.is_file()));
    let mut next = 0;
    while let Some(path) = found.get(next).filter(|_| next < MAX_FILES) {
        for needed in needed_by(path).unwrap_or_default() {
            if !found.contains(&needed) {
                found.push(needed);
            }
        }
        next += 1;
    }
    found
}

fn needed_by(path: &Path) -> Option<Vec<PathBuf>> {
    let file = files::open_regular(&files::open_path(path).ok()?).ok()?;
    let mut start = Vec::new();
    (&file).take(256).read_to_end(&mut start).ok()?;
    if let Some(script) = start.strip_prefix(b"#!") {
        let words = script.split(|byte| *byte == b'\n').next()?.split(u8::is_ascii_whitespace);
        // The second word is the program where the first is `env`.
        return Some(words.filter_map(|word| find_program(OsStr::from_bytes(word))).collect());
    }
    let data = Reader::cached(&file);
    let elf = Elf::parse(&data).ok()?;
    let loader =
        elf.program_headers.iter().find_map(|segment| segment.interpreter(LE, elf.data).ok()?);
    let dynamic = Dynamic::of(&elf)?;
    let strings = dynamic.strings(MAX_PART_BYTES)?;
    let values = |tag| {
        let names = dynamic.values(tag).filter_map(|offset| string_at(strings, offset));
        names.map(|name| OsStr::from_bytes(name.to_bytes()))
    };
    let origin = path.canonicalize().ok()?.parent()?.to_owned();
    let from_environment = env::var_os("LD_LIBRARY_PATH");
    let lists = values(DT_RPATH).chain(from_environment.as_deref()).chain(values(DT_RUNPATH));
    let folders =
        lists.flat_map(env::split_paths).map(|folder| match folder.strip_prefix("$ORIGIN") {
            Ok(rest) => origin.join(rest),
            Err(_) => folder,
        });
    let folders: Vec<PathBuf> = folders.chain(SYSTEM_FOLDERS.map(PathBuf::from)).collect();
    let libraries = values(DT_NEEDED).filter_map(|name| {
        folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    });
    Some(loader.map(|path| OsStr::from_bytes(path).into()).into_iter().chain(libraries).collect())
}
