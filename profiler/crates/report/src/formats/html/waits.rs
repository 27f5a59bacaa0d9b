//! The report's waits. What many have in common, apart from their threads and times, is their context.

use super::causes::CauseTables;
use super::events::{Builder, deltas};
use super::symbols::Symbols;
use super::table::{Id, Interner, Table, row};
use crate::model::{
    ClassifiedWait, Profile, SiteId, StackTail, WaitKind, has_known_times, overlap, process_name,
};
use crate::views::locks::{LockId, lock_id, own_name};
use crate::views::runqueue::holder_group;
use hotwait_capture::schema::{Holder, Wait, WakerKind};
use hotwait_capture::{StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::ops::Range;

const MAX_WAITS: usize = 400_000;
/// Among more, the errors of rounding cancel out, and the digits would be much of the file.
const MANY_WAITS: usize = 100_000;
/// Idle waits may be most of the time, and are not to crowd out the stalls.
const LEAST_IDLE: usize = MAX_WAITS / 5;

row!(WaitRow {
    thread: Id,
    context: Id,
    /// From the start of the row before.
    start: i64,
    length: u64,
    /// These three are absent for 0, and are otherwise less `length`, which they often equal.
    span: Option<i64>,
    sampled_weight: Option<i64>,
    longest: Option<i64>,
    /// Only of a sum.
    sample_weight: u64,
    borrowed: u64,
    /// Only of tasks' waits: those that were seen.
    count: u32,
    source: i32,
    /// How many such waits it stands for.
    scale: u64,
});
row!(
    /// One that is in no view has only its `site`: its waits are there to weigh others by.
    Context {
        is_shown: bool,
        /// In `wakers`, where `--focus` and `--exclude` see the waker's stack too.
        is_woken: bool,
        path: Id,
        kind: u8,
        is_idle: bool,
        is_in_pause: bool,
        is_of_tasks: bool,
        /// Of tasks, and in `causes`.
        is_request: bool,
        comm: Id,
        place: Id,
        peer: Option<Id>,
        reason: Id,
        waker: Id,
        lock: Option<Id>,
        lock_name: Option<Id>,
        variable: Option<Id>,
        /// Who had the CPU, and in which container.
        holder: Option<(Id, Option<Id>)>,
        /// The one that it has borrowed its stack from.
        site: Option<Id>,
    }
);
row!(WakerRow { stack: Id, name: Id, place: Id, ended_by: Id });

#[derive(Default, Serialize)]
pub struct WaitTables {
    waits: Table<WaitRow>,
    contexts: Interner<Context>,
    wakers: Interner<WakerRow>,
    #[serde(flatten)]
    causes: CauseTables,
}

/// A waker's stack, kind and process; whether the wait is open; the waiter's process; and a task's kind of wait.
type WakerKey<'a> = (Option<(StackId, WakerKind, Option<&'a [u8]>)>, bool, &'a [u8], Option<i32>);

#[derive(Default)]
struct Contexts<'a> {
    tables: WaitTables,
    sites: Interner<SiteId>,
    locks: Interner<(LockId, WaitKind)>,
    wakers: FxHashMap<WakerKey<'a>, Id>,
    holders: FxHashMap<Option<Holder>, (Id, Option<Id>)>,
}

impl WaitTables {
    pub fn of(builder: &mut Builder) -> Self {
        let profile = builder.symbols.profile;
        let selected =
            profile.waits_in_range(|_| true).filter(|it| profile.is_selected(it.wait.thread_id()));
        let (shown, hidden): (Vec<_>, Vec<_>) =
            selected.partition(|it| views_of(profile, it) != [false; 2]);
        let (idle, stalled): (Vec<_>, Vec<_>) = shown.into_iter().partition(|it| it.site.is_idle);
        let most_stalled = MAX_WAITS - idle.len().min(LEAST_IDLE);
        let mut kept = builder.thinning.thin(stalled, most_stalled, |it| it.weight_ns);
        let most_idle = MAX_WAITS.saturating_sub(kept.len()).max(LEAST_IDLE);
        kept.extend(builder.thinning.thin(idle, most_idle, |it| it.weight_ns));
        // Chains are dealt out to waits in the capture's order.
        kept.sort_unstable_by_key(|(it, _)| it.index);

        let (mut contexts, mut delta) = (Contexts::default(), deltas());
        let are_many = kept.len() > MANY_WAITS;
        let mut add = |contexts: &mut Contexts, wait: &Wait, (thread, context, source, scale)| {
            let sampling = profile.sampling_of(wait);
            let beyond_length = |ns: u64| (ns != 0).then(|| ns.wrapping_sub(wait.length_ns) as i64);
            contexts.tables.waits.push(WaitRow {
                thread,
                context,
                start: delta(wait.start_ns),
                length: wait.length_ns,
                span: beyond_length(wait.span_ns),
                sampled_weight: beyond_length(wait.sampled_weight_ns),
                sample_weight: sampling.sum.map_or(0, |_| sampling.sample_weight_ns),
                borrowed: sampling
                    .borrowed
                    .map_or(0, |it| if are_many { roughly(it.1) } else { it.1 }),
                count: wait.task.map_or(0, |it| it.count),
                longest: beyond_length(wait.longest_ns),
                source,
                scale,
            });
        };
        for (classified, scale) in &kept {
            let thread = builder.threads.id(&mut builder.symbols, classified.wait.thread_id());
            let context = contexts.id(&mut builder.symbols, classified);
            let source = contexts.tables.causes.source(builder, profile.cause_source(classified));
            add(&mut contexts, classified.wait, (thread, context, source, *scale));
        }
        let needed = bystanders(profile, &kept, &hidden);
        for (wait, scale) in builder.thinning.thin(needed, LEAST_IDLE, |it| it.weight_ns()) {
            let thread = builder.threads.id(&mut builder.symbols, wait.thread_id());
            let site = contexts.site(profile, wait);
            let context = contexts.tables.contexts.id(Context { site, ..Context::default() });
            add(&mut contexts, wait, (thread, context, 0, scale));
        }
        contexts.tables
    }
}

