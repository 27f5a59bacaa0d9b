//! A flame graph in the terminal, with its root at the top.

use hotwait_capture::{scaled, sum};
use hotwait_report::model::{Name, NameId, NameKind, Stacks};
use hotwait_text::{percent, printable};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

type Row<'a> = (&'a [NameId], u64);

#[derive(Default)]
pub struct Flame {
    /// Sorted.
    stacks: Option<Stacks>,
    /// By names, which outlast the stacks. Empty for the whole.
    selected: Vec<Name>,
    /// The frame that fills the width.
    zoomed: Vec<Name>,
}

/// The frames called at this depth, each with its stacks.
fn callees<'a>(rows: &'a [Row<'a>], depth: usize) -> impl Iterator<Item = (NameId, &'a [Row<'a>])> {
    let groups = rows.chunk_by(move |first, second| first.0.get(depth) == second.0.get(depth));
    groups.filter_map(move |rows| Some((*rows[0].0.get(depth)?, rows)))
}

/// The stacks that start with a path.
fn beneath<'a>(stacks: &Stacks, rows: &'a [Row<'a>], path: &[Name]) -> &'a [Row<'a>] {
    path.iter().enumerate().fold(rows, |rows, (depth, name)| {
        callees(rows, depth)
            .find(|(id, _)| stacks.names()[id.index()] == *name)
            .map_or(&[], |(_, rows)| rows)
    })
}

fn weight(rows: &[Row]) -> u64 {
    sum(rows.iter().map(|(_, ns)| *ns))
}

impl Flame {
    pub fn show(&mut self, stacks: Stacks) {
        let rows: Vec<Row> = stacks.rows().collect();
        for path in [&mut self.selected, &mut self.zoomed] {
            while beneath(&stacks, &rows, path).is_empty() && path.pop().is_some() {}
        }
        self.stacks = Some(stacks);
    }

    pub fn press(&mut self, key: KeyCode) {
        let Some(stacks) = &self.stacks else { return };
        let rows: Vec<Row> = stacks.rows().collect();
        let under = |path: &[Name]| -> Vec<(&Name, u64)> {
            let found = callees(beneath(stacks, &rows, path), path.len());
            found.map(|(id, rows)| (&stacks.names()[id.index()], weight(rows))).collect()
        };
        match key {
            KeyCode::Up => drop(self.selected.pop()),
            KeyCode::Down => self.selected.extend(
                under(&self.selected).into_iter().max_by_key(|it| it.1).map(|it| it.0.clone()),
            ),
            KeyCode::Left | KeyCode::Right => {
                let Some(own) = self.selected.pop() else { return };
                let siblings = under(&self.selected);
                let index = siblings.iter().position(|(name, _)| **name == own);
                let next = index.and_then(|it| {
                    siblings.get(it.checked_add_signed(if key == KeyCode::Left {
                        -1
                    } else {
                        1
                    })?)
                });
                self.selected.push(next.map_or(own, |(name, _)| (*name).clone()));
            }
            KeyCode::Enter => self.zoomed = self.selected.clone(),
            KeyCode::Esc => self.zoomed.clear(),
            _ => {}
        }
        if !self.selected.starts_with(&self.zoomed) {
            self.zoomed = self.selected.clone();
        }
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer, is_active: bool) {
        let (Some(stacks), 2..) = (&self.stacks, area.height) else { return };
        let all: Vec<Row> = stacks.rows().collect();
        let ns = weight(beneath(stacks, &all, &self.selected));
        let name =
            self.selected.last().map_or("all".to_owned(), |name| printable(&name.to_string()));
        let details =
            format!("{}, {}: {name}", stacks.unit.show_in_full(ns), percent(ns, weight(&all)));
        buffer.set_stringn(area.x, area.y, details, area.width.into(), Style::new().bold());

        let (height, shown) = (usize::from(area.height - 1), beneath(stacks, &all, &self.zoomed));
        let first_depth = self
            .zoomed
            .len()
            .saturating_sub(1)
            .max(self.selected.len().saturating_sub(height.div_ceil(2)));
        let whole_ns = weight(shown);
        let column = |ns| area.x + scaled(area.width.into(), ns, whole_ns) as u16;
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        let mut next = vec![(shown, 0, 0, true)];
        while let Some((rows, depth, mut start_ns, is_on_path)) = next.pop() {
            for (id, rows) in callees(rows, depth) {
                let (name, left_ns) = (&stacks.names()[id.index()], start_ns);
                start_ns += weight(rows);
                let (left, right) = (column(left_ns), column(start_ns));
                let is_on_path = is_on_path && self.selected.get(depth) == Some(name);
                if left == right || depth >= first_depth + height {
                    continue;
                }
                if let Some(row) = depth.checked_sub(first_depth) {
                    let style = match (
                        is_active && is_on_path && depth + 1 == self.selected.len(),
                        has_colour,
                    ) {
                        (true, _) => Style::new().reversed().bold(),
                        (false, true) => Style::new().fg(Color::Indexed(16)).bg(colour(name)),
                        (false, false) => Style::new().underlined(),
                    };
                    let width = usize::from(right - left);
                    let label = format!("▏{}{:width$}", printable(&name.text), "");
                    buffer.set_stringn(left, area.y + 1 + row as u16, label, width, style);
                }
                next.push((rows, depth + 1, left_ns, is_on_path));
            }
        }
    }
}

/// Of xterm's 256, light enough for black text.
fn colour(name: &Name) -> Color {
    let shades = match name.kind {
        NameKind::Kernel => [214, 215, 208],
        NameKind::Jit => [114, 120, 150],
        NameKind::Inlined => [123, 116, 159],
        NameKind::Label => [153, 147, 111],
        NameKind::Address => [250, 252, 248],
        NameKind::Interpreted => [150, 151, 187],
        NameKind::Function => [222, 228, 217],
    };
    Color::Indexed(shades[name.text.bytes().map(usize::from).sum::<usize>() % shades.len()])
}
