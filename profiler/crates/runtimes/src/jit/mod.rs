//! Code that a runtime compiles as it runs. It publishes the names in a perf map or a jitdump.

mod code_map;
mod jitdump;
mod leftovers;
mod perf_map;
mod process_root;
mod published;
mod started;

pub use code_map::Listing;
pub use leftovers::{Leftover, Leftovers};
pub use process_root::ProcessRoot;
pub use published::Published;
pub use started::{Setting, Started};

use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::Path;

#[derive(Debug, PartialEq, Eq)]
pub struct Method {
    pub name: String,
    pub is_interpreted: bool,
    pub caller: Caller,
}

/// What the frame pointers show above a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Shown,
    /// It has no frame of its own, so they show its caller's caller.
    Skipped,
    /// It has taken over a running frame of itself, and they show that in its caller's place.
    Replaced,
}

impl Method {
    pub fn compiled(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_interpreted: false, caller: Caller::Shown }
    }
}

/// What a process has published.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    None,
    /// All of them before hotwait began to look.
    Earlier,
    Recent,
}

/// What a running process can be asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    None,
    /// To publish its code from now on, until it is released.
    Stream,
    /// For the code that it has at this moment.
    Snapshots,
}

pub trait Compiler: Sync {
    fn name(&self) -> &'static str;
    /// What a launched command gets.
    fn settings(&self) -> &'static [Setting];
    /// Whether a process that started so writes the files that the settings are for.
    fn publishes(&self, started: &Started) -> bool;
    /// Those files, for the process with this pid in its own namespace.
    fn leftovers(&self, pid: u32) -> Vec<Leftover>;
    /// One function has one name, however it was compiled. `None` for an entry that is no code.
    fn method(&self, listing: &Listing) -> Option<Method>;
    /// What the user must do for complete, named stacks, as the rest of a sentence about the process.
    fn advice(&self, started: &Started, names: Names) -> Option<String>;

    fn channel(&self) -> Channel {
        Channel::None
    }

    /// Without `may_signal`, only a channel that is open already is used.
    fn ask(&self, _home: &ProcessRoot, _may_signal: bool) -> Result<()> {
        bail!("it has no channel")
    }

    fn release(&self, _home: &ProcessRoot) {}

    /// For one that tells of its own allocations.
    fn heap(&self) -> Option<&'static dyn crate::heap::Heap> {
        None
    }
}

/// The variables that a launched command gets, in place of this process's.
pub fn environment() -> Vec<(&'static str, OsString)> {
    let settings = crate::compilers().flat_map(|compiler| compiler.settings());
    settings
        .filter_map(|it| Some((it.variable, it.applied(|name| std::env::var_os(name))?)))
        .collect()
}

/// A runtime maps its jitdump as code, so that profilers see it.
pub fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

#[cfg(test)]
pub fn listed(name: &str) -> Listing {
    Listing { name: name.into(), seems_frameless: false }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let (mut map, mut entries) = (code_map::CodeMap::default(), Vec::new());
    crate::dotnet::fuzz(bytes);
    perf_map::parse(bytes, true, &mut entries);
    let _ = jitdump::Jitdump::default().parse(bytes, bytes.len() as u64, &mut entries);
    for entry in entries {
        crate::compilers().for_each(|compiler| _ = compiler.method(&entry.listing));
        let address = entry.addresses.start;
        map.insert(entry, 0);
        assert!(map.at(address, 0).is_some());
    }
}
