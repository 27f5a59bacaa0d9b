//! Node's V8. The probes follow its frames, of which [`hotwait_common::runtimes::v8`] has a sketch.

#[cfg(any(test, fuzzing))]
mod arbitrary;
mod builtins;
mod code;
mod function;
mod heap;
mod layout;
mod positions;

use crate::managed::{
    Attachment, Inspector, Loaded, RemoteMemory, Resolution, VirtualMachine, is_same_function,
};
use crate::runtime::{CodeTable, Engine, Runtime};
#[cfg(any(test, fuzzing))]
pub use arbitrary::arbitrary;
use code::{Call, Compiled};
use function::Scripts;
use heap::Heap;
use hotwait_binary::elf::{Elf, Exports};
use hotwait_common::managed::ManagedFrame;
use hotwait_common::runtimes::v8::{Memo, Place, hash_code_at, identify_function};
use hotwait_common::runtimes::{RuntimeInfo, kind};
use layout::Offsets;
use std::sync::Arc;

const NAME: &str = "Node";
const BETWEEN_FRAMES: &str = "[JavaScript call or return]";
const OWN_EXPORT: &str = "node_module_register";

pub struct Node;

impl Runtime for Node {
    fn name(&self) -> &'static str {
        NAME
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find(OWN_EXPORT)?;
        Some(Engine::VirtualMachine(Arc::new(Build(Offsets::of(exports).map(Arc::new)))))
    }

    fn code_table<'a>(&self, elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        Exports::of(elf)?.find(OWN_EXPORT)?;
        Some(Box::new(builtins::Builtins(elf)))
    }
}

/// One `node` or `libnode` file, or what it is instead of a known one.
struct Build(Result<Arc<Offsets>, String>);

impl VirtualMachine for Build {
    fn name(&self) -> &'static str {
        NAME
    }

    fn language(&self) -> &'static str {
        "JavaScript"
    }

    fn attach(&self, _: &RemoteMemory, _: Loaded) -> Attachment {
        match self.0.clone() {
            Ok(offsets) => Attachment::Ready(Box::new(V8 {
                offsets,
                scripts: Scripts::default(),
                code_map: 0,
            })),
            Err(what) => Attachment::Unsupported(what),
        }
    }
}

struct V8 {
    offsets: Arc<Offsets>,
    scripts: Scripts,
    /// The map that each piece of compiled code begins with; 0 until one has been seen.
    code_map: u64,
}

impl Inspector for V8 {
    fn version(&self) -> &str {
        &self.offsets.version
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new(kind::V8, &self.offsets.layout)
    }

    fn resolve(&mut self, memory: &RemoteMemory, frame: &ManagedFrame) -> Option<Resolution> {
        let heap = Heap { offsets: &self.offsets, memory };
        let (shared, place): (u64, Place) = (frame.function[0], bytemuck::cast(frame.place));
        let shared = if shared == 0 { 0 } else { heap.newest(shared) };
        let is_interrupted = place.is_interrupted != 0;
        // A return address lies after its call.
        let pc = place.pc.wrapping_sub((!is_interrupted).into());
        let compiled = (place.pc != 0)
            .then(|| code::find(heap, pc, shared != 0, &mut self.code_map))
            .flatten();
        let is_intact =
            place.pc == 0 || hash_code_at(&memory.afresh(), place.pc) == place.code_hash;
        let own = |position| vec![Call { shared, position }];
        let (calls, is_interpreted) = match compiled.filter(|_| is_intact) {
            Some(Compiled::RegExp) if shared == 0 => {
                return Some(Resolution::stub("[RegExp]", false));
            }
            // Only a frame vouches for a name: another function's code may be there by now, byte for byte.
            Some(_) if shared == 0 => return Some(Resolution::stub(BETWEEN_FRAMES, false)),
            None if shared == 0 => return Some(Resolution::Address(place.pc)),
            Some(Compiled::Optimized(calls)) if calls.first()?.shared == shared => (calls, false),
            // Until a function has its frame, and after it, the frame is its caller's.
            Some(Compiled::Optimized(_)) if is_interrupted => (own(None), false),
            Some(Compiled::Optimized(_)) => return Some(Resolution::Inconsistent),
            Some(Compiled::Baseline(array, position))
                if array == heap.newest(place.bytecode_array) =>
            {
                (own(position), false)
            }
            // Code that has been replaced may have been optimized, with an interpreted frame's leftovers.
            _ if place.bytecode_offset == 0 || !is_intact => (own(None), false),
            _ if !function::has_bytecode(heap, shared, place.bytecode_array)? => {
                return Some(Resolution::Inconsistent);
            }
            _ => {
                let offset =
                    i64::from(place.bytecode_offset) + 1 - i64::from(heap.offsets.bytecodes);
                (own(positions::of_bytecode(heap, place.bytecode_array, offset)), true)
            }
        };
        let frames = calls.iter().map(|it| self.scripts.frame(heap, it.shared, it.position));
        Some(Resolution::of(frames.collect::<Option<_>>()?, is_interpreted))
    }

    fn is_current(&self, memory: &RemoteMemory, frame: &ManagedFrame) -> bool {
        let mut now = [frame.function[0], 0, 0, 0];
        now[0] == 0
            || identify_function(&self.offsets.layout, memory, &mut Memo::default(), &mut now)
                && is_same_function(&frame.function, &[frame.function[0], now[1], now[2], 0])
                && frame.function[2] == now[2]
    }
}
