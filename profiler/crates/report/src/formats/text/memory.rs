//! The `address-space` and `lifetimes` views.

use super::partial::mark;
use super::screen::Screen;
use super::table::{Table, maybe};
use super::timeline::sparkline;
use crate::model::address_space::{AddressSpace, PARTS, SegmentRow};
use crate::model::lifetimes::{CollectedHeap, Lifetimes, Site};
use hotwait_capture::sum;
use hotwait_text::{duration, percent, size, thousands};
use std::io::{self, Write};

const MAX_ROWS: usize = 30;
const CELLS: usize = 16;

pub fn address_space(view: &AddressSpace, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let row = |it: &SegmentRow| {
        let cells = it
            .spread
            .chunks(it.spread.len().div_ceil(CELLS).clamp(1, PARTS))
            .map(|parts| sum(parts.iter().copied()) as f64);
        let counts = [it.faults, it.major_faults, it.touched_pages].map(thousands);
        let rest = [
            size(it.bytes),
            it.start.clone(),
            format!("[{}]", sparkline(cells)),
            format!("{} ({})", it.comm, it.pid),
            it.name.clone(),
            it.place.clone(),
        ];
        counts.into_iter().chain(rest).collect()
    };
    let mut table = Table::new(&[
        ">FAULTS",
        ">MAJOR",
        ">PAGES?",
        ">SIZE",
        ">START??",
        "SPREAD?",
        "PROCESS?",
        "SEGMENT",
        "MOSTLY BY",
    ]);
    table.add_some(view.segments.iter().map(row), MAX_ROWS);
    table.write_on(
        screen,
        &format!(
            "Page faults by segment: {}",
            thousands(sum(view.segments.iter().map(|it| it.faults)))
        ),
        out,
    )
}

pub fn lifetimes(view: &Lifetimes, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let mark = mark(view.partial.as_ref());
    let row = |it: &Site| {
        let known = Some(it.bytes.saturating_sub(it.unknown_bytes)).filter(|known| *known > 0);
        let amounts = [
            format!("{mark}{}", size(it.bytes)),
            format!("{mark}{}{}", if it.is_estimate { "~" } else { "" }, thousands(it.blocks)),
            maybe(known, |known| percent(it.unfreed_bytes, known)),
        ];
        let lengths = [it.p50_ns, it.p99_ns, it.max_ns].map(|ns| maybe(ns, duration));
        amounts.into_iter().chain(lengths).chain([it.comm.clone(), it.place.clone()]).collect()
    };
    let mut table = Table::new(&[
        ">ALLOCATED",
        ">BLOCKS?",
        ">UNFREED",
        ">P50",
        ">P99?",
        ">MAX??",
        "PROCESS??",
        "SITE",
    ]);
    table.add_some(view.sites.iter().map(row), MAX_ROWS);
    table.write_on(screen, "Allocation sites, with the lifetimes of their freed blocks", out)?;
    let unknown = sum(view.sites.iter().map(|it| it.unknown_bytes));
    if unknown > 0 {
        let note =
            format!("UNFREED leaves out {} whose release could not have been seen.", size(unknown));
        writeln!(out)?;
        screen.write_wrapped(&note, out)?;
    }

    let row = |it: &CollectedHeap| {
        let generations = it
            .generations
            .iter()
            .map(|it| format!("{} in {}", size(it.survived_bytes), thousands(it.collections)));
        let young = percent(it.generations[0].survived_bytes, it.allocated_bytes);
        [size(it.allocated_bytes), young]
            .into_iter()
            .chain(generations)
            .chain([format!("{} ({})", it.comm, it.pid)])
            .collect()
    };
    let mut table =
        Table::new(&[">ALLOCATED", ">SURVIVED", ">GEN 0", ">GEN 1", ">GEN 2", "PROCESS"]);
    table.add_some(view.collected_heaps.iter().map(row), MAX_ROWS);
    table.write_on(
        screen,
        "Garbage-collected heaps (GEN columns: bytes that survived, in how many collections)",
        out,
    )
}
