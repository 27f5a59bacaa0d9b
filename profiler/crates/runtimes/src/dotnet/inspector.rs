//! One process's runtime.

use super::layout::Offsets;
use super::methods::{Method, Methods};
use crate::managed::{Inspector, RemoteMemory, Resolution};
use hotwait_common::managed::ManagedFrame;
use hotwait_common::runtimes::clr::{self, Code, Place, Search, frame};
use hotwait_common::runtimes::{RuntimeInfo, kind};
use rustc_hash::FxHashMap;

const STUB: &str = "[.NET stub]";
const KEPT_BYTES: usize = 2 << 20;

pub struct Clr {
    version: String,
    methods: Methods,
    /// Those whose code stays, by its start. Their other places can be named after the process has ended.
    lasting: FxHashMap<u64, Method>,
    lasting_bytes: usize,
}

impl Clr {
    pub fn new(pid: u32, version: String, offsets: Offsets) -> Self {
        let methods = Methods::new(pid, offsets);
        Self { version, methods, lasting: FxHashMap::default(), lasting_bytes: 0 }
    }

    /// As a probe would see it now.
    pub fn frame_at(&self, memory: &RemoteMemory, address: u64) -> Option<ManagedFrame> {
        let (code, mut function) = (self.code_at(memory, address)?, [0; 4]);
        clr::identify(&self.methods.offsets.layout, memory, &code, &mut function);
        let place = Place::in_method(address, &code);
        Some(ManagedFrame { kind: frame::METHOD, function, place: bytemuck::cast(place) })
    }

    fn code_at(&self, memory: &RemoteMemory, address: u64) -> Option<Code> {
        let mut code = Code::default();
        let search = clr::find(&self.methods.offsets.layout, memory, address, &mut code);
        (search == Search::Method).then_some(code)
    }
}

impl Inspector for Clr {
    fn version(&self) -> &str {
        &self.version
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new(kind::CLR, &self.methods.offsets.layout)
    }

    fn resolve(&mut self, memory: &RemoteMemory, frame: &ManagedFrame) -> Option<Resolution> {
        let (start, place): (u64, Place) = (frame.function[0], bytemuck::cast(frame.place));
        if frame.kind == frame::STUB {
            return Some(Resolution::stub(STUB, false));
        }
        let named = |method: &Method| Resolution::of(vec![method.frame_at(place.address)], false);
        if let Some(known) = self.lasting.get(&start).filter(|_| place.is_lasting != 0) {
            return Some(named(known));
        }
        let code = self.code_at(memory, place.address).filter(|it| it.start == start)?;
        let method = self.methods.read(memory, &code)?;
        let found = named(&method);
        if !code.is_collectible() {
            self.lasting_bytes += method.bytes();
            if self.lasting_bytes > KEPT_BYTES {
                (self.lasting, self.lasting_bytes) = Default::default();
            }
            self.lasting.insert(start, method);
        }
        Some(found)
    }

    fn is_current(&self, memory: &RemoteMemory, frame: &ManagedFrame) -> bool {
        let place: Place = bytemuck::cast(frame.place);
        frame.kind == frame::STUB
            || place.is_lasting != 0
            || self
                .frame_at(memory, place.address)
                .is_some_and(|now| now.function == frame.function)
    }
}

/// One with any layout, for fuzzing.
#[cfg(any(test, fuzzing))]
pub fn arbitrary(next: &mut dyn FnMut() -> u16) -> Box<dyn Inspector> {
    let mut offsets = Offsets {
        entry_points: next(),
        has_module_override: next() % 2 == 1,
        has_packed_bounds: next() % 2 == 1,
        ..Offsets::default()
    };
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut offsets.layout)).fill_with(next);
    Box::new(Clr::new(0, String::new(), offsets))
}
