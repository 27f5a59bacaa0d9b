//! Aligned columns.

use crate::text::{duration, printable, thousands};
use comfy_table::{CellAlignment, presets};
use std::io::{self, Write};

/// A longer cell is cut, except in the last column.
const MAX_CELL_CHARS: usize = 48;

pub fn micros(us: u64) -> String {
    duration(us.saturating_mul(1000))
}

pub struct Table {
    table: comfy_table::Table,
    left_out: usize,
}

impl Table {
    /// A heading that starts with `>` has its column aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(headings.iter().map(|it| it.trim_start_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((2, 0));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self { table, left_out: 0 }
    }

    /// Adds the first `most` rows, and counts the rest.
    pub fn add_some(&mut self, rows: impl IntoIterator<Item = Vec<String>>, most: usize) {
        let mut rows = rows.into_iter();
        for row in rows.by_ref().take(most) {
            let cell =
                |(index, text): (usize, &String)| match text.char_indices().nth(MAX_CELL_CHARS) {
                    Some((end, _)) if index + 1 < row.len() => printable(&text[..end]) + "…",
                    _ => printable(text),
                };
            self.table.add_row(row.iter().enumerate().map(cell));
        }
        self.left_out += rows.count();
    }

    /// Writes nothing if there are no rows.
    pub fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        if self.table.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{title}\n{}", self.table.trim_fmt())?;
        if self.left_out > 0 {
            writeln!(out, "  and {} more", thousands(self.left_out as u64))?;
        }
        Ok(())
    }
}
