//! The `address-space` view: page faults by segment and by page.

use super::request::Request;
use super::view::{TableData, TableView};
use crate::model::{Profile, StackView, WaitKind, add_to, process_name};
use crate::render::{Screen, Table, sparkline};
use hotwait_capture::schema::{Fault, Segment, SegmentKind};
use hotwait_capture::{StackId, scaled, sum};
use hotwait_text::{decode, size, thousands};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

const PARTS: usize = 128;
const MAX_ROWS: usize = 30;
const CELLS: usize = 16;

pub const VIEW: TableView = TableView {
    html_table: Some("address space"),
    ..TableView::new("address-space", "Page faults by segment and page", build)
};

fn build(request: &Request) -> Box<dyn TableData> {
    let table = AddressSpace::of(request.profile);
    request.explain_if_empty(table.segments.is_empty(), StackView::Faults);
    Box::new(table)
}

#[derive(Serialize)]
pub struct AddressSpace {
    pub page_bytes: u32,
    pub segments: Vec<SegmentRow>,
}

#[derive(Serialize)]
pub struct SegmentRow {
    pub kind: &'static str,
    pub name: String,
    pub pid: u32,
    pub comm: String,
    /// In hexadecimal, as JSON's numbers may not hold an address.
    pub start: String,
    pub bytes: u64,
    pub faults: u64,
    pub major_faults: u64,
    pub touched_pages: u64,
    /// The call site behind most of the faults.
    pub place: String,
    /// The faults in each of some equal parts of it: `PARTS`, or its pages if those are fewer.
    pub spread: Vec<u64>,
    pub pages: Vec<PageRun>,
}

/// Pages that follow one another, and have had as many faults each.
#[derive(Serialize)]
pub struct PageRun {
    /// From the segment's start.
    pub first: u64,
    pub count: u64,
    pub faults: u64,
}

impl AddressSpace {
    pub fn of(profile: &Profile) -> Self {
        let measured = &profile.capture.measured;
        let segment = |fault: &Fault| &measured.segments[fault.segment as usize];
        let mut groups = BTreeMap::<_, Vec<&Fault>>::new();
        for fault in measured
            .faults
            .iter()
            .filter(|it| profile.is_shown(it.thread_id(), it.stack_id(), it.time_ns))
        {
            let info = profile.thread(fault.thread_id());
            groups
                .entry((info.pid, &info.process_name, segment(fault).kind(), &segment(fault).name))
                .or_default()
                .push(fault);
        }
        let mut segments = Vec::new();
        for mut faults in groups.into_values() {
            // A mapping grows, shrinks and is split, so those that ever touched are one.
            faults.sort_by_key(|it| segment(it).start);
            let mut rest = &faults[..];
            while let Some(first) = rest.first().map(|it| segment(it)) {
                let mut end = first.end;
                let joins = |it: &&&Fault| {
                    (segment(it).start <= end).then(|| end = end.max(segment(it).end)).is_some()
                };
                let (own, later) = rest.split_at(rest.iter().take_while(joins).count().max(1));
                segments.push(segment_row(profile, first, first.start..end.max(first.start), own));
                rest = later;
            }
        }
        segments.sort_by_key(|it| Reverse(it.faults));
        AddressSpace { page_bytes: profile.capture.recording.fault_page_bytes, segments }
    }
}

pub fn kind_and_name(segment: &Segment) -> (&'static str, String) {
    match segment.kind() {
        SegmentKind::Unknown => ("unknown", "[mappings were changing]".to_owned()),
        SegmentKind::Anonymous => ("anonymous", "[anonymous]".to_owned()),
        SegmentKind::Heap => ("heap", "[heap]".to_owned()),
        SegmentKind::Stack => ("stack", "[stack]".to_owned()),
        SegmentKind::File => ("file", decode(&segment.name).into_owned()),
    }
}

fn segment_row(
    profile: &Profile,
    first: &Segment,
    addresses: Range<u64>,
    faults: &[&Fault],
) -> SegmentRow {
    let info = profile.thread(faults[0].thread_id());
    let page_bytes =
        u64::from(profile.capture.span_of(faults[0].thread_id()).recording.fault_page_bytes).max(1);
    let (kind, name) = kind_and_name(first);
    let mut by_stack = FxHashMap::<StackId, u64>::default();
    faults.iter().for_each(|it| add_to(by_stack.entry(it.stack_id()).or_default(), it.pages));
    let mut by_call_site = BTreeMap::<String, u64>::new();
    by_stack.into_iter().for_each(|(stack, count)| {
        add_to(by_call_site.entry(profile.call_site(stack, WaitKind::Other)).or_default(), count)
    });
    let bytes = addresses.end - addresses.start;
    let pages = page_runs(faults, addresses.start, page_bytes);
    SegmentRow {
        kind,
        name,
        pid: info.pid,
        comm: process_name(info),
        start: format!("{:#x}", addresses.start),
        bytes,
        faults: sum(faults.iter().map(|it| it.pages)),
        major_faults: sum(faults.iter().filter(|it| it.is_major).map(|it| it.pages)),
        touched_pages: sum(pages.iter().map(|it| it.count)),
        place: by_call_site.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default().0,
        spread: spread(&pages, bytes / page_bytes),
        pages,
    }
}

fn page_runs(faults: &[&Fault], start: u64, page_bytes: u64) -> Vec<PageRun> {
    let mut changes = BTreeMap::<u64, i64>::new();
    for fault in faults {
        let first = fault.address.saturating_sub(start) / page_bytes;
        *changes.entry(first).or_default() += 1;
        *changes.entry(first.saturating_add(fault.pages)).or_default() -= 1;
    }
    let (mut runs, mut first, mut depth) = (Vec::new(), 0, 0);
    for (page, change) in changes.into_iter().filter(|(_, change)| *change != 0) {
        runs.extend((depth > 0).then_some(PageRun {
            first,
            count: page - first,
            faults: depth as u64,
        }));
        (first, depth) = (page, depth + change);
    }
    runs
}

fn spread(runs: &[PageRun], pages: u64) -> Vec<u64> {
    let parts = pages.min(PARTS as u64);
    let part = |nth: u64| {
        let (from, to) = (scaled(pages, nth, parts), scaled(pages, nth + 1, parts));
        let reaching = &runs[runs.partition_point(|it| it.first + it.count <= from)..];
        sum(reaching
            .iter()
            .take_while(|it| it.first < to)
            .map(|it| (to.min(it.first + it.count) - from.max(it.first)).saturating_mul(it.faults)))
    };
    (0..parts).map(part).collect()
}

impl TableData for AddressSpace {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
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
        table.add_some(self.segments.iter().map(row), MAX_ROWS);
        table.write_on(
            screen,
            &format!(
                "Page faults by segment: {}",
                thousands(sum(self.segments.iter().map(|it| it.faults)))
            ),
            out,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_faults_again_counts_again() {
        let faults = [(0x1010, 3), (0x4000, 2), (0x2fff, 1)].map(|(address, pages)| Fault {
            address,
            pages,
            ..Fault::default()
        });
        let runs = page_runs(&faults.each_ref(), 0x1000, 0x1000);
        assert_eq!(
            runs.iter().map(|it| (it.first, it.count, it.faults)).collect::<Vec<_>>(),
            [(0, 1, 1), (1, 1, 2), (2, 3, 1)]
        );
        assert_eq!(spread(&runs, 6), [1, 2, 1, 1, 1, 0]);
        assert_eq!(spread(&runs, 4 * PARTS as u64)[..3], [5, 1, 0]);
    }
}
