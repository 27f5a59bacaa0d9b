//! The locations in the kernel. They are named as they are met, since kernel code comes and goes.

use hotwait_capture::schema::{Location, LocationKind};
use hotwait_capture::{Interner, LocationId, StackId};
use hotwait_symbolize::{KernelCode, KernelSymbols};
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

#[derive(Default)]
pub struct KernelLocations {
    symbols: KernelSymbols,
    by_address: BTreeMap<u64, LocationId>,
    /// Has every location in the kernel.
    enters_interrupt: FxHashMap<LocationId, bool>,
    has_changed: bool,
}

impl KernelLocations {
    pub fn new(symbols: KernelSymbols) -> Self {
        Self { symbols, ..Self::default() }
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        self.symbols.find(address).map(|found| found.name)
    }

    pub fn add_code(&mut self, code: KernelCode) {
        self.has_changed |=
            self.by_address.extract_if(code.addresses.clone(), |_, _| true).count() > 0;
        self.symbols.add(code);
    }

    /// Call this before the address is looked up: it may lie in a module that is new.
    pub fn refresh_for(&mut self, address: u64) {
        if self.symbols.reload_if_stale(address) {
            self.by_address.clear();
            self.has_changed = true;
        }
    }

    /// Whether addresses have changed their meaning since the last call, and with them the probes'
    /// stack hashes.
    pub fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// The address must lie inside its instruction already.
    pub fn code(&mut self, address: u64, interner: &mut Interner) -> LocationId {
        if let Some(known) = self.by_address.get(&address) {
            return *known;
        }
        let found = self.symbols.find(address).unwrap_or_default();
        let (name, kernel_module) = (found.name.to_owned(), found.module.to_owned());
        let location =
            Location { name, kernel_module, address: found.offset, ..Location::default() };
        let id = self.intern(location, interner);
        self.by_address.insert(address, id);
        id
    }

    /// Stands for all that the kernel does for a uprobe.
    pub fn uprobe(&mut self, interner: &mut Interner) -> LocationId {
        self.intern(Location { name: "[uprobe]".to_owned(), ..Location::default() }, interner)
    }

    pub fn contains(&self, location: LocationId) -> bool {
        self.enters_interrupt.contains_key(&location)
    }

    /// The frames of an interrupt, without those of the thread that it interrupted. `None` if the
    /// stack shows no interrupt.
    pub fn interrupt_in(&self, stack: StackId, interner: &mut Interner) -> Option<StackId> {
        let locations: Vec<_> = interner.stacks().locations(stack).collect();
        let entry = locations.iter().position(|it| self.enters_interrupt.get(it) == Some(&true))?;
        Some(interner.stack(locations[..=entry].iter().rev().copied()))
    }

    /// Why kernel frames have no names, if they have none.
    pub fn warning(&self) -> Option<&'static str> {
        self.symbols.warning()
    }

    fn intern(&mut self, location: Location, interner: &mut Interner) -> LocationId {
        let is_entry = INTERRUPT_ENTRIES.iter().any(|it| location.name.starts_with(it));
        let id = interner.location(Location { kind: LocationKind::Kernel.into(), ..location });
        self.enters_interrupt.insert(id, is_entry);
        id
    }
}
