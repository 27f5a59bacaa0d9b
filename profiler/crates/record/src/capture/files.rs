//! The locations that lie in executables, and the capture's modules for those.

use super::in_use::InUse;
use crate::process::Executables;
use hotwait_capture::schema::{Location, LocationKind, Module};
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::{CodeOffset, Frame, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy)]
pub struct FileLocation {
    pub id: LocationId,
    /// `Native` or `Variable`.
    pub kind: LocationKind,
    pub module: ModuleId,
    /// The module's number in the capture.
    pub capture_module: u32,
    /// As the ELF file counts.
    pub address: u64,
}

#[derive(Default)]
pub struct FileLocations {
    /// In the order of their ids.
    all: Vec<FileLocation>,
    by_frame: FxHashMap<Frame, LocationId>,
    capture_modules: FxHashMap<ModuleId, u32>,
}

impl FileLocations {
    /// `None` if there is no such executable.
    pub fn code(
        &mut self,
        module: ModuleId,
        offset: CodeOffset,
        executables: &Executables,
        interner: &mut Interner,
    ) -> Option<LocationId> {
        let frame = Frame::native(module, offset);
        if let Some(known) = self.by_frame.get(&frame) {
            return Some(*known);
        }
        let address = executables.get(module)?.image.address_of(offset);
        let location = self.locate(LocationKind::Native, module, address, executables, interner);
        let id = interner.define_location(location.clone());
        self.remember(id, module, &location);
        self.by_frame.insert(frame, id);
        Some(id)
    }

    pub fn variable(
        &mut self,
        module: ModuleId,
        address: u64,
        executables: &Executables,
        interner: &mut Interner,
    ) -> LocationId {
        let location = self.locate(LocationKind::Variable, module, address, executables, interner);
        let id = interner.location(location.clone());
        self.remember(id, module, &location);
        id
    }

    /// `None` for a location in no executable.
    pub fn get(&self, id: LocationId) -> Option<&FileLocation> {
        self.all.binary_search_by_key(&id, |it| it.id).ok().map(|index| &self.all[index])
    }

    /// The first that was defined after this one.
    pub fn after(&self, id: Option<LocationId>) -> Option<FileLocation> {
        self.all.get(self.all.partition_point(|it| Some(it.id) <= id)).copied()
    }

    /// Each executable that has a number in the capture, with that.
    pub fn modules(&self) -> impl Iterator<Item = (ModuleId, u32)> {
        self.capture_modules.iter().map(|(module, number)| (*module, *number))
    }

    /// Their ids are about to go to other executables.
    pub fn forget(&mut self, modules: &FxHashSet<ModuleId>) {
        self.capture_modules.retain(|module, _| !modules.contains(module));
        self.all.retain(|it| !modules.contains(&it.module));
    }

    pub fn keep_only(&mut self, in_use: &mut InUse) {
        self.all.retain(|it| in_use.locations.contains(&it.id));
        self.by_frame.retain(|_, id| self.all.binary_search_by_key(id, |it| it.id).is_ok());
        in_use.modules.extend(self.capture_modules.values());
    }

    fn remember(&mut self, id: LocationId, module: ModuleId, location: &Location) {
        if self.all.last().is_none_or(|last| last.id < id) {
            let Location { module: capture_module, address, .. } = *location;
            let kind = location.kind();
            self.all.push(FileLocation { id, kind, module, capture_module, address });
        }
    }

    fn locate(
        &mut self,
        kind: LocationKind,
        module: ModuleId,
        address: u64,
        executables: &Executables,
        interner: &mut Interner,
    ) -> Location {
        let module = *self.capture_modules.entry(module).or_insert_with(|| {
            let executable = &executables[module];
            interner.define_module(Module {
                path: executable.path.as_os_str().as_encoded_bytes().to_vec(),
                build_id: executable.image.build_id.clone(),
                bytes: executable.version.bytes,
                modified_unix_ns: executable.version.modified_ns,
                is_unread: executable.unread.is_some(),
            })
        });
        Location { kind: kind.into(), module, address, ..Location::default() }
    }
}
