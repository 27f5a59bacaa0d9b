//! The report's counters, page faults, allocations and timed calls. The rows of `faults`, `allocations`
//! and `calls` go with the events of the source of that name.

use super::events::Builder;
use super::table::{Id, Interner, Table, row};
use crate::model::{ONE, StackView, WaitKind};
use crate::views::address_space::kind_and_name;
use crate::views::timers::{caller_name, untimed};
use hotwait_capture::schema::Allocation;
use hotwait_text::{decode, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

row!(
    /// Its bounds are in pages, as a number in JavaScript can't hold every address.
    SegmentRow { name: Id, first: u64, end: u64, page_bytes: u64, }
);
row!(FaultRow {
    segment: Id,
    /// From the segment's first.
    page: i64,
    is_major: bool,
    place: Id,
});
row!(AllocationRow { bytes: u64, is_followed: bool, place: Id });
row!(ReleaseRow {
    allocation: Id,
    /// From its allocation.
    time: i64,
    bytes: u64,
    is_unseen: bool,
});
row!(CollectionRow { thread: Id, time: u64, survived: u64 });
row!(TimerRow { name: Id, file: Id });
row!(CallRow {
    timer: Id,
    caller: Id,
    calls: u64,
    /// Less the timed calls inside them.
    own: u64,
    cpu: Option<u64>,
    longest: u64,
    cost: u64,
    is_unfinished: bool,
});

#[derive(Default, Serialize)]
pub struct MeasuredTables {
    segments: Interner<SegmentRow>,
    faults: Table<FaultRow>,
    allocations: Table<AllocationRow>,
    releases: Table<ReleaseRow>,
    collections: Table<CollectionRow>,
    timers: Interner<TimerRow>,
    calls: Table<CallRow>,
    /// Why each function that was asked for is not timed.
    untimed: Vec<String>,
}

impl MeasuredTables {
    pub fn of(builder: &mut Builder, views: &[StackView]) -> Self {
        let profile = builder.symbols.profile;
        for view in
            views.iter().filter(|it| matches!(it, StackView::Counter(_) | StackView::Faults))
        {
            builder.add_source("counter", &[*view], profile.overflows(*view).map(|it| (it, ())));
        }
        let mut tables = Self::default();
        tables.add_faults(builder);
        tables.add_allocations(builder);
        tables.add_calls(builder);
        tables
    }

    fn add_faults(&mut self, builder: &mut Builder) {
        let (profile, mut places) = (builder.symbols.profile, FxHashMap::default());
        let measured = &profile.capture.measured;
        let events = measured.faults.iter().filter_map(|it| {
            let at = (it.thread_id(), it.stack_id(), it.time_ns);
            Some((profile.point(at, it.pages * ONE, 0)?, it))
        });
        for fault in builder.add_source("faults", &[StackView::Faults], events) {
            let (segment, symbols) =
                (&measured.segments[fault.segment as usize], &mut builder.symbols);
            let page_bytes = profile.capture.span_of(fault.thread_id()).recording.fault_page_bytes;
            let page_bytes = u64::from(page_bytes).max(1);
            let [first, end, page] =
                [segment.start, segment.end, fault.address].map(|it| it / page_bytes);
            let name = symbols.text(kind_and_name(segment).1);
            self.faults.push(FaultRow {
                segment: self.segments.id(SegmentRow { name, first, end, page_bytes }),
                page: page.wrapping_sub(first) as i64,
                is_major: fault.is_major,
                place: *places.entry(fault.stack).or_insert_with(|| {
                    symbols.text(profile.call_site(fault.stack_id(), WaitKind::Other))
                }),
            });
        }
    }

    fn add_allocations(&mut self, builder: &mut Builder) {
        let (profile, mut places) = (builder.symbols.profile, FxHashMap::default());
        let measured = &profile.capture.measured;
        let events = measured.allocations.iter().enumerate().filter_map(|(nth, it)| {
            let (at, weight) =
                ((it.thread_id(), it.stack_id(), it.time_ns), it.weight.saturating_mul(ONE));
            Some((profile.point(at, weight, if it.is_sampled { weight } else { 0 })?, nth))
        });
        let mut ids = vec![None; measured.allocations.len()];
        for nth in builder.add_source("allocations", &[StackView::Alloc], events) {
            let block = &measured.allocations[nth];
            let place = places
                .entry(block.stack)
                .or_insert_with(|| builder.symbols.text(profile.allocation_site(block.stack_id())));
            let row = AllocationRow {
                bytes: block.bytes,
                is_followed: !block.is_unfollowed,
                place: *place,
            };
            ids[nth] = Some(self.allocations.push(row));
        }
        for it in measured.releases.iter().filter(|it| profile.is_in_range(it.time_ns)) {
            let Some(allocation) = ids[it.allocation as usize] else { continue };
            let made_ns =
                measured.allocations[it.allocation as usize].time_ns.min(profile.range.end);
            let time = it.time_ns.wrapping_sub(made_ns) as i64;
            self.releases.push(ReleaseRow {
                allocation,
                time,
                bytes: it.weight,
                is_unseen: it.is_unseen,
            });
        }
        // A collection is booked to any one thread of its process.
        let is_shown = |it: &&Allocation| it.bytes == 0 && profile.is_selected(it.thread_id());
        let objects = measured.allocations.iter().filter(is_shown);
        let pids = FxHashSet::from_iter(objects.map(|it| profile.thread(it.thread_id()).pid));
        for it in measured.collections.iter().filter(|it| {
            profile.is_in_range(it.time_ns) && pids.contains(&profile.thread(it.thread_id()).pid)
        }) {
            let thread = builder.threads.id(&mut builder.symbols, it.thread_id());
            self.collections.push(CollectionRow {
                thread,
                time: it.time_ns,
                survived: it.young_survived_bytes,
            });
        }
    }

    fn add_calls(&mut self, builder: &mut Builder) {
        let (profile, mut callers) = (builder.symbols.profile, FxHashMap::default());
        let measured = &profile.capture.measured;
        let timers = Vec::from_iter(measured.timers.iter().map(|it| {
            let (name, file) =
                (builder.symbols.text(&it.name), builder.symbols.text(decode(&it.file)));
            self.timers.id(TimerRow { name, file })
        }));
        let events = measured.calls.iter().filter_map(|it| {
            Some((profile.point((it.thread_id(), it.stack_id(), it.time_ns), it.total_ns, 0)?, it))
        });
        for it in builder.add_source("calls", &[StackView::Timers], events) {
            let caller = || builder.symbols.text(caller_name(profile, it.stack_id()));
            self.calls.push(CallRow {
                timer: timers[it.timer as usize],
                caller: *callers.entry(it.stack).or_insert_with(caller),
                calls: it.calls,
                own: it.own_ns,
                cpu: it.cpu_ns,
                longest: it.longest_ns,
                cost: it.cost_ns,
                is_unfinished: it.is_unfinished,
            });
        }
        let reasons = untimed(profile).into_iter();
        self.untimed =
            reasons.map(|it| printable(&format!("{}: {}.", it.name, it.explanation))).collect();
    }
}
