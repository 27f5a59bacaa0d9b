//! The `lifetimes` view: how long each site's blocks lived, and what survived a collected heap's collections.

use super::request::Request;
use super::view::{TableData, TableView};
use crate::model::{Partial, Profile, StackView, add_to, percentiles, process_name};
use crate::render::{Screen, Table, or_dash};
use hotwait_capture::sum;
use hotwait_text::{duration, percent, size, thousands};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_ROWS: usize = 30;

pub const VIEW: TableView = TableView {
    html_table: Some("lifetimes"),
    ..TableView::new("lifetimes", "How long the blocks of each allocation site lived", build)
};

fn build(request: &Request) -> Box<dyn TableData> {
    let table = Lifetimes::of(request.profile);
    request.explain_if_empty(
        table.sites.is_empty() && table.collected_heaps.is_empty(),
        StackView::Alloc,
    );
    Box::new(table)
}

#[derive(Serialize)]
pub struct Lifetimes {
    pub sites: Vec<AllocationSite>,
    pub collected_heaps: Vec<CollectedHeap>,
    pub partial: Option<Partial>,
}

#[derive(Default, Serialize)]
pub struct AllocationSite {
    pub place: String,
    pub comm: String,
    pub bytes: u64,
    pub blocks: u64,
    pub unfreed_bytes: u64,
    /// Known neither as freed nor as unfreed.
    pub unknown_bytes: u64,
    /// Of the blocks that were freed.
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub is_estimate: bool,
    #[serde(skip)]
    counted: f64,
    #[serde(skip)]
    lengths: Vec<(u64, f64)>,
}

#[derive(Default, Serialize)]
pub struct CollectedHeap {
    pub pid: u32,
    pub comm: String,
    pub allocated_bytes: u64,
    /// The youngest first.
    pub generations: [Generation; 3],
}

#[derive(Default, Serialize)]
pub struct Generation {
    /// Those that looked at no older one.
    pub collections: u64,
    /// Summed over those; for the youngest, over all collections.
    pub survived_bytes: u64,
}

impl Lifetimes {
    pub fn of(profile: &Profile) -> Self {
        let measured = &profile.capture.measured;
        // By allocation: when it was last released, and how much of it was lost sight of.
        let mut ends = vec![(0, 0); measured.allocations.len()];
        for release in measured.releases.iter().filter(|it| profile.is_in_range(it.time_ns)) {
            let (freed_ns, unknown) = &mut ends[release.allocation as usize];
            *freed_ns = release.time_ns;
            add_to(unknown, if release.is_unseen { release.weight } else { 0 });
        }
        let (mut call_sites, mut sites) =
            (FxHashMap::default(), FxHashMap::<_, AllocationSite>::default());
        let blocks = measured.allocations.iter().zip(profile.unfreed_bytes()).zip(ends);
        for ((block, left), (freed_ns, unknown)) in blocks.filter(|((it, _), _)| {
            !it.is_unfollowed && profile.is_shown(it.thread_id(), it.stack_id(), it.time_ns)
        }) {
            let place = call_sites
                .entry(block.stack_id())
                .or_insert_with(|| profile.allocation_site(block.stack_id()));
            let site = sites
                .entry((place.clone(), process_name(profile.thread(block.thread_id()))))
                .or_default();
            let stands_for = if block.is_sampled {
                block.weight as f64 / block.bytes.max(1) as f64
            } else {
                1.0
            };
            add_to(&mut site.bytes, block.weight);
            add_to(&mut site.unfreed_bytes, left);
            add_to(&mut site.unknown_bytes, unknown.min(block.weight));
            site.counted += stands_for;
            site.is_estimate |= block.is_sampled;
            let is_freed = left == 0 && unknown == 0;
            site.lengths
                .extend(is_freed.then(|| (freed_ns.saturating_sub(block.time_ns), stands_for)));
        }
        let site = |((place, comm), mut site): ((String, String), AllocationSite)| {
            let [p50_ns, p99_ns] = percentiles(&mut site.lengths);
            AllocationSite {
                place,
                comm,
                blocks: site.counted.round() as u64,
                p50_ns,
                p99_ns,
                max_ns: site.lengths.last().map(|it| it.0),
                ..site
            }
        };
        let mut sites: Vec<AllocationSite> = sites.into_iter().map(site).collect();
        sites.sort_by_cached_key(|it| (Reverse(it.bytes), it.place.clone(), it.comm.clone()));
        let partial = profile.partial(StackView::Unfreed);
        Lifetimes { sites, collected_heaps: collected_heaps(profile), partial }
    }
}

fn collected_heaps(profile: &Profile) -> Vec<CollectedHeap> {
    let (measured, mut heaps) =
        (&profile.capture.measured, BTreeMap::<(u32, String), CollectedHeap>::new());
    let key = |thread| (profile.thread(thread).pid, process_name(profile.thread(thread)));
    for it in measured
        .allocations
        .iter()
        .filter(|it| it.bytes == 0 && profile.is_shown(it.thread_id(), it.stack_id(), it.time_ns))
    {
        add_to(&mut heaps.entry(key(it.thread_id())).or_default().allocated_bytes, it.weight);
    }
    for it in measured.collections.iter().filter(|it| profile.is_in_range(it.time_ns)) {
        let Some(CollectedHeap { generations, .. }) = heaps.get_mut(&key(it.thread_id())) else {
            continue;
        };
        add_to(&mut generations[0].survived_bytes, it.young_survived_bytes);
        let oldest = &mut generations[it.generation.min(2) as usize];
        oldest.collections += 1;
        add_to(&mut oldest.survived_bytes, if it.generation == 0 { 0 } else { it.survived_bytes });
    }
    let mut heaps: Vec<_> =
        heaps.into_iter().map(|((pid, comm), heap)| CollectedHeap { pid, comm, ..heap }).collect();
    heaps.sort_by_key(|it| Reverse(it.allocated_bytes));
    heaps
}

impl TableData for Lifetimes {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let mark = Partial::mark(self.partial.as_ref());
        let row = |it: &AllocationSite| {
            let known = Some(it.bytes.saturating_sub(it.unknown_bytes)).filter(|known| *known > 0);
            let amounts = [
                format!("{mark}{}", size(it.bytes)),
                format!("{mark}{}{}", if it.is_estimate { "~" } else { "" }, thousands(it.blocks)),
                or_dash(known, |known| percent(it.unfreed_bytes, known)),
            ];
            let lengths = [it.p50_ns, it.p99_ns, it.max_ns].map(|ns| or_dash(ns, duration));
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
        table.add_some(self.sites.iter().map(row), MAX_ROWS);
        table.write_on(
            screen,
            "Allocation sites, with the lifetimes of their freed blocks",
            out,
        )?;
        let unknown = sum(self.sites.iter().map(|it| it.unknown_bytes));
        if unknown > 0 {
            let note = format!(
                "UNFREED leaves out {} whose release could not have been seen.",
                size(unknown)
            );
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
        table.add_some(self.collected_heaps.iter().map(row), MAX_ROWS);
        table.write_on(
            screen,
            "Garbage-collected heaps (GEN columns: bytes that survived, in how many collections)",
            out,
        )
    }

    fn partial(&self) -> Option<&Partial> {
        self.partial.as_ref()
    }
}
