//! What hotwait asks of a runtime that compiles code as it runs.

use super::code_map::JitSymbol;
use super::heap::Heap;
use super::invocation::{EnvSetting, Invocation};
use super::process_root::ProcessRoot;
use super::temp_files::TempFile;
use anyhow::{Result, bail};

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
pub enum SymbolStatus {
    None,
    /// All of them before hotwait began to look.
    Earlier,
    Recent,
}

/// What a running process can be asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttachMode {
    None,
    /// To publish its code from now on, until it is released.
    Stream,
    /// For the code that it has at this moment.
    Snapshots,
}

pub trait Compiler: Sync {
    fn name(&self) -> &'static str;
    /// What a launched command gets.
    fn settings(&self) -> &'static [EnvSetting];
    /// Whether a process that started so writes the files that the settings are for.
    fn publishes(&self, invocation: &Invocation) -> bool;
    /// Those files, for the process with this pid in its own namespace.
    fn temp_files(&self, pid: u32) -> Vec<TempFile>;
    /// One function has one name, however it was compiled. `None` for an entry that is no code.
    fn method(&self, symbol: &JitSymbol) -> Option<Method>;
    /// What the user must do for complete, named stacks, as the rest of a sentence about the process.
    fn advice(&self, invocation: &Invocation, names: SymbolStatus) -> Option<String>;

    fn channel(&self) -> AttachMode {
        AttachMode::None
    }

    /// Without `may_signal`, only a channel that is open already is used.
    fn request_symbols(&self, _process: &ProcessRoot, _may_signal: bool) -> Result<()> {
        bail!("its runtime can't be attached to")
    }

    fn release(&self, _process: &ProcessRoot) {}

    /// For one that tells of its own allocations.
    fn heap(&self) -> Option<&'static dyn Heap> {
        None
    }
}
