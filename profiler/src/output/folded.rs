//! Folded stacks: frames joined by `;`, a space, and the weight.

use crate::profile::stacks::Stacks;
use crate::text::printable;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Each distinct line's frames and weight, sorted.
pub fn lines(stacks: &Stacks) -> BTreeMap<String, u64> {
    let mut lines = BTreeMap::<String, u64>::new();
    for (path, weight) in stacks.rows() {
        let frames: Vec<String> =
            path.iter().map(|name| name.to_string().replace(';', ",")).collect();
        let total = lines.entry(printable(&frames.join(";"))).or_default();
        *total = total.saturating_add(weight);
    }
    lines
}

pub fn write(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    lines(stacks).iter().try_for_each(|(frames, weight)| writeln!(out, "{frames} {weight}"))
}
