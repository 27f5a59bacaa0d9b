//! `lines` as text.

use super::figures::{Line, Lines};
use super::source::SourceText;
use crate::model::{Partial, Unit};
use crate::render::{BOLD, Screen, Table, cut};
use crate::views::functions::{weight_cells, weight_title};
use crate::views::view::TableData;
use hotwait_capture::sum;
use hotwait_text::{percent, printable, quoted};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

const MAX_ROWS: usize = 30;
const MAX_WITHOUT_LINES: usize = 5;
const MAX_FILES: usize = 5;
const MAX_LINES_IN_FILE: usize = 20;
const CONTEXT_LINES: usize = 2;
const MAX_SOURCE_WIDTH: usize = 200;

impl TableData for Lines {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let (unit, total_ns) = self.exact;
        let mut table = Table::new(&[">SELF?", ">", ">TOTAL?", ">", "FUNCTION", "LINE"]);
        let row = |it: &Line| {
            // Where a path is too long, its end says the most.
            let names: Vec<&str> = it.file.rsplitn(3, '/').collect();
            let file = if names.len() == 3 && screen.width != usize::MAX {
                format!("…/{}/{}", names[1], names[0])
            } else {
                it.file.clone()
            };
            [
                weight_cells(it.exact_ns, self.exact),
                vec![it.function.clone(), format!("{file}:{}", it.line)],
            ]
            .concat()
        };
        table.add_some(self.lines.iter().filter(|it| it.exact_ns[0] > 0).map(row), MAX_ROWS);
        table.write_on(screen, &weight_title(self.view, self.exact), out)?;

        let mut table = Table::new(&[">SELF", ">", "FUNCTION"]);
        let rows = self
            .without_lines
            .iter()
            .map(|it| vec![unit.show(it.ns), percent(it.ns, total_ns), it.function.clone()]);
        table.add_some(rows, MAX_WITHOUT_LINES);
        let share = percent(sum(self.without_lines.iter().map(|it| it.ns)), total_ns);
        table.write_on(screen, &format!("Without line information: {share}"), out)?;
        if self.lines.is_empty() && total_ns > 0 {
            writeln!(out)?;
            let cure = if self.has_only_functions {
                "An older agent wrote this history, and kept only functions"
            } else {
                "Build with -g, or give debug files with --symbol-dir; --view modules shows what was found"
            };
            screen.write_wrapped(&format!("No frame has a line. {cure}."), out)?;
        }

        let Some(sources) = &self.sources else { return Ok(()) };
        let (mut seen, mut shown) = (BTreeSet::new(), 0);
        for path in self.lines.iter().map(|it| &it.path).filter(|path| seen.insert(*path)) {
            let lines = || self.lines.iter().filter(|it| it.path == *path);
            match sources.get(path) {
                _ if shown == MAX_FILES => break,
                Some(Ok(source)) => annotated(source, lines(), self.exact, screen, out)?,
                Some(Err(why)) if lines().any(|it| it.exact_ns[0] >= total_ns.div_ceil(100)) => {
                    writeln!(out, "\nNo source: {}.", printable(why))?
                }
                _ => continue,
            }
            shown += 1;
        }
        Ok(())
    }

    fn partial(&self) -> Option<&Partial> {
        self.partial.as_ref()
    }
}

/// `lines` are the file's, heaviest first.
fn annotated<'a>(
    source: &SourceText,
    lines: impl Iterator<Item = &'a Line>,
    (_, total_ns): (Unit, u64),
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut weights, mut shown) = (BTreeMap::<usize, [u64; 2]>::new(), BTreeSet::new());
    for (nth, line) in lines.enumerate() {
        let number = line.line as usize;
        let sums = weights.entry(number).or_default();
        *sums = [0, 1].map(|side| sums[side].saturating_add(line.exact_ns[side]).min(total_ns));
        if nth < MAX_LINES_IN_FILE {
            shown.extend(number.saturating_sub(CONTEXT_LINES).max(1)..=number + CONTEXT_LINES);
        }
    }
    writeln!(out, "\n{}", screen.paint(BOLD, &quoted(&source.path)))?;
    if source.is_newer_than_program || weights.keys().any(|number| *number > source.lines.len()) {
        screen.write_wrapped(
            "This file has changed since the program was built, so its lines may have moved.",
            out,
        )?;
    }
    writeln!(out, "{:>8}{:>8}{:>7}", "SELF", "TOTAL", "LINE")?;
    let mut next = None;
    for (number, text) in
        shown.into_iter().filter_map(|number| Some((number, source.lines.get(number - 1)?)))
    {
        if next.replace(number + 1).is_some_and(|next| next != number) {
            writeln!(out, "{:>23}", "⋮")?;
        }
        let share = |ns| if ns == 0 { String::new() } else { percent(ns, total_ns) };
        let [own, total] = weights.get(&number).copied().unwrap_or_default().map(share);
        let line =
            format!("{own:>8}{total:>8}{number:>7}  {}", printable(&text.replace('\t', "    ")));
        let line = cut(line.trim_end(), screen.width.min(MAX_SOURCE_WIDTH));
        writeln!(out, "{}", if own.is_empty() { line } else { screen.paint(BOLD, &line) })?;
    }
    Ok(())
}
