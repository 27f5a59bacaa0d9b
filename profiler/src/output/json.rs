//! JSON. Its fields are released: add to them, and never change them.

use crate::profile::NameId;
use crate::profile::stacks::{StackView, Stacks};
use serde::{Serialize, Serializer};
use std::io::{self, Write};

#[derive(Serialize)]
struct StackList<'a> {
    unit: &'static str,
    stacks: Vec<Stack<'a>>,
}

#[derive(Serialize)]
struct Stack<'a> {
    weight: u64,
    frames: Frames<'a>,
}

/// A path, and the text of each name.
struct Frames<'a>(&'a [NameId], &'a [String]);

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|id| &self.1[id.index()]))
    }
}

pub fn write(table: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    // It writes a few bytes at a time, which a call through `dyn` each would slow.
    let mut out = io::BufWriter::with_capacity(1 << 16, out);
    serde_json::to_writer_pretty(&mut out, table)?;
    writeln!(out)?;
    out.flush()
}

pub fn write_stacks(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let texts: Vec<String> = stacks.names().iter().map(ToString::to_string).collect();
    let mut rows: Vec<Stack> = stacks
        .rows()
        .map(|(path, weight)| Stack { weight, frames: Frames(path, &texts) })
        .collect();
    rows.sort_by_key(|row| row.weight);
    rows.reverse();
    let unit = if stacks.view == StackView::Cpu { "samples" } else { "microseconds" };
    write(&StackList { unit, stacks: rows }, out)
}
