//! A method's name, file and lines.
//!
//! ```text
//! Method → ConstMethod, bytecodes, line table
//!              ↓
//!          ConstantPool, constants → Symbol
//!              ↓
//!          InstanceKlass → Symbol
//! ```

use super::layout::{Offsets, SourceFileIndex};
use super::stream::Stream;
use crate::frame::SourceFrame;
use crate::managed::RemoteMemory;
use hotwait_binary::bytes::at;
use hotwait_common::managed::Names;
use hotwait_common::runtimes::hotspot::Layout;

const HAS_LINE_TABLE: u16 = 1;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 18;
const MAX_NAME_BYTES: u16 = 4096;

/// Without a bytecode's index it has a line only if that is its only one.
pub fn frame_at(
    offsets: &Offsets,
    memory: &RemoteMemory,
    method: u64,
    bytecode: Option<u32>,
) -> Option<SourceFrame> {
    let layout = &offsets.layout;
    let constants = memory.get(method, layout.method_const)?;
    let pool = memory.get(constants, layout.const_pool)?;
    let class = memory.get(pool, layout.pool_holder)?;
    let text = |symbol| {
        let length = memory.get::<u16>(symbol, offsets.layout.symbol_length)?.min(MAX_NAME_BYTES);
        let bytes =
            memory.bytes(symbol.checked_add(offsets.layout.symbol_body.into())?, length.into())?;
        Some(hotwait_text::decode(&bytes).into_owned())
    };
    let constant = |holder, field: u16| {
        let index = memory.get::<u16>(holder, field).filter(|it| *it != 0)?;
        text(memory.get(pool, u64::from(layout.pool_bytes) + 8 * u64::from(index))?)
    };
    let class_name = text(memory.get(class, layout.class_name)?)?;
    let name = constant(constants, layout.const_name_index)?;
    let descriptor = constant(constants, layout.const_signature_index)?;
    let file = match offsets.source_file_index {
        SourceFileIndex::InPool(field) => constant(pool, field),
        SourceFileIndex::InClass(field) => constant(class, field),
    };
    let folder = &class_name[..class_name.rfind('/').map_or(0, |slash| slash + 1)];
    Some(SourceFrame {
        name: full_name(&class_name, &name, &descriptor)?,
        file: file.map_or(Vec::new(), |file| format!("{folder}{file}").into()),
        line: line_at(offsets, memory, constants, bytecode).unwrap_or(0),
    })
}

/// From the starts of its three symbols.
pub fn name_in(layout: &Layout, symbols: &Names) -> Option<String> {
    let [class, name, descriptor] = symbols.each_ref().map(|symbol| {
        let length = at::<u16>(symbol, layout.symbol_length.into()).filter(|it| *it != 0)?;
        Some(hotwait_text::decode(symbol.get(layout.symbol_body.into()..)?.get(..length.into())?))
    });
    full_name(&class?, &name?, &descriptor?)
}

fn full_name(class: &str, name: &str, descriptor: &str) -> Option<String> {
    Some(format!("{}.{name}({})", source_name(class), parameters(descriptor)?))
}

/// A hidden class's name ends with its address, which would differ in each run.
fn source_name(class: &str) -> String {
    class.rsplit_once("+0x").map_or(class, |(name, _)| name).replace('/', ".")
}

/// From a descriptor such as `([ILjava/lang/String;)V`. `None` where it is none.
fn parameters(descriptor: &str) -> Option<String> {
    let (mut rest, mut types) = (descriptor.strip_prefix('(')?, Vec::new());
    // One that was too long has lost its end.
    while !rest.is_empty() && !rest.starts_with(')') {
        let element = rest.trim_start_matches('[');
        let dimensions = "[]".repeat(rest.len() - element.len());
        let (code, after) = element.split_at_checked(1).unwrap_or(("L", ""));
        let name;
        (name, rest) = match code {
            "L" => after.split_once(';').unwrap_or((after, "")),
            "B" => ("byte", after),
            "C" => ("char", after),
            "D" => ("double", after),
            "F" => ("float", after),
            "I" => ("int", after),
            "J" => ("long", after),
            "S" => ("short", after),
            "Z" => ("boolean", after),
            _ => return None,
        };
        types.push(source_name(name) + &dimensions);
    }
    Some(types.join(", "))
}

fn line_at(
    offsets: &Offsets,
    memory: &RemoteMemory,
    constants: u64,
    bytecode: Option<u32>,
) -> Option<u32> {
    memory.get::<u16>(constants, offsets.const_flags).filter(|it| it & HAS_LINE_TABLE != 0)?;
    let code_bytes: u16 = memory.get(constants, offsets.layout.const_code_size)?;
    let start = u64::from(offsets.layout.const_bytes) + u64::from(code_bytes);
    let end = 8 * u64::from(memory.get::<u32>(constants, offsets.const_words)?);
    let bytes = end.checked_sub(start)?.min(MAX_LINE_TABLE_BYTES);
    let table = memory.bytes(constants.checked_add(start)?, bytes as usize)?;
    find_line(Stream { bytes: &table, skips_zero_bytes: offsets.skips_zero_bytes }, bytecode)
}

/// Each entry moves the bytecode's index and the line, in one byte if it can. They are in no order.
fn find_line(mut table: Stream, bytecode: Option<u32>) -> Option<u32> {
    const LONG_ENTRY: u8 = 0xff;
    let (mut start, mut line, mut best) = (0u32, 0u32, None);
    loop {
        let (forward, down) = match table.byte()? {
            0 => return best.map(|(_, line)| line),
            LONG_ENTRY => (table.signed()?, table.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (start, line) = (start.wrapping_add_signed(forward), line.wrapping_add_signed(down));
        if bytecode.is_none() && best.is_some_and(|(_, other)| other != line) {
            return None;
        }
        if start <= bytecode.unwrap_or(u32::MAX) && best.is_none_or(|(nearest, _)| start > nearest)
        {
            best = Some((start, line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_read_as_in_the_source() {
        assert_eq!(parameters("()V").unwrap(), "");
        assert_eq!(parameters("([[ILa/b/C;Z)J").unwrap(), "int[][], a.b.C, boolean");
        assert_eq!(parameters("(ILa/b").unwrap(), "int, a.b");
        assert_eq!([parameters("main"), parameters("(X)V")], [None, None]);
        assert_eq!(source_name("a/Shop$$Lambda+0x00007f0c"), "a.Shop$$Lambda");
    }

    #[test]
    fn a_bytecode_has_the_line_that_starts_last_before_it() {
        // From 0 on line 20, from 4 on line 21, from 30 on line 19.
        let bytes = &[0xff, 0, 40, 4 << 3 | 1, 0xff, 52, 3, 0];
        let line = |at| find_line(Stream { bytes, skips_zero_bytes: false }, Some(at)).unwrap();
        assert_eq!([0, 3, 4, 29, 30].map(line), [20, 20, 21, 21, 19]);
        let only = |bytes| find_line(Stream { bytes, skips_zero_bytes: false }, None);
        assert_eq!([only(bytes), only(&[0xff, 0, 40, 4 << 3, 0])], [None, Some(20)]);
    }
}
