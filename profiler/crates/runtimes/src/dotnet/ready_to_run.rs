//! Precompiled code, which .NET calls ReadyToRun. The runtime notes each method's entry point as it first
//! needs it, and a method's exception handlers follow its body in the table of runtime functions.

use crate::managed::RemoteMemory;
use hotwait_common::runtimes::clr::{Code, FUNCTION_BYTES, offset};
use hotwait_common::unwind::Memory;

/// In a `ReadyToRunInfo`.
const HEADER: u16 = 16;
const COMPOSITE: u16 = 40;
const COLD_COUNT: u16 = 104;
/// In a `HashMap`.
const BUCKETS: u64 = 16;

const DEBUG_INFO_SECTION: u32 = 105;
const MAX_SECTIONS: u32 = 64;
const MAX_HANDLERS: u64 = 1024;
const MAX_PROBES: u32 = 64;
/// A sparse array has a tree for each so many elements.
const BLOCK: u32 = 16;

pub struct Precompiled {
    pub method: u64,
    pub start: u64,
    /// That of its body, in the table of runtime functions.
    index: u32,
}

impl Precompiled {
    pub fn of(memory: &RemoteMemory, entry_points: u16, code: &Code) -> Option<Self> {
        let image = memory.field(code.ready_to_run, COMPOSITE);
        let buckets = |memory: &RemoteMemory| memory.get(image, u64::from(entry_points) + BUCKETS);
        let first = memory.field(code.ready_to_run, offset::READY_TO_RUN_FUNCTIONS);
        let own = code.function.checked_sub(first)? / FUNCTION_BYTES;
        // What has been split off as cold does not follow its method.
        let handlers = if memory.field(image, COLD_COUNT) as u32 == 0 { MAX_HANDLERS } else { 0 };
        for index in (own.saturating_sub(handlers)..=own).rev() {
            let start = memory.get::<u32>(first, index * FUNCTION_BYTES)?;
            let start = code.base.checked_add(start.into())?;
            if let Some(method) = look_up(memory, buckets(memory)?, start)? {
                // A map that has grown meanwhile may have seemed to lack the right one.
                let is_sure = index == own || buckets(&memory.afresh()) == buckets(memory);
                return is_sure.then_some(Self { method, start, index: index.try_into().ok()? });
            }
        }
        None
    }

    pub fn debug_info(&self, memory: &RemoteMemory, code: &Code) -> Option<u64> {
        let header = memory.field(memory.field(code.ready_to_run, COMPOSITE), HEADER);
        let count = memory.get::<u32>(header, 12u8)?.min(MAX_SECTIONS);
        let mut sections =
            (0..count).map_while(|nth| memory.get::<[u32; 3]>(header, 16 + 12 * nth));
        let [_, start, _] = sections.find(|[kind, ..]| *kind == DEBUG_INFO_SECTION)?;
        let entry = element(memory, code.base.checked_add(start.into())?, self.index)?;
        // Methods with the same debug information share it.
        match number(memory, entry)? {
            (0, own) => Some(own),
            (back, _) => entry.checked_sub(back.into()),
        }
    }
}

/// The first bucket holds only the count. Each other has four keys and their values, which are halved. The
/// top bit of its first value says that a key has had to go elsewhere.
fn look_up(memory: &RemoteMemory, buckets: u64, key: u64) -> Option<Option<u64>> {
    let count: u32 = memory.get(buckets, 0u8).filter(|it| *it > 1)?;
    let (mut seed, step) =
        ((key >> 2) as u32, ((key >> 5) as u32).wrapping_add(1) % (count - 1) + 1);
    for _ in 0..MAX_PROBES {
        let [keys, values]: [[u64; 4]; 2] =
            memory.get(buckets, 64 * (1 + u64::from(seed % count)))?;
        let found = keys.iter().position(|it| *it == key).map(|nth| values[nth] << 1);
        if found.is_some() || values[0] >> 63 == 0 {
            return Some(found);
        }
        seed = seed.wrapping_add(step);
    }
    None
}

/// Of a sparse array. A node's lowest bit says that its left child follows, and the next one that the rest
/// is the distance to its right child. With neither, the rest is the index of its only element.
fn element(memory: &RemoteMemory, array: u64, index: u32) -> Option<u64> {
    let (header, blocks) = number(memory, array).filter(|(header, _)| index < header >> 2)?;
    let bytes = 1 << (header & 3).min(2);
    let tree = memory.get::<u32>(blocks, index / BLOCK * bytes)? & u32::MAX >> (32 - 8 * bytes);
    let mut node = blocks.checked_add(tree.into())?;
    for bit in [8, 4, 2, 1] {
        let (value, next) = number(memory, node)?;
        node = match (index & bit != 0, value & 3) {
            (_, 0) => return (value >> 2 == index % BLOCK).then_some(next),
            (false, 1 | 3) => next,
            (true, 2 | 3) => node.checked_add((value >> 2).into())?,
            _ => return None,
        };
    }
    Some(node)
}

/// With the address after it. It has one more byte for each of its lowest bits that is set.
fn number(memory: &RemoteMemory, address: u64) -> Option<(u32, u64)> {
    let word: u64 = memory.get(address, 0u8)?;
    let bytes = Some(word.trailing_ones() + 1).filter(|it| *it <= 5)?;
    let value = (word & u64::MAX >> (64 - 8 * bytes)) >> if bytes == 5 { 8 } else { bytes };
    Some((value as u32, address.checked_add(bytes.into())?))
}
