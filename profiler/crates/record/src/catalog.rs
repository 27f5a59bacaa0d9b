//! Numbers each module, location, stack and thread once, and gathers the chunk that is next.

use crate::cgroups::Cgroups;
use crate::process::Executables;
use crate::recent::Recent;
use crate::tree::Tree;
use hotwait_capture::schema::{
    Chunk, Location, LocationKind, Measured, Module, SourceFrame, Symbol, Thread,
};
use hotwait_common::account::Window;
use hotwait_common::frame::{Frame, FrameKind, Incomplete, ModuleId};
use hotwait_common::message::{CgroupId, Comm, Who};
use hotwait_symbolize::KernelCode;
use hotwait_symbolize::KernelSymbols;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The kernel functions through which a CPU starts to serve an interrupt or its softirqs.
const INTERRUPT_ENTRIES: [&str; 5] = [
    "do_interrupt_handler",
    "asm_sysvec_",
    "asm_common_interrupt",
    "handle_softirqs",
    "__do_softirq",
];

/// After this many new threads, those that have not come up meanwhile are forgotten.
const THREADS_IN_TURN: u32 = 1 << 11;

/// What is still needed of a location once it has been written.
#[derive(Clone, Copy)]
pub struct Place {
    pub kind: LocationKind,
    pub module: u32,
    pub address: u64,
    enters_interrupt: bool,
}

pub struct Catalog {
    pub chunk: Chunk,
    pub window: Window,
    pub cgroups: Cgroups,
    /// Kernel addresses have changed their meaning, and with them the probes' stack ids.
    pub has_stale_stacks: bool,
    kernel: KernelSymbols,
    kernel_frames: BTreeMap<u64, u32>,
    modules: FxHashMap<ModuleId, u32>,
    /// In the capture's order, as is `locations`.
    module_ids: Vec<ModuleId>,
    locations: Vec<Place>,
    /// Of all but native frames, which `frames` has.
    location_numbers: FxHashMap<Location, u32>,
    frames: FxHashMap<Frame, u32>,
    /// The functions that no file backs, and whether each is interpreted.
    managed: FxHashMap<(SourceFrame, bool), u32>,
    pub stacks: Tree,
    threads: Recent<Who, u32>,
    threads_defined: u32,
    threads_at_turn: u32,
}

impl Catalog {
    pub fn new(kernel: KernelSymbols) -> Self {
        let (chunk, modules, module_ids, locations, location_numbers) = Default::default();
        let (frames, stacks, threads, threads_defined) = Default::default();
        let window = Window::NOT_STARTED;
        Self {
            chunk,
            window,
            cgroups: Cgroups::default(),
            has_stale_stacks: false,
            kernel,
            kernel_frames: BTreeMap::new(),
            modules,
            module_ids,
            locations,
            location_numbers,
            frames,
            managed: FxHashMap::default(),
            stacks,
            threads,
            threads_defined,
            threads_at_turn: 0,
        }
    }

    /// From the probes' clock to the capture's.
    pub fn time(&self, time_ns: u64) -> u64 {
        self.window.clip(0, time_ns).length()
    }

    pub fn take_chunk(&mut self) -> Chunk {
        if self.threads_defined - self.threads_at_turn > THREADS_IN_TURN {
            self.threads_at_turn = self.threads_defined;
            self.threads.turn();
        }
        std::mem::take(&mut self.chunk)
    }

    pub fn measured(&mut self) -> &mut Measured {
        self.chunk.measured.get_or_insert_default()
    }

    pub fn thread(&mut self, who: &Who) -> u32 {
        // Some kernels leave old bytes behind a name's NUL.
        let name = |comm: &Comm| comm.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        let cgroup = self.cgroups.number(who.cgroup, &mut self.chunk);
        let key = Who { cgroup: cgroup.map_or(CgroupId(0), |_| who.cgroup), ..*who };
        self.threads.renew(&key).unwrap_or_else(|| {
            self.chunk.threads.push(Thread {
                pid: who.pid,
                tid: who.tid,
                serial: who.began_ns,
                process_name: name(&who.process_name),
                thread_name: name(&who.thread_name),
                cgroup,
                is_group: false,
            });
            self.threads.insert(key, self.threads_defined);
            self.threads_defined += 1;
            self.threads_defined - 1
        })
    }

    pub fn kernel_function(&self, address: u64) -> Option<&str> {
        self.kernel.find(address).map(|found| found.name)
    }

    pub fn add_kernel_code(&mut self, code: KernelCode) {
        self.has_stale_stacks |=
            self.kernel_frames.extract_if(code.addresses.clone(), |_, _| true).count() > 0;
        self.kernel.add(code);
    }

    /// Call this before the address is looked up: it may lie in a module that is new.
    pub fn expect_kernel_address(&mut self, address: u64) {
        if self.kernel.keep_up_with(address) {
            self.kernel_frames.clear();
            self.has_stale_stacks = true;
        }
    }

    /// With the executable that it lies in, if it lies in one.
    pub fn location_at(&self, number: u32) -> Option<(Place, Option<ModuleId>)> {
        let location = *self.locations.get(number as usize)?;
        Some((location, self.module_ids.get(location.module as usize).copied()))
    }

