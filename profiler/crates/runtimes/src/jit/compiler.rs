//! What hotwait asks of a runtime that compiles code as it runs.

use super::code_map::JitSymbol;
use super::heap::Heap;
use super::invocation::{EnvSetting, Invocation};
use super::process_root::ProcessRoot;
use super::temp_files::TempFile;
use anyhow::Result;

#[derive(Debug, PartialEq, Eq)]
pub struct Method {
    pub name: String,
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
        Self { name: name.into(), caller: Caller::Shown }
    }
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
    /// For a process that has published nothing, as the rest of a sentence about it.
    fn advice(&self) -> &'static str;
    /// Asks a running process to publish its code from now on, until it is released.
    fn request_symbols(&self, process: &ProcessRoot) -> Result<()>;
    fn release(&self, process: &ProcessRoot);

    /// For one that tells of its own allocations.
    fn heap(&self) -> Option<&'static dyn Heap> {
        None
    }
}
