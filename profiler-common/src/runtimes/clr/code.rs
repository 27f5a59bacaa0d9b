//! From an address to the runtime function that holds it.

use super::{Layout, offset};
use crate::memory::Memory;
use bytemuck::{Pod, Zeroable};

/// Its start, its end and its unwind codes, each as 32 bits from its section's start.
pub const FUNCTION_BYTES: u64 = 12;

const COLLECTIBLE: u64 = 1;
const CODE_HEAP: u64 = 2;
/// In a code header's place, a number up to this gives a kind of stub.
const LAST_STUB_KIND: u64 = 15;
/// Of the sections that share 128 KiB.
const MAX_FRAGMENTS: u32 = 16;
const FUNCTION_BITS: u32 = 22;
/// Each goes back by 256 bytes. The recorder takes over in a method that is longer than a probe can search.
const MAX_MAP_WORDS: u32 = if cfg!(target_arch = "bpf") { 64 } else { 1 << 14 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    Method,
    Other,
    Unreadable,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Code {
    /// The start of its section.
    pub base: u64,
    flags: u64,
    /// The address of its runtime function.
    pub function: u64,
    /// That of a compiled method, or of a precompiled one's runtime function.
    pub start: u64,
    /// A compiled method's code header; or else 0.
    pub header: u64,
    /// A precompiled one's `ReadyToRunInfo`; or else 0.
    pub ready_to_run: u64,
}

impl Code {
    #[inline(always)]
    pub const fn is_collectible(&self) -> bool {
        self.flags & COLLECTIBLE != 0
    }
}

#[inline(never)]
pub fn find(layout: &Layout, memory: &impl Memory, address: u64, code: &mut Code) -> Search {
    *code = Code::default();
    let section = section_at(layout, memory, address);
    if section == 0 {
        return Search::Other;
    }
    (code.base, code.flags) = (memory.peek(section), memory.field(section, 16));
    let (functions, count);
    if code.flags & CODE_HEAP != 0 {
        code.start = method_start(memory, memory.field(section, 40), address);
        code.header = memory.peek(code.start.wrapping_sub(8));
        if code.header <= LAST_STUB_KIND {
            return if code.header == 0 { Search::Unreadable } else { Search::Other };
        }
        (functions, count) = (code.header.wrapping_add(36), memory.field(code.header, 32));
    } else {
        let module = memory.field(section, 32);
        if module == 0 {
            return Search::Other;
        }
        code.ready_to_run = memory.field(module, layout.module_ready_to_run);
        functions = memory.field(code.ready_to_run, offset::READY_TO_RUN_FUNCTIONS);
        count = memory.field(code.ready_to_run, offset::READY_TO_RUN_FUNCTION_COUNT);
    }
    let distance = address.wrapping_sub(code.base) as u32;
    code.function = function_near(memory, functions, count as u32, distance);
    let range = memory.peek(code.function);
    if range == 0 {
        return Search::Unreadable;
    }
    if code.header == 0 {
        code.start = code.base.wrapping_add((range as u32).into());
    }
    let is_inside = (range as u32..(range >> 32) as u32).contains(&distance);
    if is_inside { Search::Method } else { Search::Other }
}

/// The map has five levels, of eight bits each, and then lists of fragments. A pointer's lowest bit is a
/// flag. 0 where there is none.
#[inline(never)]
fn section_at(layout: &Layout, memory: &impl Memory, address: u64) -> u64 {
    let mut node = layout.range_map;
    for shift in [49, 41, 33, 25, 17] {
        node = memory.peek(node.wrapping_add(8 * (address >> shift & 0xff))) & !1;
        if node == 0 {
            return 0;
        }
    }
    for _ in 0..MAX_FRAGMENTS {
        let start = memory.field(node, 8);
        if address.wrapping_sub(start) < memory.field(node, 16).wrapping_sub(start) {
            return memory.field(node, 24);
        }
        node = memory.peek(node) & !1;
        if node == 0 {
            break;
        }
    }
    0
}

/// A nibble for each 32 bytes says where in them a method starts, from 1, and the highest nibble of a word
/// comes first. Since .NET 10, a word inside a method gives its start, and ends in a nibble above 8.
#[inline(never)]
fn method_start(memory: &impl Memory, heap: u64, address: u64) -> u64 {
    let (base, map) = (memory.field(heap, 32), memory.field(heap, 40));
    let distance = address.wrapping_sub(base);
    let read = |index: u64| memory.peek(map.wrapping_add(index.wrapping_mul(4))) & 0xffff_ffff;
    let mut index = distance >> 8;
    let mut word = read(index);
    if word & 15 <= 8 {
        let mut shift = 28 - 4 * (distance >> 5 & 7);
        let starts_later =
            (distance >> 2 & 7).wrapping_add(1).wrapping_sub(word >> shift & 15) >> 63;
        shift += 4 * starts_later;
        word = word >> shift << shift;
    }
    for _ in 0..MAX_MAP_WORDS {
        if word != 0 {
            break;
        }
        index = index.wrapping_sub(1);
        word = read(index);
    }
    if word == 0 {
        return 0;
    }
    if word & 15 > 8 {
        return base.wrapping_add((word & !15) + 4 * ((word & 15) - 9));
    }
    let nibble = u64::from(((word - 1) & !word).count_ones() / 4);
    let in_word =
        (32 * 7u64.wrapping_sub(nibble) + 4 * (word >> (4 * nibble) & 15)).wrapping_sub(4);
    base.wrapping_add(index << 8).wrapping_add(in_word)
}

/// The last that starts at or before the distance, or one that could not be read.
#[inline(never)]
fn function_near(memory: &impl Memory, mut first: u64, mut count: u32, distance: u32) -> u64 {
    for _ in 0..FUNCTION_BITS {
        if count <= 1 {
            break;
        }
        let step = u64::from(count / 2) * FUNCTION_BYTES;
        let range = memory.peek(first.wrapping_add(step));
        if range == 0 {
            return first.wrapping_add(step);
        }
        // With no branch for the verifier to follow.
        let is_later = u64::from(distance).wrapping_sub(range & 0xffff_ffff) >> 63;
        first = first.wrapping_add(step & is_later.wrapping_sub(1));
        count -= count / 2;
    }
    first
}
