//! The function at an address, from the process's own table. The collector reads the same pages as it scans
//! these stacks, and a copy of the table would take tens of megabytes for a large program.

use super::roles::Role;
use crate::go::table::{self, Outline, TOP_OF_STACK, field};
use crate::managed::{AddressSpace, RemoteMemory};
use rustc_hash::FxHashMap;

const MAX_CACHED: usize = 1 << 14;
/// Of one function's frame sizes, which change twice at each of its returns.
const STREAM_BYTES: [usize; 2] = [64, 8192];

#[derive(Clone, Copy)]
pub struct Function {
    /// What it has put on the stack at that address, without its return address.
    pub frame_bytes: u64,
    pub is_at_start: bool,
    /// It has no caller.
    pub is_top: bool,
    pub role: Role,
}

pub struct Functions {
    /// With the process's addresses.
    outline: Outline,
    cache: FxHashMap<u64, Function>,
}

impl Functions {
    pub fn new(outline: Outline, load_bias: u64) -> Self {
        let [header, text] = [outline.header, outline.text].map(|it| it.wrapping_add(load_bias));
        Self { outline: Outline { header, text, ..outline }, cache: FxHashMap::default() }
    }

    pub fn at(&mut self, space: &dyn AddressSpace, address: u64) -> Option<Function> {
        if let Some(known) = self.cache.get(&address) {
            return Some(*known);
        }
        let function = self.look_up(&RemoteMemory::of(space), address)?;
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.cache.insert(address, function);
        Some(function)
    }

    fn look_up(&self, memory: &RemoteMemory, address: u64) -> Option<Function> {
        let Outline { header, text, flags } = self.outline;
        let [_, count, _, _, names, _, _, streams, records]: [u64; 9] = memory.get(header, 0u8)?;
        let [names, streams, records] = [names, streams, records].map(|it| header.wrapping_add(it));
        let offset = u32::try_from(address.checked_sub(text)?).ok()?;
        let (mut low, mut high) = (0, u64::from(u32::try_from(count).ok()?));
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if memory.get::<u32>(records, 8 * middle)? <= offset { &mut low } else { &mut high } =
                middle;
        }
        let [start, record, end]: [u32; 3] = memory.get(records, 8 * low)?;
        let record: [u32; 11] = memory.get(records, record)?;
        let sizes = streams.wrapping_add(record[field::FRAME_SIZES].into());
        let size_within = |bytes: usize| {
            let stream = memory.bytes(sizes, bytes)?;
            let mut sizes = table::stream(&stream, start.into()..end.into());
            u64::try_from(sizes.find(|it| it.0.contains(&offset.into()))?.1).ok()
        };
        (record[field::FRAME_SIZES] != 0).then_some(())?;
        Some(Function {
            frame_bytes: STREAM_BYTES.into_iter().find_map(size_within)?,
            is_at_start: offset == start,
            is_top: record[flags].to_le_bytes()[1] & TOP_OF_STACK != 0,
            role: Role::of(&memory.c_string(names.wrapping_add(record[field::NAME].into()))?),
        })
    }
}
