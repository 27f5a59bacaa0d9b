//! The locations that managed frames' keys stand for.

use crate::capture::InUse;
use crate::generational::GenerationalMap;
use crate::process::ExecId;
use hotwait_capture::schema::{Location, LocationKind, Symbol};
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::{Frame, ProcessAddress};
use hotwait_common::managed::ManagedFrame;
use hotwait_runtimes::SourceFrame;
use hotwait_runtimes::managed::{Function, Resolution};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

/// Each is the most that a hash table holds before it doubles.
const KEPT_FUNCTIONS: usize = 7 << 9;
const KEPT_LOCATIONS: usize = 7 << 12;

#[derive(Clone, Copy)]
pub enum Named {
    Location(LocationId),
    /// As a JIT frame would be.
    Address(ProcessAddress),
}

#[derive(Default)]
pub struct Names {
    pub frames: GenerationalMap<Frame, Named>,
    /// Without their lines, for frames whose code or process is gone before it can be read.
    functions: GenerationalMap<(ExecId, u64, [u64; 4]), Rc<Function>>,
    /// By a hash, which spares a copy of the names.
    locations: GenerationalMap<u64, LocationId>,
    hasher: RandomState,
}

impl Names {
    /// `found` is `None` where the frame's code could not be read.
    pub fn add(
        &mut self,
        (process, key, frame): (ExecId, Frame, &ManagedFrame),
        found: Option<Resolution>,
        otherwise: impl FnOnce() -> Function,
        interner: &mut Interner,
    ) {
        let identity = (process, frame.kind, frame.function);
        let named = match found {
            Some(Resolution::Address(address)) => Named::Address(ProcessAddress(address)),
            Some(Resolution::Function(function)) => {
                self.remember(identity, &function);
                Named::Location(self.location(&function, interner))
            }
            _ => {
                let known = self.functions.get(&identity).filter(|_| found.is_none());
                let function = known.unwrap_or_else(|| otherwise().into());
                Named::Location(self.location(&function, interner))
            }
        };
        self.frames.insert(key, named);
    }

    /// Forgets the locations that no frame has come to since the last call, and marks the others.
    pub fn keep_recent(&mut self, in_use: &mut InUse) {
        self.locations.rotate();
        in_use.locations.extend(self.locations.values());
        in_use.locations.extend(self.frames.values().filter_map(|it| match it {
            Named::Location(location) => Some(location),
            Named::Address(_) => None,
        }));
    }

    /// For a key whose frame never arrived.
    pub fn unknown(&mut self, interner: &mut Interner) -> Named {
        Named::Location(self.location(&unknown("managed"), interner))
    }

    fn remember(&mut self, identity: (ExecId, u64, [u64; 4]), function: &Function) {
        if identity.2[0] == 0 || self.functions.renew(&identity).is_some() {
            return;
        }
        if self.functions.count() >= KEPT_FUNCTIONS {
            self.functions.rotate();
        }
        let Function { frames, is_interpreted } = function;
        let frames =
            frames.iter().take(1).map(|it| SourceFrame { line: 0, ..it.clone() }).collect();
        self.functions
            .insert(identity, Function { frames, is_interpreted: *is_interpreted }.into());
    }

    pub fn location(&mut self, function: &Function, interner: &mut Interner) -> LocationId {
        let hash = self.hasher.hash_one(function);
        self.locations.renew(&hash).unwrap_or_else(|| {
            let kind = LocationKind::Jit.into();
            let id = interner.define_location(Location { kind, ..Location::default() });
            let symbol = Symbol {
                frames: function.frames.iter().cloned().map(hotwait_symbolize::stored).collect(),
                is_interpreted: function.is_interpreted,
                is_shown_by_name: true,
                ..Symbol::default()
            };
            interner.set_symbol(id, symbol);
            if self.locations.count() >= KEPT_LOCATIONS {
                self.locations.rotate();
            }
            self.locations.insert(hash, id);
            id
        })
    }
}

pub fn unknown(language: &str) -> Function {
    let name = format!("[unknown {language} code]");
    Function { frames: vec![SourceFrame { name, ..SourceFrame::default() }], is_interpreted: true }
}
