//! HotSpot. The probes walk its frames, of which [`hotwait_common::runtimes::hotspot`] has a sketch.

#[cfg(any(test, fuzzing))]
mod arbitrary;
mod layout;
mod method;
mod nmethod;
mod stream;
mod structs;

use crate::frame::SourceFrame;
use crate::managed::{
    Attachment, Function, Inspector, Loaded, RemoteMemory, Resolution, VirtualMachine,
    is_same_function,
};
use crate::runtime::{Engine, Runtime};
#[cfg(any(test, fuzzing))]
pub use arbitrary::arbitrary;
use hotwait_binary::elf::Exports;
use hotwait_common::managed::{ManagedFrame, Names};
use hotwait_common::runtimes::hotspot::{NO_BYTECODE, frame, identify_blob, identify_method};
use hotwait_common::runtimes::{RuntimeInfo, kind};
use layout::Offsets;
use std::ops::RangeInclusive;
use std::sync::Arc;
use structs::{Tables, VmStructs};

const NAME: &str = "the JVM";
/// Its tables don't describe frames, or how debug information is encoded.
const VERSIONS: RangeInclusive<u32> = 8..=25;
const INTERPRETER: &str = "[Java Interpreter]";

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        Some(Engine::VirtualMachine(Arc::new(Library(Tables::of(exports)?))))
    }
}

struct Library(Tables);

impl VirtualMachine for Library {
    fn name(&self) -> &'static str {
        NAME
    }

    fn language(&self) -> &'static str {
        "Java"
    }

    fn attach(&self, memory: &RemoteMemory, loaded: Loaded) -> Attachment {
        let structs = VmStructs::read(&self.0, memory, loaded.load_bias);
        let Some(structs) = structs.filter(|it| layout::has_started(it, memory)) else {
            return Attachment::NotStarted;
        };
        let (major, version) = layout::version(&structs, memory).unwrap_or_default();
        if !VERSIONS.contains(&major) {
            let (first, last) = VERSIONS.into_inner();
            return Attachment::Unsupported(format!(
                "HotSpot {version}, and hotwait knows JDK {first} to {last}"
            ));
        }
        if !layout::is_interpreter_whole(&structs, major, memory) {
            return Attachment::NotStarted;
        }
        match Offsets::of(&structs, major, memory) {
            Ok(offsets) => Attachment::Ready(Box::new(HotSpot {
                version: format!("HotSpot {version}"),
                offsets,
            })),
            Err(what) => Attachment::Unsupported(format!("HotSpot {version}, which lacks {what}")),
        }
    }
}

struct HotSpot {
    version: String,
    offsets: Offsets,
}

impl Inspector for HotSpot {
    fn version(&self) -> &str {
        &self.version
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new(kind::HOTSPOT, &self.offsets.layout)
    }

    fn resolve(&mut self, memory: &RemoteMemory, frame: &ManagedFrame) -> Option<Resolution> {
        let ([address, name, ..], [place, is_interrupted, ..]) = (frame.function, frame.place);
        if frame.kind == frame::IN_BLOB {
            return nmethod::resolve(&self.offsets, memory, address, place, is_interrupted != 0);
        }
        // Between two frames, the probe may have taken any value for a method.
        if name == 0 && place == NO_BYTECODE {
            return Some(Resolution::stub(INTERPRETER, true));
        }
        let bytecode = u32::try_from(place).ok();
        match method::frame_at(&self.offsets, memory, address, bytecode) {
            Some(found) => Some(Resolution::of(vec![found], true)),
            None => bytecode.is_none().then(|| Resolution::stub(INTERPRETER, true)),
        }
    }

    fn function_in(&self, frame: &ManagedFrame, names: &Names) -> Option<Function> {
        let name = method::name_in(&self.offsets.layout, names)?;
        let frames = vec![SourceFrame { name, ..SourceFrame::default() }];
        Some(Function { frames, is_interpreted: frame.kind == frame::INTERPRETED })
    }

    fn is_current(&self, memory: &RemoteMemory, frame: &ManagedFrame) -> bool {
        let mut now = [frame.function[0], 0, 0, 0];
        if frame.kind == frame::INTERPRETED {
            identify_method(&self.offsets.layout, memory, &mut now);
            return is_same_function(&frame.function, &now);
        }
        identify_blob(&self.offsets.layout, memory, &mut now);
        nmethod::is_current(&self.offsets, memory, &frame.function, &now).unwrap_or(false)
    }
}
