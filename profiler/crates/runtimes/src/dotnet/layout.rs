//! Where a version of the runtime keeps what is read of it.
//!
//! The runtime exports a table of its globals' addresses for debuggers. From .NET 10 on it also describes
//! most of its structs, in JSON, so that a patch release may move their fields.

use super::image::Image;
use crate::managed::RemoteMemory;
use hotwait_binary::elf::Exports;
use hotwait_common::runtimes::clr::{Layout, offset};
use hotwait_common::unwind::Memory;
use regex::bytes::Regex;
use serde_json::Value;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub const VERSIONS: RangeInclusive<u32> = 8..=10;
const DESCRIPTOR_MAGIC: &[u8; 8] = b"DNCCDAC\0";
const MAX_DESCRIPTOR_BYTES: u32 = 1 << 20;
const MAX_DATA_BYTES: u64 = 16 << 20;

static VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"@\(#\)Version ((\d{1,4})(?:\.\d{1,9}){1,3})").expect("valid"));

/// What the runtime's file says.
#[derive(Clone, Default)]
pub struct Build {
    pub major: u32,
    /// As a sentence would name it.
    pub version: String,
    globals: Option<u64>,
    descriptor: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Offsets {
    pub layout: Layout,
    /// From a `ReadyToRunInfo`.
    pub entry_points: u16,
    /// From a `PatchpointInfo`.
    pub patchpoint_locals: u16,
    /// Before .NET 9, an instance of a generic type gives the module that has loaded it as its own.
    pub has_module_override: bool,
    pub has_packed_bounds: bool,
}

pub enum Unready {
    NotStarted,
    Inconsistent,
}

impl Build {
    pub fn of(exports: &Exports) -> Self {
        let data = exports.elf.image.segments.iter().rev().filter(|it| !it.is_code);
        let found = data
            .filter(|it| it.in_file.end - it.in_file.start <= MAX_DATA_BYTES)
            .find_map(|it| VERSION.captures(exports.elf.bytes(it.addresses.clone())?));
        let part = |nth| Some(hotwait_text::decode(found.as_ref()?.get(nth)?.as_bytes()));
        let address = |name| exports.find(name).map(|it| it.start);
        Self {
            major: part(2).and_then(|it| it.parse().ok()).unwrap_or(0),
            version: part(1).map_or(".NET of no known version".into(), |it| format!(".NET {it}")),
            globals: address("g_dacTable"),
            descriptor: address("DotNetRuntimeContractDescriptor"),
        }
    }

    pub fn is_known(&self) -> bool {
        VERSIONS.contains(&self.major) && self.globals.is_some() && cfg!(target_arch = "x86_64")
    }

    pub fn offsets(&self, memory: &RemoteMemory, load_bias: u64) -> Result<Offsets, Unready> {
        let by_version = |all: [u16; 3]| all[self.major.clamp(8, 10) as usize - 8];
        let table = self.globals.unwrap_or(0).wrapping_add(load_bias);
        let global = |places| memory.field(table, 8 * by_version(places));
        // It is loaded before any managed code runs.
        let string_class = memory.peek(global([43, 46, 45]));
        if string_class == 0 {
            return Err(Unready::NotStarted);
        }
        let described = self.description(memory, load_bias).unwrap_or_default();
        let field = |name: &str, field: &str, known| {
            let found = described["types"][name][field].as_u64();
            found.and_then(|it| u16::try_from(it).ok()).unwrap_or(by_version(known))
        };
        let threads = memory.peek(global([16, 16, 15]));
        let dead_count = field("ThreadStore", "DeadCount", [200, 200, 128]);
        let offsets = Offsets {
            layout: Layout {
                range_map: global([0; 3]),
                lock_holder: threads.wrapping_add(u64::from(dead_count) + 16),
                suspender: global([18, 18, 17]),
                module_ready_to_run: field("Module", "ReadyToRunInfo", [1152, 984, 704]),
                module_assembly: field("Module", "PEAssembly", [272, 280, 216]),
                image_layout: field("PEImage", "LoadedImageLayout", [120, 120, 128]),
                method_name: field("DynamicMethodDesc", "MethodName", [24, 32, 32]),
            },
            entry_points: field("ReadyToRunInfo", "EntryPointToMethodDescMap", [432, 432, 360]),
            patchpoint_locals: field("PatchpointInfo", "LocalCount", [8, 8, 16]),
            has_module_override: self.major < 9,
            has_packed_bounds: self.major >= 10,
        };
        let library = memory.field(string_class, offset::TYPE_MODULE);
        offsets.fit(memory, library).then_some(offsets).ok_or(Unready::Inconsistent)
    }

    fn description(&self, memory: &RemoteMemory, load_bias: u64) -> Option<Value> {
        let descriptor = self.descriptor?.wrapping_add(load_bias);
        let bytes: u32 = memory.get(descriptor, 12u8).filter(|it| *it <= MAX_DESCRIPTOR_BYTES)?;
        memory.get::<[u8; 8]>(descriptor, 0u8).filter(|it| it == DESCRIPTOR_MAGIC)?;
        let text = memory.bytes(memory.field(descriptor, 16), bytes as usize)?;
        serde_json::from_slice(text.split(|byte| *byte == 0).next()?).ok()
    }
}

impl Offsets {
    /// Whether they lead from the core library's module to its file, and to its precompiled code.
    fn fit(&self, memory: &RemoteMemory, module: u64) -> bool {
        let ready_to_run = memory.field(module, self.layout.module_ready_to_run);
        Image::of(&self.layout, memory, module).is_some()
            && (ready_to_run == 0 || memory.peek(ready_to_run) == module)
    }
}
