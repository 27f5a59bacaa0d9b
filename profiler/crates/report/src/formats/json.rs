//! JSON. Its fields are released: add to them, and never change them.

use crate::model::partial::Partial;
use crate::model::stacks::Stacks;
use serde::Serialize;
use std::io::{self, Write};

/// A table of any stack view, which says so if that is partial.
#[derive(Serialize)]
pub struct Marked<T> {
    #[serde(flatten)]
    pub table: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
}

pub fn write(table: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    buffered(out, |out| serde_json::to_writer_pretty(out, table))
}

pub fn write_compact(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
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

/// A stack to a line. Each name is escaped once, as a million stacks have tens of millions of frames.
pub fn write_stacks(
    stacks: &Stacks,
    partial: Option<Partial>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let texts = stacks.names().iter().map(|name| serde_json::to_vec(&name.to_string()));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    let mut rows: Vec<_> = stacks.rows().collect();
    rows.sort_by_key(|(_, ns)| std::cmp::Reverse(*ns));
    writeln!(out, "{{\n  \"unit\": \"{}\",", stacks.unit.name())?;
    if let Some(partial) = partial {
        writeln!(out, "  \"partial\": {},", serde_json::to_string(&partial)?)?;
    }
    write!(out, "  \"stacks\": [")?;
    let mut line = Vec::new();
    for (number, (path, ns)) in rows.into_iter().enumerate() {
        line.clear();
        let comma = if number == 0 { "" } else { "," };
        write!(line, "{comma}\n    {{\"weight\": {}, \"frames\": [", stacks.unit.weight(ns))?;
        for (depth, id) in path.iter().enumerate() {
            line.extend_from_slice(if depth == 0 { b"" } else { b", " });
            line.extend_from_slice(&texts[id.index()]);
        }
        line.extend_from_slice(b"]}");
        out.write_all(&line)?;
    }
    writeln!(out, "\n  ]\n}}")
}
