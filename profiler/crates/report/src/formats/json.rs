//! JSON. Its fields are released: add to them, and never change them.

use super::format::{Format, Tables};
use super::stacks::sorted_stacks;
use crate::model::StackView;
use crate::views::Request;
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".json"),
    tables: Tables::All(|_, table, out| table.write_json(out)),
    diff: Some(|request, out| request.comparison.write_json(request.warnings, out)),
    ..Format::new("json", write_stacks)
};

/// A stack to a line. Each name is escaped once, as a million stacks have tens of millions of frames.
fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    let stacks = sorted_stacks(request, view);
    let texts = stacks.names().iter().map(|name| serde_json::to_vec(&name.to_string()));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    let mut rows: Vec<_> = stacks.rows().collect();
    rows.sort_by_key(|(_, ns)| std::cmp::Reverse(*ns));
    writeln!(out, "{{\n  \"unit\": \"{}\",", stacks.unit.name())?;
    if let Some(partial) = request.profile.partial(view) {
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
