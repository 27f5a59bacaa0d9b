//! .NET. The probes walk its frames, of which [`hotwait_common::runtimes::clr`] has a sketch. Only its
//! heap has to be asked for, through the runtime's diagnostics socket.

mod bounds;
mod diagnostics;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod heap;
mod image;
mod inspector;
mod layout;
mod metadata;
mod methods;
mod names;
mod nettrace;
mod pdb;
mod ready_to_run;
mod stacks;

use crate::managed::heap::Heap;
use crate::managed::{Attachment, Loaded, RemoteMemory, VirtualMachine};
use crate::runtime::{Engine, Runtime};
use hotwait_binary::elf::Exports;
use inspector::Clr;
use layout::{Build, Unready, VERSIONS};
use std::sync::Arc;

const NAME: &str = ".NET";

pub struct DotNet;

impl Runtime for DotNet {
    fn name(&self) -> &'static str {
        NAME
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        // The second is a single-file program's.
        let is_there = exports.has("coreclr_initialize") || exports.has("DotNetRuntimeInfo");
        is_there.then(|| Engine::VirtualMachine(Arc::new(Build::of(exports))))
    }

    fn jit_name(&self, listed: &str) -> Option<String> {
        names::of_listed(listed)
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, bytes: &[u8]) {
        fuzz::parsers(bytes);
    }
}

impl VirtualMachine for Build {
    fn name(&self) -> &'static str {
        NAME
    }

    fn language(&self) -> &'static str {
        NAME
    }

    fn attach(&self, memory: &RemoteMemory, loaded: Loaded) -> Attachment {
        let version = &self.version;
        if !self.is_known() {
            let (first, last) = VERSIONS.into_inner();
            return Attachment::Unsupported(format!(
                "{version}, and hotwait knows .NET {first} to {last} on x86-64"
            ));
        }
        match self.offsets(memory, loaded.load_bias) {
            Ok(offsets) => {
                Attachment::Ready(Box::new(Clr::new(loaded.pid, version.clone(), offsets)))
            }
            Err(Unready::NotStarted) => Attachment::NotStarted,
            Err(Unready::Inconsistent) => Attachment::Unsupported(format!(
                "{version}, in a build that is not laid out as usual"
            )),
        }
    }

    fn heap(&self) -> Option<Box<dyn Heap>> {
        Some(Box::new(heap::GcHeap(self.clone())))
    }
}
