//! Aligned columns.

use super::screen::{BOLD, Screen, cut};
use comfy_table::{CellAlignment, presets};
use hotwait_text::{duration, printable, thousands};
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

/// A wider cell is cut, except in the last column.
const MAX_CELL_WIDTH: usize = 48;
/// Columns that can be spared go before names are cut to less than this.
const GOOD_NAME_WIDTH: usize = 18;
const GAP: usize = 2;

pub fn duration_us(us: u64) -> String {
    duration(us.saturating_mul(1000))
}

pub fn or_dash(figure: Option<u64>, show: impl Fn(u64) -> String) -> String {
    figure.map_or("-".to_owned(), show)
}

struct Column {
    heading: String,
    is_figure: bool,
    /// Its cells mean nothing once cut, as an address without its port.
    stays_whole: bool,
    /// The higher, the sooner it is left out; 0 for never.
    drop_priority: usize,
}

pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    left_out: usize,
}

impl Table {
    /// A heading that starts with `>` has its column aligned to the right. One that ends with `?`
    /// is left out on a narrow screen, after those that end with `??`. One that ends with `!` is
    /// cut only where it would take over a third of the screen.
    pub fn new(headings: &[&str]) -> Self {
        let column = |heading: &&str| Column {
            heading: heading.trim_matches(['>', '?', '!']).to_owned(),
            is_figure: heading.starts_with('>'),
            stays_whole: heading.ends_with('!'),
            drop_priority: heading.matches('?').count(),
        };
        Self { columns: headings.iter().map(column).collect(), rows: Vec::new(), left_out: 0 }
    }

    /// Adds the first `most` rows, and counts the rest.
    pub fn add_some(&mut self, rows: impl IntoIterator<Item = Vec<String>>, most: usize) {
        let mut rows = rows.into_iter();
        self.rows.extend(
            rows.by_ref().take(most).map(|row| row.iter().map(|it| printable(it)).collect()),
        );
        self.left_out += rows.count();
    }

    /// Writes nothing if there are no rows.
    pub fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        self.write_on(Screen::default(), title, out)
    }

    pub fn write_on(&self, screen: Screen, title: &str, out: &mut dyn Write) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{}", screen.paint(BOLD, &cut(title, screen.width)))?;
        writeln!(out, "{}", self.lines(screen).join("\n"))?;
        if self.left_out > 0 {
            writeln!(out, "  and {} more", thousands(self.left_out as u64))?;
        }
        Ok(())
    }

    /// The headings and the rows.
    pub fn lines(&self, screen: Screen) -> Vec<String> {
        let widths = self.widths(screen.width);
        let cells = |row: &[String]| {
            widths.iter().map(|(at, width)| cut(&row[*at], *width)).collect::<Vec<_>>()
        };
        let headings: Vec<String> = self.columns.iter().map(|it| it.heading.clone()).collect();
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).set_header(cells(&headings));
        table.add_rows(self.rows.iter().map(|row| cells(row)));
        for (column, (at, _)) in table.column_iter_mut().zip(&widths) {
            column.set_padding((GAP as u16, 0));
            if self.columns[*at].is_figure {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().map(|line| cut(line.trim_end(), screen.width)).collect()
    }

    /// Whether it has room to show every cell whole.
    pub fn fits(&self, screen: Screen) -> bool {
        let widths = self.widths(screen.width);
        let is_whole =
            |row: &Vec<String>| widths.iter().all(|(at, width)| row[*at].width() <= *width);
        widths.len() == self.columns.len() && self.rows.iter().all(is_whole)
    }

    /// The columns that are shown, with their widths.
    fn widths(&self, room: usize) -> Vec<(usize, usize)> {
        let natural = |at: usize| {
            let widest = self.rows.iter().map(|row| &row[at]).chain([&self.columns[at].heading]);
            let most =
                if at + 1 == self.columns.len() { u16::MAX as usize / 2 } else { MAX_CELL_WIDTH };
            (at, widest.map(|cell| cell.width()).max().unwrap_or(0).min(most))
        };
        let mut widths: Vec<(usize, usize)> = (0..self.columns.len()).map(natural).collect();
        let capped = |(at, width): (usize, usize), cap: usize| match self.columns[at] {
            Column { is_figure: true, .. } => width,
            Column { stays_whole: true, .. } => width.min(cap.max(room / 3)),
            _ => width.min(cap),
        };
        let fits = |widths: &[(usize, usize)], cap| {
            widths.iter().map(|it| GAP + capped(*it, cap)).sum::<usize>() <= room
        };
        while !fits(&widths, GOOD_NAME_WIDTH)
            && let Some(spare) =
                (0..widths.len()).max_by_key(|nth| self.columns[widths[*nth].0].drop_priority)
            && self.columns[widths[spare].0].drop_priority > 0
        {
            widths.remove(spare);
        }
        let widest = widths.iter().map(|(_, width)| *width).max().unwrap_or(0);
        let cap = (4..=widest).rev().find(|cap| fits(&widths, *cap)).unwrap_or(4);
        widths.into_iter().map(|it| (it.0, capped(it, cap))).collect()
    }
}