    pub fn module_at(&self, number: u32) -> ModuleId {
        self.module_ids[number as usize]
    }

    /// A kernel frame's address must lie inside its instruction already.
    pub fn frame(&mut self, frame: Frame, executables: &Executables) -> u32 {
        if let Some(known) = self.frames.get(&frame).or_else(|| self.kernel_frames.get(&frame.0)) {
            return *known;
        }
        let at = |kind: LocationKind, address| Location {
            kind: kind.into(),
            address,
            ..Location::default()
        };
        let location = match frame.kind() {
            FrameKind::Native(module, offset) if executables.get(module).is_some() => {
                let address = executables[module].image.address_of(offset);
                Location {
                    module: self.module(module, executables),
                    ..at(LocationKind::Native, address)
                }
            }
            FrameKind::Kernel(address) => {
                let found = self.kernel.find(address).unwrap_or_default();
                let (name, kernel_module) = (found.name.to_owned(), found.module.to_owned());
                let number = self.location(Location {
                    name,
                    kernel_module,
                    ..at(LocationKind::Kernel, found.offset)
                });
                self.kernel_frames.insert(address, number);
                return number;
            }
            _ => return self.nameless(),
        };
        let number = self.define(location);
        self.frames.insert(frame, number);
        number
    }

    /// Stands for any code of which nothing will be known.
    pub fn nameless(&mut self) -> u32 {
        self.location(Location { kind: LocationKind::Jit.into(), ..Location::default() })
    }

    /// Stands for all that the kernel does for a uprobe.
    pub fn uprobe(&mut self) -> u32 {
        self.location(Location {
            kind: LocationKind::Kernel.into(),
            name: "[uprobe]".to_owned(),
            ..Location::default()
        })
    }

    /// A location of its own, for an address that may yet get a name.
    pub fn unnamed(&mut self, address: u64) -> u32 {
        self.define(Location { kind: LocationKind::Jit.into(), address, ..Location::default() })
    }

    pub fn name(&mut self, location: u32, frame: SourceFrame, is_interpreted: bool) {
        let frames = vec![frame];
        self.chunk.symbols.push(Symbol { location, frames, is_interpreted, ..Symbol::default() });
    }

    /// A function, or one of its lines, that no file backs.
    pub fn managed(&mut self, frame: SourceFrame, is_interpreted: bool) -> u32 {
        let key = (frame, is_interpreted);
        self.managed.get(&key).copied().unwrap_or_else(|| {
            let location = self.unnamed(0);
            self.name(location, key.0.clone(), is_interpreted);
            self.managed.insert(key, location);
            location
        })
    }

    pub fn variable(&mut self, module: ModuleId, address: u64, executables: &Executables) -> u32 {
        let module = self.module(module, executables);
        self.location(Location {
            kind: LocationKind::Variable.into(),
            module,
            address,
            ..Location::default()
        })
    }

    pub fn is_kernel(&self, location: u32) -> bool {
        self.locations[location as usize].kind == LocationKind::Kernel
    }

    /// The kernel frames of an interrupt, without those of the thread that it interrupted. `None`
    /// if the stack shows no interrupt.
    pub fn interrupt_in(&mut self, stack: u32) -> Option<u32> {
        let locations = self.stacks.locations_of(stack);
        let entry =
            locations.iter().position(|it| self.locations[*it as usize].enters_interrupt)?;
        Some(self.stack(&locations[..=entry], None))
    }

    pub fn stack(&mut self, leaf_first: &[u32], incomplete: Option<Incomplete>) -> u32 {
        let root = incomplete.map(|reason| {
            let (kind, name) = (LocationKind::Incomplete.into(), reason.label().to_owned());
            self.location(Location { kind, name, ..Location::default() })
        });
        self.stacks.add(root.iter().chain(leaf_first.iter().rev()).copied(), &mut self.chunk)
    }

    pub fn warning(&self) -> Option<String> {
        self.kernel.warning().map(str::to_owned)
    }

    fn location(&mut self, location: Location) -> u32 {
        self.location_numbers.get(&location).copied().unwrap_or_else(|| {
            let number = self.define(location.clone());
            self.location_numbers.insert(location, number);
            number
        })
    }

    fn define(&mut self, location: Location) -> u32 {
        self.locations.push(Place {
            kind: location.kind(),
            module: location.module,
            address: location.address,
            enters_interrupt: INTERRUPT_ENTRIES.iter().any(|it| location.name.starts_with(it)),
        });
        self.chunk.locations.push(location);
        self.locations.len() as u32 - 1
    }

    fn module(&mut self, module: ModuleId, executables: &Executables) -> u32 {
        *self.modules.entry(module).or_insert_with(|| {
            let executable = &executables[module];
            self.chunk.modules.push(Module {
                path: executable.path.as_os_str().as_encoded_bytes().to_vec(),
                build_id: executable.image.build_id.clone(),
                bytes: executable.stamp.bytes,
                modified_unix_ns: executable.stamp.modified_ns,
                is_unread: executable.unread.is_some(),
            });
            self.module_ids.push(module);
            self.module_ids.len() as u32 - 1
        })
    }
}
