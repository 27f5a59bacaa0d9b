//! What an address space runs besides native code.

use super::executable::Executables;
use bytemuck::Zeroable;
use hotwait_common::frame::{Frame, ModuleId, ProcessAddress};
use hotwait_common::interpreter::{JitFrames, Walker};
use hotwait_common::table::Mapping;
use hotwait_runtimes::{Engine, Interpreter, Jit, jit};
use hotwait_sys::region::Region;
use std::path::PathBuf;
use std::sync::Arc;

/// Tells one `exec` from another. A forked child keeps its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ExecId {
    pub pid: u32,
    pub time_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedInterpreter {
    pub module: ModuleId,
    pub load_bias: u64,
    pub walker: Arc<Walker>,
    /// With the mapping of the function that its code stands for.
    jit: Option<(Jit, Mapping)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub exec_id: ExecId,
    /// Of several, the one that takes precedence, or else the first that was mapped: an extension may
    /// bring a second copy, whose symbols the first overrides.
    pub interpreter: Option<LoadedInterpreter>,
    /// The first that was mapped, and how far that is from its ELF addresses.
    pub virtual_machine: Option<(ModuleId, u64)>,
    /// The same for a file that may have tasks.
    pub scheduler: Option<(ModuleId, u64)>,
    pub jitdump: Option<PathBuf>,
    pub has_anonymous_code: bool,
    /// From the first address to before the last of that which is in shared memory.
    shared_code: Option<[u64; 2]>,
}

impl Program {
    pub fn after(exec_id: ExecId) -> Self {
        Self { exec_id, ..Self::default() }
    }

    pub fn note_anonymous(&mut self, region: &Region) {
        if jit::is_jitdump(&region.path) {
            self.jitdump = Some(region.path.clone());
        }
        self.has_anonymous_code = true;
        if region.is_shared_anonymous() {
            let [start, end] = self.shared_code.unwrap_or([u64::MAX, 0]);
            self.shared_code =
                Some([start.min(region.addresses.start), end.max(region.addresses.end)]);
        }
    }

    pub fn jit_frames(&self) -> JitFrames {
        let found = || {
            let interpreter = self.interpreter.as_ref()?;
            let (jit, mapping) = interpreter.jit?;
            let stands_for = ProcessAddress(jit.stands_for.wrapping_add(interpreter.load_bias));
            Some(JitFrames {
                code: if jit.is_shared { self.shared_code? } else { [0, u64::MAX] },
                callers: [mapping.start.0, mapping.end.0],
                frame: Frame::native(mapping.module, mapping.offset_of(stands_for)),
                rule: jit.rule,
            })
        };
        found().unwrap_or(JitFrames::zeroed())
    }

    pub fn note_file(&mut self, mapping: &Mapping, executables: &Executables) {
        let executable = &executables[mapping.module];
        // The first page may begin before the code does.
        let last = ProcessAddress(mapping.end.0.wrapping_sub(1));
        let load_bias = last.0.wrapping_sub(executable.image.address_of(mapping.offset_of(last)));
        if executable.may_have_tasks {
            self.scheduler.get_or_insert((mapping.module, load_bias));
        }
        match &executable.engine {
            Some(Engine::Interpreter(interpreter)) => {
                let rival = self.interpreter.as_ref().filter(|it| it.module != mapping.module);
                let has_won =
                    rival.is_none_or(|it| executable.contend_with(&executables[it.module]));
                if has_won {
                    self.note_interpreter(interpreter, mapping, load_bias);
                }
            }
            Some(Engine::VirtualMachine(_)) => {
                self.virtual_machine.get_or_insert((mapping.module, load_bias));
            }
            _ => {}
        }
    }

    /// Its file may have several mappings.
    fn note_interpreter(&mut self, interpreter: &Interpreter, mapping: &Mapping, load_bias: u64) {
        let (module, addresses) = (mapping.module, mapping.start.0..mapping.end.0);
        let is_here = |it: &Jit| addresses.contains(&it.stands_for.wrapping_add(load_bias));
        let earlier =
            self.interpreter.take().filter(|it| it.module == module).and_then(|it| it.jit);
        let jit = interpreter.jit.filter(is_here).map(|it| (it, *mapping)).or(earlier);
        let walker = Arc::clone(&interpreter.walker);
        self.interpreter = Some(LoadedInterpreter { module, load_bias, walker, jit });
    }
}
