//! From a piece of code to its method's name and lines:
//!
//! ```text
//! code → MethodDesc → its chunk → MethodTable → Module → PEAssembly → PEImage → metadata, PDB
//! ```

use super::image::Image;
use super::layout::Offsets;
use super::metadata::Metadata;
use super::pdb::{Line, Pdb, SequencePoints};
use super::ready_to_run::Precompiled;
use super::{bounds, names};
use crate::frame::SourceFrame;
use crate::managed::RemoteMemory;
use hotwait_common::runtimes::clr::{Code, MethodDesc, offset};
use hotwait_common::unwind::Memory;
use rustc_hash::FxHashMap;

const KEPT_ASSEMBLIES: usize = 1024;
const EMITTED: &str = "[emitted .NET code]";

pub struct Method {
    name: String,
    start: u64,
    /// By the distance from its start.
    lines: Vec<(u32, Option<Line>)>,
}

struct Assembly {
    metadata: Metadata,
    pdb: Option<Pdb>,
}

pub struct Methods {
    pid: u32,
    pub offsets: Offsets,
    /// By their addresses and time stamps, as one may take the place of another.
    assemblies: FxHashMap<(u64, u32), Assembly>,
}

impl Method {
    pub fn frame_at(&self, address: u64) -> SourceFrame {
        let distance = address.wrapping_sub(self.start);
        let before = self.lines.partition_point(|(from, _)| u64::from(*from) <= distance);
        let line = self.lines[..before].last().and_then(|(_, line)| line.as_ref());
        let (file, line) = line.map(|it| (it.file.to_vec(), it.number)).unwrap_or_default();
        SourceFrame { name: self.name.clone(), file, line }
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.name.len() + size_of_val(&self.lines[..])
    }
}

impl Methods {
    pub fn new(pid: u32, offsets: Offsets) -> Self {
        Self { pid, offsets, assemblies: FxHashMap::default() }
    }

    pub fn read(&mut self, memory: &RemoteMemory, code: &Code) -> Option<Method> {
        let Offsets { layout, entry_points, patchpoint_locals, has_packed_bounds, .. } =
            self.offsets;
        let precompiled = match code.header {
            0 => Some(Precompiled::of(memory, entry_points, code)?),
            _ => None,
        };
        let (address, start) = match &precompiled {
            Some(it) => (it.method, it.start),
            None => (memory.get(code.header, offset::HEADER_METHOD)?, code.start),
        };
        let bare = |name| Some(Method { name, start, lines: Vec::new() });
        let method = MethodDesc::at(memory, address);
        if method.is_dynamic() {
            return bare(memory.c_string(memory.field(address, layout.method_name))?);
        }
        let module = self.module_of(memory, method.class(memory))?;
        if memory.get(memory.get(module, layout.module_assembly)?, offset::ASSEMBLY_IMAGE)
            == Some(0u64)
        {
            return bare(EMITTED.into());
        }
        let Assembly { metadata, pdb } =
            self.assembly(memory, &Image::of(&layout, memory, module)?)?;
        let row = method.row(memory) as u32;
        let name = names::of_row(metadata, memory, row)?;
        let Some(points) = pdb.as_ref().and_then(|it| it.sequence_points(row)) else {
            return bare(name);
        };
        let debug_info = match precompiled {
            Some(it) => it.debug_info(memory, code),
            None => bounds::skip_extras(
                memory,
                memory.field(code.header, offset::HEADER_DEBUG_INFO),
                patchpoint_locals,
            ),
        };
        let bounds = debug_info.and_then(|it| bounds::at(memory, it, has_packed_bounds));
        let lines =
            bounds.into_iter().flatten().map(|(from, place)| (from, line_at(&points, place)));
        let mut lines = Vec::from_iter(lines);
        lines.dedup_by(|later, earlier| later.1 == earlier.1);
        Some(Method { name, start, lines })
    }

    /// The one that defines the class.
    fn module_of(&self, memory: &RemoteMemory, class: u64) -> Option<u64> {
        const HAS_OVERRIDE: u16 = 0x10;
        let flags: u16 = memory.get(class, 8u8)?;
        if !self.offsets.has_module_override || flags & HAS_OVERRIDE == 0 {
            return memory.get(class, offset::TYPE_MODULE);
        }
        // It comes after a word for each lower flag. Only two fit in before the tables of virtual methods.
        let before = u64::from((flags & (HAS_OVERRIDE - 1)).count_ones());
        let tables = u64::from(memory.get::<u16>(class, 12u8)?).div_ceil(8);
        memory.get(class, 48 + 8 * (before + if before < 2 { 0 } else { tables }))
    }

    fn assembly(&mut self, memory: &RemoteMemory, image: &Image) -> Option<&Assembly> {
        let key = (image.base, image.time_stamp(memory));
        if !self.assemblies.contains_key(&key) {
            if self.assemblies.len() >= KEPT_ASSEMBLIES {
                self.assemblies.clear();
            }
            let metadata = Metadata::at(memory, image.metadata(memory)?)?;
            let pdb = || Pdb::beside(self.pid, &image.path(memory)?, image.debug_ids(memory)?);
            self.assemblies.insert(key, Assembly { metadata, pdb: pdb() });
        }
        self.assemblies.get(&key)
    }
}

fn line_at(points: &SequencePoints, place: u32) -> Option<Line> {
    points[..points.partition_point(|(from, _)| *from <= place)]
        .last()
        .map(|(_, line)| line.clone())
}
