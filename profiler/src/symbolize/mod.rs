//! Giving addresses their names: as a recording ends, and in a report for whatever is left.

mod exports;
mod kernel;
mod native;
mod plt;

pub use kernel::KernelSymbols;

use crate::capture::Capture;
use crate::capture::schema::{Location, LocationKind, Module, Symbol};
use crate::elf::{Elf, Reader};
use crate::files::{self, Stamp};
use crate::process::{VDSO, own_vdso};
use crate::text::{hex, quoted};
use anyhow::{Result, anyhow, ensure};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Each worker may hold a large file's debug information.
const MAX_WORKERS: usize = 4;
/// For one file.
const DEADLINE: Duration = Duration::from_secs(120);

/// An address that wants a name.
#[derive(Clone, Copy)]
pub struct Query {
    pub location: u32,
    pub address: u64,
    pub is_variable: bool,
}

pub struct Job {
    pub file: Arc<File>,
    /// For messages.
    pub path: PathBuf,
    pub locations: Vec<Query>,
}

pub fn by_module<'a>(
    locations: impl Iterator<Item = (u32, &'a Location)>,
) -> BTreeMap<u32, Vec<Query>> {
    let mut queries = BTreeMap::<u32, Vec<Query>>::new();
    for (location, found) in locations {
        let is_variable = found.kind() == LocationKind::Variable;
        if is_variable || found.kind() == LocationKind::Native {
            queries.entry(found.module).or_default().push(Query {
                location,
                address: found.address,
                is_variable,
            });
        }
    }
    queries
}

/// A file that can't be read, or not in time, costs its own names and one warning.
pub fn run(mut jobs: Vec<Job>, warnings: &mut Vec<String>) -> Vec<Symbol> {
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let (sender, results) = mpsc::channel();
    // By the time that each started, which is also the order of their deadlines.
    let mut running = BTreeMap::<(Instant, usize), PathBuf>::new();
    let mut symbols = Vec::new();
    loop {
        while running.len() < workers
            && let Some(job) = jobs.pop()
        {
            let (key, sender) = ((Instant::now(), jobs.len()), sender.clone());
            running.insert(key, job.path);
            // A thread that hangs, as on a FIFO in a debug file's place, is left behind.
            std::thread::spawn(move || {
                let named =
                    catch_unwind(AssertUnwindSafe(|| native::name(&job.file, &job.locations)));
                sender.send((
                    key,
                    named.unwrap_or_else(|_| Err(anyhow!("its debug information is broken"))),
                ))
            });
        }
        let Some(oldest) = running.keys().next().copied() else { break };
        let too_slow =
            |_| (oldest, Err(anyhow!("reading them took over {} s", DEADLINE.as_secs())));
        let (key, named) = results
            .recv_timeout(DEADLINE.saturating_sub(oldest.0.elapsed()))
            .unwrap_or_else(too_slow);
        match (running.remove(&key), named) {
            (Some(_), Ok(named)) => symbols.extend(named),
            (Some(path), Err(error)) => {
                warnings.push(format!("{} has no names: {error:#}", quoted(path)))
            }
            (None, _) => {}
        }
    }
    symbols.sort_by_key(|symbol| symbol.location);
    symbols
}

/// Names, in memory, what the recorder did not get to, from the files that are on this machine.
pub fn complete(capture: &mut Capture) {
    let unnamed =
        (0..).zip(&capture.locations).filter(|(number, _)| !capture.symbols.contains_key(number));
    let (mut jobs, mut troubles) = (Vec::new(), Vec::new());
    for (module, locations) in by_module(unnamed) {
        let module = &capture.modules[module as usize];
        let path = Path::new(OsStr::from_bytes(&module.path));
        match open_same(module, path) {
            Ok(file) => jobs.push(Job { file: file.into(), path: path.into(), locations }),
            Err(error) => troubles.push(format!("{} has no names: {error:#}", quoted(path))),
        }
    }
    let symbols = run(jobs, &mut troubles);
    capture.symbols.extend(symbols.into_iter().map(|symbol| (symbol.location, symbol)));
    // A recorder that finished has given its own reasons.
    if !capture.is_whole {
        capture.warnings.append(&mut troubles);
    }
}

fn open_same(module: &Module, path: &Path) -> Result<File> {
    ensure!(!module.is_unread, "it could not be read during the recording");
    let file = if path == Path::new(VDSO) {
        own_vdso()?
    } else {
        files::open_regular(&files::handle(path)?)?
    };
    if module.build_id.is_empty() {
        let recorded = Stamp { bytes: module.bytes, modified_ns: module.modified_unix_ns };
        ensure!(Stamp::of(&file)? == recorded, "it has changed since the recording");
    } else {
        let found = Elf::parse(&Reader::cached(&file))?.image.build_id;
        ensure!(
            found == module.build_id,
            "its build id is {}, not the recorded {}",
            hex(&found),
            hex(&module.build_id)
        );
    }
    Ok(file)
}
