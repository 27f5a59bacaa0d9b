//! The locations in the kernel. They are named as they are met, since kernel code comes and goes.

use super::in_use::InUse;
use hotwait_capture::schema::{Location, LocationKind};
use hotwait_capture::{Interner, LocationId, StackId};
use hotwait_symbolize::{KernelCode, KernelSymbols};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// What a kernel function says of a wake-up beneath it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Through it a CPU starts to serve an interrupt or its softirqs.
    EntersInterrupt,
    LeavesInterrupt,
    DeliversLocally,
    Transmits,
}

/// By the start of their names.
const ROLES: [(Role, &[&str]); 4] = [
    (
        Role::EntersInterrupt,
        &[
            "do_interrupt_handler",
            "asm_sysvec_",
            "asm_common_interrupt",
            "handle_softirqs",
            "__do_softirq",
        ],
    ),
    (Role::LeavesInterrupt, &["irq_exit", "__irq_exit"]),
    (Role::DeliversLocally, &["process_backlog", "veth_poll"]),
    (
        Role::Transmits,
        &["__dev_queue_xmit", "ip_finish_output", "ip6_finish_output", "ip_output", "ip6_output"],
    ),
];

/// Where a packet that may be this host's own was delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// Inside the call that sent it.
    InSend,
    Deferred,
}

#[derive(Default)]
pub struct KernelLocations {
    symbols: KernelSymbols,
    by_address: BTreeMap<u64, LocationId>,
    /// Has every location in the kernel.
    roles: FxHashMap<LocationId, Option<Role>>,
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

    pub fn keep_only(&mut self, in_use: &InUse) {
        self.by_address.retain(|_, id| in_use.locations.contains(id));
        self.roles.retain(|id, _| in_use.locations.contains(id));
    }

    pub fn contains(&self, location: LocationId) -> bool {
        self.roles.contains_key(&location)
    }

    /// The frames of an interrupt, without those of the thread that it interrupted. `None` if the
    /// stack shows no interrupt.
    pub fn interrupt_in(&self, stack: StackId, interner: &mut Interner) -> Option<StackId> {
        let locations: Vec<_> = interner.stacks().locations(stack).collect();
        let entry = locations.iter().position(|it| self.role(it) == Some(Role::EntersInterrupt))?;
        Some(interner.stack(locations[..=entry].iter().rev().copied()))
    }

    pub fn delivery_in(&self, stack: StackId, interner: &Interner) -> Option<Delivery> {
        let locations = interner.stacks().locations(stack).take_while(|it| self.contains(*it));
        let mut roles = locations.filter_map(|it| self.role(&it));
        roles.find(|it| *it != Role::Transmits).filter(|it| *it == Role::DeliversLocally)?;
        let caller = roles.find(|it| *it != Role::EntersInterrupt);
        Some(if caller == Some(Role::Transmits) { Delivery::InSend } else { Delivery::Deferred })
    }

    /// Why kernel frames have no names, if they have none.
    pub fn warning(&self) -> Option<&'static str> {
        self.symbols.warning()
    }

    fn intern(&mut self, location: Location, interner: &mut Interner) -> LocationId {
        let role =
            ROLES.iter().find(|(_, starts)| starts.iter().any(|it| location.name.starts_with(it)));
        let id = interner.location(Location { kind: LocationKind::Kernel.into(), ..location });
        self.roles.insert(id, role.map(|it| it.0));
        id
    }

    fn role(&self, location: &LocationId) -> Option<Role> {
        *self.roles.get(location)?
    }
}
