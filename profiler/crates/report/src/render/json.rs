//! Writing a value as JSON.

use serde::Serialize;
use std::io::{self, Write};

pub fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    buffered(out, |out| serde_json::to_writer_pretty(out, value))
}

pub fn write_compact_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    buffered(out, |out| serde_json::to_writer(out, value))
}

/// serde writes a few bytes at a time, which a call through `dyn` each would slow.
fn buffered<'a>(
    out: &'a mut dyn Write,
    write: impl FnOnce(&mut io::BufWriter<&'a mut dyn Write>) -> serde_json::Result<()>,
) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    writeln!(out)?;
    out.flush()
}
