//! Folded stacks: frames joined by `;`, a space, and the weight.

use super::format::{DiffRequest, Format};
use super::stacks::sorted_stacks;
use crate::model::{Name, NameId, StackView, Stacks};
use crate::views::Request;
use hotwait_capture::sum;
use hotwait_text::printable;
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".folded"),
    follows_recording: true,
    diff: Some(write_diff),
    ..Format::new("folded", write_stacks)
};

type Row<'a> = (&'a [NameId], u64);

pub fn frame_text(name: &Name) -> String {
    printable(&name.to_string().replace(';', ","))
}

/// The frames and the nanoseconds of each line of some sorted stacks.
pub struct FoldedLines<'a> {
    texts: Vec<String>,
    rows: Vec<Row<'a>>,
}

impl<'a> FoldedLines<'a> {
    pub fn of(stacks: &'a Stacks) -> Self {
        Self {
            texts: stacks.names().iter().map(frame_text).collect(),
            rows: stacks.rows().collect(),
        }
    }

    /// Cuts off the callees of each frame that holds less than one part in `parts` of the whole.
    pub fn cut_frames_under(&mut self, parts: u64) {
        let least = sum(self.rows.iter().map(|row| row.1)) / parts;
        let mut next = vec![(&mut self.rows[..], 0)];
        while let Some((rows, depth)) = next.pop() {
            for siblings in
                rows.chunk_by_mut(|first, second| first.0.get(depth) == second.0.get(depth))
            {
                if sum(siblings.iter().map(|row| row.1)) < least {
                    siblings
                        .iter_mut()
                        .for_each(|row| row.0 = &row.0[..row.0.len().min(depth + 1)]);
                } else if siblings.len() > 1 && siblings[0].0.len() > depth {
                    next.push((siblings, depth + 1));
                }
            }
        }
        self.rows.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            kept.1 = kept.1.saturating_add(if is_same { next.1 } else { 0 });
            is_same
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, u64)> {
        self.rows.iter().map(|(path, weight)| {
            let frames: Vec<&str> = path.iter().map(|id| self.texts[id.index()].as_str()).collect();
            (frames.join(";"), *weight)
        })
    }
}

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    let stacks = &sorted_stacks(request, view);
    let mut lines = FoldedLines::of(stacks);
    lines.rows.drain(..).try_for_each(|(path, ns)| {
        let mut line = Vec::with_capacity(1024);
        for id in path {
            line.extend_from_slice(lines.texts[id.index()].as_bytes());
            line.push(b';');
        }
        line.pop();
        writeln!(line, " {}", stacks.unit.weight(ns))?;
        out.write_all(&line)
    })
}

/// With two weights on each line, as flame graph tools take a difference.
fn write_diff(request: &DiffRequest, out: &mut dyn Write) -> io::Result<()> {
    let comparison = request.comparison;
    comparison.stacks(frame_text).into_iter().try_for_each(|(frames, pair, _)| {
        let [before, after] = pair.ns.map(|ns| comparison.unit.weight(ns));
        writeln!(out, "{frames} {before} {after}")
    })
}
