//! What an address space runs besides native code.

use super::executable::Executable;
use hotwait_common::frame::{ModuleId, ProcessAddress};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_common::table::Mapping;
use hotwait_runtimes::{Engine, jit};
use hotwait_sys::region::Region;
use std::path::PathBuf;

/// Tells one `exec` from another. A forked child keeps its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ExecId {
    pub pid: u32,
    pub time_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub exec_id: ExecId,
    /// The first that was mapped. An extension may bring a second, whose symbols the first overrides.
    pub interpreter: Option<(ModuleId, RuntimeInfo)>,
    /// The first that was mapped, and how far that is from its ELF addresses.
    pub virtual_machine: Option<(ModuleId, u64)>,
    /// The same for a file that may have tasks.
    pub scheduler: Option<(ModuleId, u64)>,
    pub jitdump: Option<PathBuf>,
    pub has_anonymous_code: bool,
}

impl Program {
    pub fn note_anonymous(&mut self, region: &Region) {
        if jit::is_jitdump(&region.path) {
            self.jitdump = Some(region.path.clone());
        }
        self.has_anonymous_code = true;
    }

    pub fn note_file(&mut self, mapping: &Mapping, executable: &Executable) {
        // The first page may begin before the code does.
        let last = ProcessAddress(mapping.end.0.wrapping_sub(1));
        let load_bias = last.0.wrapping_sub(executable.image.address_of(mapping.offset_of(last)));
        if executable.may_have_tasks {
            self.scheduler.get_or_insert((mapping.module, load_bias));
        }
        match &executable.engine {
            Some(Engine::Interpreter(interpreter))
                if self.interpreter.is_none_or(|(first, _)| first == mapping.module) =>
            {
                self.interpreter = Some((mapping.module, interpreter.in_process(load_bias)));
            }
            Some(Engine::VirtualMachine(_)) => {
                self.virtual_machine.get_or_insert((mapping.module, load_bias));
            }
            _ => {}
        }
    }
}
