//! Folded stacks: frames joined by `;`, a space, and the weight.

use crate::model::diff::Comparison;
use crate::model::stacks::Stacks;
use crate::model::{Name, NameId};
use hotwait_capture::sum;
use hotwait_text::printable;
use std::io::{self, Write};

type Row<'a> = (&'a [NameId], u64);

pub fn spell(name: &Name) -> String {
    printable(&name.to_string().replace(';', ","))
}

/// The frames and the nanoseconds of each line of some sorted stacks.
pub struct Lines<'a> {
    texts: Vec<String>,
    rows: Vec<Row<'a>>,
}

impl<'a> Lines<'a> {
    pub fn of(stacks: &'a Stacks) -> Self {
        Self { texts: stacks.names().iter().map(spell).collect(), rows: stacks.rows().collect() }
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

pub fn write(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Lines::of(stacks);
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
pub fn write_diff(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    comparison.stacks(spell).into_iter().try_for_each(|(frames, pair, _)| {
        let [before, after] = pair.ns.map(|ns| comparison.unit.weight(ns));
        writeln!(out, "{frames} {before} {after}")
    })
}
