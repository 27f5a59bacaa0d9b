//! Virtual machines that are read from outside. The probes note each of their frames as a
//! [`ManagedFrame`]; this side tells the probes where to look, and finds the names in the process.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub mod heap;
mod memory;

use crate::frame::SourceFrame;
use hotwait_common::managed::{ManagedFrame, Names};
use hotwait_common::runtimes::RuntimeInfo;
pub use memory::{AddressSpace, RemoteMemory};

/// What is known of the file that holds a virtual machine.
pub trait VirtualMachine: Send + Sync {
    /// As a sentence would name it.
    fn name(&self) -> &'static str;
    fn language(&self) -> &'static str;
    fn attach(&self, memory: &RemoteMemory, loaded: Loaded) -> Attachment;
    /// For one that tells of its own allocations.
    fn heap(&self) -> Option<Box<dyn heap::Heap>> {
        None
    }
}

/// A process that has a virtual machine's file, this far from its ELF addresses.
#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub pid: u32,
    pub load_bias: u64,
}

pub enum Attachment {
    Ready(Box<dyn Inspector>),
    /// The library is loaded, but runs no program yet.
    NotStarted,
    /// The text follows "is", and names the version.
    Unsupported(String),
}

/// What is known of one process's virtual machine.
pub trait Inspector: Send {
    fn version(&self) -> &str;
    fn info(&self) -> RuntimeInfo;
    /// Believe it only if [`Self::is_current`] holds afterwards.
    fn resolve(&mut self, memory: &RemoteMemory, frame: &ManagedFrame) -> Option<Resolution>;
    /// The function that a probe's copies name, without its file.
    fn function_in(&self, _frame: &ManagedFrame, _names: &Names) -> Option<Function> {
        None
    }
    /// Whether the process still has the code that the probe saw, where it saw it.
    fn is_current(&self, memory: &RemoteMemory, frame: &ManagedFrame) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resolution {
    Function(Function),
    /// Code that is no function's. A perf map may know it.
    Address(u64),
    /// The frame and its code name different functions.
    Inconsistent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Itself, then those inlined into it, each with the line that runs.
    pub frames: Vec<SourceFrame>,
    pub is_interpreted: bool,
}

impl Resolution {
    pub(crate) fn of(frames: Vec<SourceFrame>, is_interpreted: bool) -> Self {
        Self::Function(Function { frames, is_interpreted })
    }

    pub(crate) fn stub(name: impl Into<String>, is_interpreted: bool) -> Self {
        Self::of(vec![SourceFrame { name: name.into(), ..SourceFrame::default() }], is_interpreted)
    }
}

/// The names of frames that a probe has just seen. `None` for each whose code is gone already.
pub fn resolve_all(
    inspector: &mut dyn Inspector,
    space: &dyn AddressSpace,
    frames: &[ManagedFrame],
) -> Vec<Option<Resolution>> {
    let memory = RemoteMemory::of(space);
    let found =
        Vec::from_iter(frames.iter().map(|it| inspector.resolve(memory.with_new_budget(), it)));
    // Code never comes back, so what was there before and after was there in between.
    let afterwards = RemoteMemory::of(space);
    let check = |(found, frame): (Option<_>, _)| {
        found.filter(|_| inspector.is_current(afterwards.with_new_budget(), frame))
    };
    found.into_iter().zip(frames).map(check).collect()
}

/// A probe can't read a page that the process has not touched yet, and has a 0 for it.
pub(crate) fn is_same_function(seen: &[u64; 4], now: &[u64; 4]) -> bool {
    seen.iter().zip(now).all(|(seen, now)| *seen == 0 || seen == now)
}
