//! TEMPORARY: the old interface, for symbols.rs .

pub use crate::capture::CaptureBuilder as Catalog;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::ModuleId;

#[derive(Clone, Copy)]
pub struct Place {
    pub kind: LocationKind,
    pub module: u32,
    pub address: u64,
}

impl Catalog {
    pub fn location_at(&self, number: u32) -> Option<(Place, Option<ModuleId>)> {
        (number < self.interner.location_count()).then(|| {
            match self.files.get(LocationId(number)) {
                Some(it) => (
                    Place { kind: it.kind, module: it.capture_module, address: it.address },
                    Some(it.module),
                ),
                None => (Place { kind: LocationKind::Jit, module: 0, address: 0 }, None),
            }
        })
    }

    pub fn module_at(&self, number: u32) -> ModuleId {
        self.files.module_at(number)
    }
}

impl std::ops::Deref for Catalog {
    type Target = Interner;

    fn deref(&self) -> &Interner {
        &self.interner
    }
}

impl std::ops::DerefMut for Catalog {
    fn deref_mut(&mut self) -> &mut Interner {
        &mut self.interner
    }
}
