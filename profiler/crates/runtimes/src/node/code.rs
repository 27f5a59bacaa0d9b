//! Compiled code. A function may have several versions at once, and points to only one, so the code is
//! found by its header, which lies before its instructions.
//!
//! ```text
//! InstructionStream → Code → baseline:  its BytecodeArray; the length of each bytecode's instructions
//!                          → optimized: its deoptimization data; its source positions
//! ```

use super::heap::Heap;
use super::positions::{self, Position};
use hotwait_binary::bytes::at;
use hotwait_common::message::PAGE_BYTES;

/// Each page of the heap starts at a multiple of this. Only a large object reaches beyond it.
const HEAP_PAGE_BYTES: u64 = 256 << 10;
const MAX_CODE_BYTES: u64 = 4 << 20;
const STREAM_CODE: u16 = 8;
const KIND_MASK: u32 = 15;
const REGEXP_KIND: u32 = 3;
/// A position, and the index of its function among the literals.
const INLINING_BYTES: usize = 16;
const MAX_INLINED: usize = 256;

pub struct Call {
    pub shared: u64,
    pub position: Option<u32>,
}

pub enum Compiled {
    /// The function, then those inlined into it.
    Optimized(Vec<Call>),
    /// It is for this `BytecodeArray`, and runs at this position.
    Baseline(u64, Option<u32>),
    RegExp,
}

/// `map` is that of the headers once it is known, and 0 before.
pub fn find(heap: Heap, pc: u64, may_be_large: bool, map: &mut u64) -> Option<Compiled> {
    let offsets = heap.offsets;
    let header = header_before(heap, pc, may_be_large, map)?;
    let (code, start) = match offsets.stream_type {
        None => (header, (header ^ 1).checked_add(offsets.code_instructions.into())?),
        Some(_) => {
            let code = heap.checked(heap.get(header, STREAM_CODE)?, offsets.code_type)?;
            (code, heap.get(code, offsets.code_instructions)?)
        }
    };
    (start.wrapping_sub(header) <= 128).then_some(())?;
    if heap.get::<u32>(code, offsets.code_flags)? & KIND_MASK == REGEXP_KIND {
        return Some(Compiled::RegExp);
    }
    let [data, table]: [u64; 2] = heap.get(code, offsets.code_deopt_data)?;
    let offset = pc.checked_sub(start)?;
    if heap.checked(data, offsets.layout.bytecode_array_type).is_none() {
        return calls_at(heap, data, table, offset).map(Compiled::Optimized);
    }
    let position = || {
        let bytecodes = heap.bytes_from(data, offsets.bytecodes)?;
        let sizes = &offsets.bytecode_sizes;
        let bytecode = positions::bytecode_of(&heap.bytes(table)?, &bytecodes, sizes, offset)?;
        positions::of_bytecode(heap, data, bytecode)
    };
    Some(Compiled::Baseline(heap.newest(data), position()))
}

fn header_before(heap: Heap, pc: u64, may_be_large: bool, map: &mut u64) -> Option<u64> {
    let wanted = heap.offsets.stream_type.unwrap_or(heap.offsets.code_type);
    let lowest = if may_be_large { pc.saturating_sub(MAX_CODE_BYTES) } else { pc };
    let mut end = pc & !7;
    while end > lowest - lowest % HEAP_PAGE_BYTES {
        let start = (end - 1) & !(PAGE_BYTES as u64 - 1);
        let bytes = heap.memory.bytes(start, (end - start) as usize)?;
        let is_map = |word: &[u8; 8]| match u64::from_le_bytes(*word) {
            word if *map != 0 => word == *map,
            word if word & 7 != 1 || word >> 48 != 0 => false,
            word => heap.get(word, heap.offsets.layout.map_type) == Some(wanted),
        };
        if let Some(index) = bytes.as_chunks().0.iter().rposition(is_map) {
            let header = start + 8 * index as u64 + 1;
            // A map's own map is its own, too.
            let meta_map: u64 = heap.get(heap.get(header, 0u16)?, 0u16)?;
            *map = heap.get(header, 0u16).filter(|_| heap.get(meta_map, 0u16) == Some(meta_map))?;
            return Some(header);
        }
        end = start;
    }
    None
}

fn calls_at(heap: Heap, data: u64, table: u64, offset: u64) -> Option<Vec<Call>> {
    let offsets = heap.offsets;
    let unwrapped = |function: u64| match heap.type_of(function) {
        found if found == offsets.shared_wrapper_type => {
            Some(heap.newest(heap.get(function, 8u16)?))
        }
        _ => heap.checked(function, offsets.layout.shared_type),
    };
    let element = |index: u16| heap.element(data, index.into());
    let own = unwrapped(element(offsets.deopt_function)?)?;
    let inlined = || {
        // A frame whose code was discarded returns to an exit, which has no position.
        let exits = element(offsets.deopt_function.checked_add(2)?)? as i64 >> 32;
        (exits <= 0 || offset < exits as u64).then_some(())?;
        let table = heap.bytes(table)?;
        let mut position = positions::find(&table, offsets.has_position_flags, offset as i64)?;
        let inlinings = heap.bytes(element(offsets.deopt_function + 1)?)?;
        let mut calls = Vec::new();
        while let Some(inlining) = position.inlining() {
            (calls.len() < MAX_INLINED).then_some(())?;
            let shared = match at::<i32>(&inlinings, INLINING_BYTES * inlining + 8)?.try_into() {
                Ok(literal) => unwrapped(heap.element(element(offsets.deopt_literals)?, literal)?)?,
                Err(_) => own,
            };
            calls.push(Call { shared, position: position.in_script() });
            position = Position(at(&inlinings, INLINING_BYTES * inlining)?);
        }
        calls.push(Call { shared: own, position: position.in_script() });
        calls.reverse();
        Some(calls)
    };
    Some(inlined().unwrap_or_else(|| vec![Call { shared: own, position: None }]))
}
