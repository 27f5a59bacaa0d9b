//! The blobs of the code cache. An nmethod describes some of its instructions, mostly calls and
//! safepoints. Each of those has a scope: a method, a bytecode's index, and the scope that inlined it.

use super::layout::{Metadata, Offsets};
use super::method;
use super::stream::Stream;
use crate::frame::SourceFrame;
use crate::managed::{RemoteMemory, Resolution};

const NMETHODS: [&str; 2] = ["nmethod", "native nmethod"];
const MAX_INLINED: usize = 256;
/// Three numbers of five bytes each.
const SCOPE_BYTES: usize = 15;

pub fn resolve(
    offsets: &Offsets,
    memory: &RemoteMemory,
    blob: u64,
    place: u64,
    is_interrupted: bool,
) -> Option<Resolution> {
    let name = memory.c_string(memory.get(blob, offsets.layout.blob_name)?)?;
    if !NMETHODS.contains(&&*name) {
        let code = offsets.layout.part(memory, blob, offsets.layout.blob_code);
        let name = match name {
            _ if code.wrapping_add(place) == offsets.call_stub_return => "call_stub".into(),
            // A virtual thread gets its frames back a few at a time, as it returns to this stub.
            _ if name.contains("continuation") && !is_interrupted => "[frames on the heap]".into(),
            _ => name,
        };
        return Some(Resolution::stub(name, false));
    }
    let own = memory.get(blob, offsets.layout.nmethod_method)?;
    let frames = inlined(offsets, memory, blob, own, (place.try_into().ok()?, is_interrupted));
    let frames = frames.or_else(|| Some(vec![method::frame_at(offsets, memory, own, None)?]))?;
    Some(Resolution::of(frames, false))
}

/// `seen` and `now` identify the blob.
pub fn is_current(
    offsets: &Offsets,
    memory: &RemoteMemory,
    seen: &[u64; 4],
    now: &[u64; 4],
) -> Option<bool> {
    let block = seen[0].checked_sub(offsets.layout.block_header_bytes.into())?;
    let is_there = memory.get::<u8>(block, offsets.block_is_used)? != 0 && seen[1] == now[1];
    // One whose class is unloaded stays for a while, without its method.
    let is_same =
        || seen == now && memory.get(seen[0], offsets.layout.nmethod_method) != Some(0u64);
    Some(is_there && (!NMETHODS.contains(&&*memory.c_string(seen[1])?) || is_same()))
}

/// Outermost first.
fn inlined(
    offsets: &Offsets,
    memory: &RemoteMemory,
    nmethod: u64,
    own: u64,
    place: (u32, bool),
) -> Option<Vec<SourceFrame>> {
    let info = &offsets.debug_info;
    let base = |pointer: Option<u16>| pointer.map_or(Some(nmethod), |it| memory.get(nmethod, it));
    let after = |base: u64, field| base.checked_add(memory.get::<u32>(nmethod, field)?.into());
    let tables = base(info.base)?;
    let scopes = match info.base {
        Some(_) => after(tables, info.scopes)?,
        None => offsets.layout.part(memory, nmethod, info.scopes),
    };
    let methods = match info.metadata {
        Metadata::At(offset) => after(base(info.metadata_base)?, offset)?,
        Metadata::InData { data, offset } => {
            after(nmethod, data)?.checked_add(memory.get::<u16>(nmethod, offset)?.into())?
        }
    };
    let pcs = after(tables, info.pcs)?..after(tables, info.pcs_end)?;
    let (mut scope, mut frames) = (scope_at(offsets, memory, pcs, place)?, Vec::new());
    while scope != 0 && frames.len() < MAX_INLINED {
        let bytes = memory.bytes(scopes.checked_add(scope.into())?, SCOPE_BYTES)?;
        let mut stream = Stream { bytes: &bytes, skips_zero_bytes: offsets.skips_zero_bytes };
        scope = stream.unsigned()?;
        let method = memory.get(methods, 8 * u64::from(stream.unsigned()?.checked_sub(1)?))?;
        // It counts from -1, which stands for the method's entry.
        let bytecode = stream.unsigned()?.saturating_sub(1);
        frames.push(method::frame_at(offsets, memory, method, Some(bytecode))?);
        if scope == 0 && method == own {
            frames.reverse();
            return Some(frames);
        }
    }
    None
}

/// A description stands at the end of its instruction. One that was interrupted takes the next.
fn scope_at(
    offsets: &Offsets,
    memory: &RemoteMemory,
    pcs: std::ops::Range<u64>,
    (place, is_interrupted): (u32, bool),
) -> Option<u32> {
    let stride = u64::from(offsets.pc_desc_bytes);
    let field = |nth: u64, at: u16| memory.get::<i32>(pcs.start, nth * stride + u64::from(at));
    let wanted = i64::from(place) + i64::from(is_interrupted);
    let count = pcs.end.checked_sub(pcs.start)? / stride;
    let (mut first, mut end) = (0, count);
    while first < end {
        let middle = first.midpoint(end);
        if i64::from(field(middle, offsets.pc_desc_pc)?) < wanted {
            first = middle + 1;
        } else {
            end = middle;
        }
    }
    let is_exact = i64::from(field(first, offsets.pc_desc_pc)?) == wanted;
    (first < count && (is_exact || is_interrupted)).then_some(())?;
    field(first, offsets.pc_desc_scope)?.try_into().ok()
}
