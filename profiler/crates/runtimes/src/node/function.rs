//! A function's name, file and lines.
//!
//! ```text
//! SharedFunctionInfo → ScopeInfo: its variables, its name, the name inferred for it, its start
//!                    → Script: source, name, the line at which that starts in its file
//! ```

use super::heap::Heap;
use crate::frame::SourceFrame;
use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;

const SHARED_DATA: u16 = 8;
const SCRIPT_SOURCE: u16 = 8;
const SCRIPT_NAME: u16 = 16;
const SCRIPT_FIRST_LINE: u16 = 24;
/// Up to Node 20, a debugger's record of a function takes its script's place.
const DEBUG_INFO_SCRIPT: u16 = 24;
const SCOPE_INFO_LOCALS: u16 = 24;
/// From this many on, the names of a scope's variables are in a table of their own.
const MANY_LOCALS: u64 = 75;
/// Beyond this, the scripts that were read are forgotten. It is also the most for one.
const KEPT_BYTES: usize = 8 << 20;
/// With its share of the table, which may be half empty, and of the allocator's.
const BYTES_OF_SCRIPT: usize = 512;

struct Script {
    /// As frames show it.
    label: String,
    path: Vec<u8>,
    first_line: i32,
    /// V8 works these out only for a stack trace. `None` where its source can't be read.
    line_ends: Option<Vec<u32>>,
}

#[derive(Default)]
pub struct Scripts {
    /// By address and number: each worker numbers its own.
    known: FxHashMap<(u64, u64), Script>,
    bytes: usize,
}

impl Scripts {
    /// `position` counts characters in the script.
    pub fn frame(&mut self, heap: Heap, shared: u64, position: Option<u32>) -> Option<SourceFrame> {
        let offsets = heap.offsets;
        heap.checked(shared, offsets.layout.shared_type)?;
        let (name, start) = name_and_start(heap, heap.get(shared, offsets.shared_name)?)?;
        let script = heap.get(shared, offsets.layout.shared_script)?;
        let script = heap
            .checked(script, offsets.script_type)
            .or_else(|| heap.checked(heap.get(script, DEBUG_INFO_SCRIPT)?, offsets.script_type))?;
        let script = self.script(heap, script)?;
        let name = if name.is_empty() { "(anonymous)" } else { &name };
        Some(SourceFrame {
            name: match script.line_at(start) {
                Some(line) => format!("{name} ({}:{line})", script.label),
                None => format!("{name} ({})", script.label),
            },
            file: script.path.clone(),
            line: position.and_then(|it| script.line_at(it)).unwrap_or(0),
        })
    }

    fn script(&mut self, heap: Heap, script: u64) -> Option<&Script> {
        let identify = |heap: Heap| {
            heap.checked(script, heap.offsets.script_type)?;
            Some((script, heap.get(script, heap.offsets.layout.script_id)?))
        };
        let key = identify(heap)?;
        if !self.known.contains_key(&key) {
            let read = Script::read(heap, script)?;
            // The collector may have moved it, or its strings, meanwhile.
            let now = Heap { memory: &heap.memory.afresh(), ..heap };
            let strings = |heap: Heap| heap.get::<[u64; 2]>(script, SCRIPT_SOURCE);
            (identify(now)? == key && strings(now) == strings(heap)).then_some(())?;
            let lines = read.line_ends.as_ref().map_or(0, Vec::len);
            let bytes = BYTES_OF_SCRIPT + read.label.len() + read.path.len() + 4 * lines;
            if self.bytes + bytes > KEPT_BYTES {
                *self = Self::default();
            }
            self.bytes += bytes;
            self.known.insert(key, read);
        }
        self.known.get(&key)
    }
}

impl Script {
    fn read(heap: Heap, script: u64) -> Option<Self> {
        let name = heap.name(heap.get(script, SCRIPT_NAME)?).unwrap_or_default();
        let (mut ends, mut count, mut last) = (Vec::new(), 0u32, 0);
        let source = heap.get(script, SCRIPT_SOURCE)?;
        let is_read = heap.characters(source, u32::MAX, &mut |piece| {
            for unit in piece {
                if matches!(unit, 0xa | 0xd | 0x2028 | 0x2029) && ends.len() < KEPT_BYTES / 4 {
                    // The two end one line together.
                    ends.truncate(ends.len() - usize::from((last, *unit) == (0xd, 0xa)));
                    ends.push(count);
                }
                (count, last) = (count.saturating_add(1), *unit);
            }
        });
        ends.shrink_to_fit();
        let line_ends = is_read.filter(|_| ends.len() < KEPT_BYTES / 4).map(|()| ends);
        let (label, path) = label_and_path(&name);
        Some(Self {
            label,
            path,
            first_line: heap.small_integer(script, SCRIPT_FIRST_LINE)?,
            line_ends,
        })
    }

    fn line_at(&self, position: u32) -> Option<u32> {
        let before = self.line_ends.as_ref()?.partition_point(|end| *end < position);
        (before as u32 + 1).checked_add_signed(self.first_line)
    }
}

/// Whether the function runs this array, which it may hold through its baseline code or a wrapper.
pub fn has_bytecode(heap: Heap, shared: u64, array: u64) -> Option<bool> {
    let data: u64 = heap.get(shared, SHARED_DATA)?;
    let is_array = |it: u64| heap.newest(it) == heap.newest(array);
    let holds = |offset: u16| heap.get(data, offset).is_some_and(is_array);
    Some(is_array(data) || holds(8) || holds(heap.offsets.code_deopt_data))
}

/// A script that was made from a string has no name, and a module's is a URL.
fn label_and_path(name: &str) -> (String, Vec<u8>) {
    let path = match name.strip_prefix("file://") {
        Some(path) => percent_decode_str(path).collect(),
        None => name.as_bytes().to_vec(),
    };
    let label = match name {
        "" => "<anonymous>".to_owned(),
        _ if name.starts_with("node:") => name.to_owned(),
        _ => hotwait_text::file_name(&hotwait_text::decode(&path)).to_owned(),
    };
    (label, path)
}

/// A function that has run has a `ScopeInfo`.
fn name_and_start(heap: Heap, scope: u64) -> Option<(String, u32)> {
    let offsets = heap.offsets;
    heap.checked(scope, offsets.scope_info_type)?;
    let locals = u64::try_from(heap.small_integer(scope, SCOPE_INFO_LOCALS)?).ok()?;
    let names = if locals < MANY_LOCALS { locals } else { 1 };
    let at = u64::from(offsets.scope_info_variables) + 8 * (names + locals);
    let name = |at: u64| heap.name(heap.get(scope, at)?).filter(|it| !it.is_empty());
    // Only a function's scope has room for an inferred name, and not a script's.
    let has_inferred = heap.small_integer(scope, at + 16).is_none();
    let start = match offsets.has_fixed_positions {
        true => u64::from(SCOPE_INFO_LOCALS) + 8,
        false => at + 16 + 8 * u64::from(has_inferred),
    };
    let start = heap.small_integer(scope, start)?.try_into().ok()?;
    Some((name(at).or_else(|| name(at + 16)).unwrap_or_default(), start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_shown_by_its_files_name_unless_it_is_nodes_own() {
        for (name, label, path) in [
            ("/srv/my app/a.js", "a.js", "/srv/my app/a.js"),
            ("file:///srv/my%20app/%C3%A9.mjs", "é.mjs", "/srv/my app/é.mjs"),
            ("node:internal/main/run", "node:internal/main/run", "node:internal/main/run"),
            ("", "<anonymous>", ""),
        ] {
            assert_eq!(label_and_path(name), (label.into(), path.into()));
        }
    }
}