/// To four digits, which is enough for what only goes into margins.
fn roughly(ns: u64) -> u64 {
    let step = 10u64.pow(ns.checked_ilog10().unwrap_or(0).saturating_sub(3));
    ns.saturating_add(step / 2) / step * step
}

/// Whether it is in the views of its own stack, and in `wakers`.
fn views_of(profile: &Profile, classified: &ClassifiedWait) -> [bool; 2] {
    let (wait, passes) = (classified.wait, profile.passes_idle_or_not(classified));
    [
        passes && profile.focus.keeps([wait.stack_id()]),
        passes
            && !wait.is_runnable
            && !wait.is_of_tasks()
            && profile.focus.keeps([wait.stack_id(), wait.waker_stack()]),
    ]
}

/// The waits that the filters leave out, but which are part of a site's total or which a sum keeps out of.
fn bystanders<'a>(
    profile: &'a Profile,
    kept: &[(ClassifiedWait, u64)],
    hidden: &[ClassifiedWait<'a>],
) -> Vec<&'a Wait> {
    let mut sums = FxHashMap::<_, Range<u64>>::default();
    for wait in
        kept.iter().map(|it| it.0.wait).filter(|it| !has_known_times(it) && !it.is_of_tasks())
    {
        if !profile.capture.span_of(wait.thread_id()).recording.is_summed {
            let all = sums.entry(profile.identity_of(wait.thread_id())).or_insert(wait.times());
            *all = all.start.min(wait.start_ns)..all.end.max(wait.times().end);
        }
    }
    let hidden = FxHashSet::from_iter(hidden.iter().map(|it| it.index));
    let is_needed = |(index, wait): &(usize, &Wait)| {
        let is_outside = overlap(wait.times(), &profile.range).is_empty();
        let is_among_sums = || {
            let times = sums.get(&profile.identity_of(wait.thread_id()));
            has_known_times(wait) && times.is_some_and(|it| !overlap(wait.times(), it).is_empty())
        };
        let is_hidden = hidden.contains(index);
        is_hidden && wait.borrowed_ns > 0 || (is_hidden || is_outside) && is_among_sums()
    };
    profile.capture.waits.iter().enumerate().filter(is_needed).map(|it| it.1).collect()
}

impl<'a> Contexts<'a> {
    fn id(&mut self, symbols: &mut Symbols<'a>, classified: &ClassifiedWait) -> Id {
        let (profile, ClassifiedWait { wait, site, .. }) = (symbols.profile, classified);
        let (thread, stack, is_lock) = (wait.thread_id(), wait.stack_id(), site.kind.is_lock());
        let [is_shown, is_woken] = views_of(profile, classified);
        let context = Context {
            is_shown,
            is_woken,
            path: symbols.path(thread, stack, StackTail::Wait(site.kind), site.is_idle),
            kind: site.kind as u8,
            is_idle: site.is_idle,
            is_in_pause: profile.is_in_pause(stack),
            is_of_tasks: wait.is_of_tasks(),
            is_request: classified.is_tasks_request(),
            comm: symbols.text(process_name(profile.thread(thread))),
            place: symbols.text(&site.call_site),
            peer: site.peer.as_ref().map(|it| symbols.text(it)),
            reason: symbols.text(&site.reason),
            waker: self.waker(symbols, wait),
            lock: is_lock.then(|| self.locks.id((lock_id(profile, classified), site.kind))),
            lock_name: own_name(profile, classified).filter(|_| is_lock).map(|it| symbols.text(it)),
            variable: profile.lock_variable(wait).filter(|_| is_lock).map(|it| symbols.text(it)),
            holder: (site.kind == WaitKind::Runnable && !wait.is_of_tasks()).then(|| {
                *self.holders.entry(wait.holder).or_insert_with(|| {
                    let (group, _) = holder_group(profile, wait.holder);
                    (symbols.text(group.comm), group.container.map(|it| symbols.text(it)))
                })
            }),
            site: self.site(profile, wait),
        };
        self.tables.contexts.id(context)
    }

    fn site(&mut self, profile: &Profile, wait: &Wait) -> Option<Id> {
        Some(self.sites.id(profile.sampling_of(wait).borrowed?.0))
    }

    fn waker(&mut self, symbols: &mut Symbols<'a>, wait: &Wait) -> Id {
        let profile = symbols.profile;
        let comm = |thread: ThreadId| &profile.thread(thread).process_name[..];
        let waker = wait.waker.map(|it| (it.stack_id(), it.kind(), it.thread_id().map(comm)));
        *self
            .wakers
            .entry((waker, wait.is_open, comm(wait.thread_id()), wait.task.map(|it| it.kind)))
            .or_insert_with(|| {
                self.tables.wakers.id(WakerRow {
                    stack: symbols.stack(wait.waker_stack()),
                    name: symbols.label(profile.waker_name(wait)),
                    place: symbols.text(profile.waker_call_site(wait)),
                    ended_by: symbols.text(profile.ended_by(wait)),
                })
            })
    }
}
