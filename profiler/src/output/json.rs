//! JSON. Its fields are released: add to them, and never change them.

use crate::profile::stacks::{StackView, Stacks};
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
struct StackList {
    unit: &'static str,
    stacks: Vec<Stack>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Stack {
    weight: u64,
    frames: Vec<String>,
}

pub fn write(table: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, table)?;
    writeln!(out)
}

pub fn write_stacks(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let rows = stacks.rows().map(|(path, weight)| Stack {
        weight,
        frames: path.iter().map(ToString::to_string).collect(),
    });
    let mut rows: Vec<Stack> = rows.collect();
    rows.sort_by(|a, b| b.cmp(a));
    let unit = if stacks.view == StackView::Cpu { "samples" } else { "microseconds" };
    write(&StackList { unit, stacks: rows }, out)
}
