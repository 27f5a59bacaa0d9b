//! A frame's name, file and lines, from what the walker has sent.

use super::LANGUAGE;
use crate::interpreter::{Code, CodeMemory, Lines};
use hotwait_binary::bytes::at;
use hotwait_common::interpreter::CODE_WORDS;

/// The reports know a wait for the lock by this frame.
const GVL: &str = "[waiting for the GVL]";
const MAX_INSTRUCTIONS: u64 = 1 << 20;
const MAX_ENTRY_BYTES: u64 = 64;

/// The index of a table of lines starts with the rank of each of the first instructions, nine to a
/// word. Blocks follow, with a bit for each instruction that has an entry.
const RANKED: usize = 54;
const RANKS_BYTES: usize = 48;
const BLOCK: usize = 512;
const BLOCK_BYTES: usize = 80;
const BLOCK_HEADER_BYTES: usize = 16;

/// The first of the words.
#[derive(Clone, Copy)]
pub enum Kind {
    Instance,
    Singleton,
    Gvl,
}

pub fn decode(words: &[u64; CODE_WORDS], memory: &CodeMemory) -> Code {
    let [
        kind,
        label,
        label_bytes,
        method,
        method_bytes,
        class,
        class_bytes,
        file,
        file_bytes,
        table @ ..,
        _,
        _,
    ] = *words;
    let unknown = Code::unknown(Some(LANGUAGE));
    if kind == Kind::Gvl as u64 {
        return Code { name: Some(GVL.into()), ..unknown };
    }
    let name = memory.name(label, label_bytes).and_then(|label| {
        // A block's label ends with that of its method, and the class goes before that.
        let method = memory.name(method, method_bytes).filter(|_| class != 0);
        let Some((start, method)) = method.and_then(|it| Some((label.strip_suffix(&it)?, it)))
        else {
            return Some(label);
        };
        let separator = if kind == Kind::Singleton as u64 { '.' } else { '#' };
        Some(format!("{start}{}{separator}{method}", memory.name(class, class_bytes)?))
    });
    let file = memory.text(file, file_bytes).unwrap_or_default();
    Code { name, file, lines: Lines::Table(runs(table, memory).unwrap_or_default()), ..unknown }
}

fn runs(
    [entries, count, entry_bytes, index, size]: [u64; 5],
    memory: &CodeMemory,
) -> Option<Vec<(u32, u32)>> {
    ((1..=size).contains(&count) && size <= MAX_INSTRUCTIONS).then_some(())?;
    (4..=MAX_ENTRY_BYTES).contains(&entry_bytes).then_some(())?;
    let entries = memory.bytes(entries, (count * entry_bytes) as usize)?;
    let starts = if count == 1 { vec![0] } else { starts(index, size as usize, memory)? };
    // It is not the index of this table.
    (starts.len() as u64 == count).then_some(())?;
    let ends = starts.into_iter().skip(1).chain([size as u32]);
    let line = |entry| at::<i32>(entry, 0).unwrap_or(0).max(0) as u32;
    let mut runs = Vec::<(u32, u32)>::new();
    for (end, line) in ends.zip(entries.chunks(entry_bytes as usize).map(line)) {
        runs.pop_if(|(_, last)| *last == line);
        runs.push((end, line));
    }
    Some(runs)
}

/// The instructions that have an entry.
fn starts(index: u64, size: usize, memory: &CodeMemory) -> Option<Vec<u32>> {
    let bytes = match size.checked_sub(RANKED) {
        None => 8 * size.div_ceil(9),
        Some(rest) => RANKS_BYTES + BLOCK_BYTES * rest.div_ceil(BLOCK),
    };
    let index = memory.bytes(index, bytes)?;
    let rank = |nth: usize| at::<u64>(&index, nth / 9 * 8).unwrap_or(0) >> (nth % 9 * 7) & 0x7f;
    let has_entry = |nth: &usize| match nth.checked_sub(RANKED) {
        None => rank(*nth) > nth.checked_sub(1).map_or(0, rank),
        Some(rest) => {
            let byte =
                RANKS_BYTES + rest / BLOCK * BLOCK_BYTES + BLOCK_HEADER_BYTES + rest % BLOCK / 8;
            index[byte] >> (rest % 8) & 1 != 0
        }
    };
    Some((0..size).filter(has_entry).map(|nth| nth as u32).collect())
}
