//! A report's data, as `web/data.d.ts` describes it. It is no public interface.

use super::events::{Builder, Source};
use super::header::{Header, filters};
use super::measured::MeasuredTables;
use super::symbols::{SymbolTables, Symbols};
use super::table::Id;
use super::thinning::Thinning;
use super::threads::{ThreadTables, Threads};
use super::waits::WaitTables;
use crate::model::{Profile, Quantity, StackView, WOKEN_BY, WaitKind};
use crate::views::Request;
use crate::views::cause::{awaited, awaited_by_task, doing};
use crate::views::locks::NOT_SHOWN;
use crate::views::overview::Findings;
use crate::views::wait_stats::{NOTE_ON_TASKS, falls_anywhere};
use clap::ValueEnum;
use hotwait_capture::RecordingSpan;
use serde::Serialize;

const MAX_MEASURED: usize = 64;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    header: Header,
    flags: Vec<String>,
    findings: Vec<String>,
    note_on_locks: &'static str,
    note_on_tasks: &'static str,
    views: Vec<ViewInfo>,
    first_view: Option<StackView>,
    first_table: Option<&'static str>,
    /// `--idle`
    shows_idle: Option<bool>,
    is_folded: bool,
    has_waits: bool,
    picks_waits: bool,
    has_patterns: bool,
    splits_sites: bool,
    period: u64,
    range: [u64; 2],
    /// In a history: the whole microsecond of the local clock in which each recording began, as a time
    /// since the start and as that clock has it.
    clock: Vec<(i128, u64)>,
    kinds: Vec<KindInfo>,
    /// The frame between a wait and what it leads to.
    separator: Id,
    sources: Vec<Source>,
    #[serde(flatten)]
    symbols: SymbolTables,
    #[serde(flatten)]
    threads: ThreadTables,
    #[serde(flatten)]
    waits: WaitTables,
    #[serde(flatten)]
    measured: MeasuredTables,
}

#[derive(Serialize)]
struct ViewInfo {
    name: StackView,
    title: String,
    quantity: Quantity,
    /// The weight of one sample, event, byte or microsecond.
    unit: u64,
    /// Why its figures may be too low.
    partial: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KindInfo {
    name: String,
    wants_cpu: bool,
    is_lock: bool,
    falls_anywhere: bool,
    awaited: &'static str,
    awaited_by_task: &'static str,
    doing: &'static str,
}

impl Report {
    pub fn of(
        request: &Request,
        first_view: Option<StackView>,
        first_table: Option<&'static str>,
    ) -> Self {
        let (profile, views) = (request.profile, views(request.profile, first_view));
        let mut symbols = Symbols::new(request);
        let (separator, threads) = (symbols.label(WOKEN_BY), Threads::of(&mut symbols));
        let mut builder =
            Builder { symbols, threads, thinning: Thinning::default(), sources: Vec::new() };
        let is_of_cpu = |view: Option<StackView>| view.is_none_or(|it| it == StackView::Cpu);
        let like_first = views.iter().filter(|it| is_of_cpu(Some(**it)) == is_of_cpu(first_view));
        builder.add_time(&Vec::from_iter(like_first.copied()));
        let (waits, measured) =
            (WaitTables::of(&mut builder), MeasuredTables::of(&mut builder, &views));
        let mut header = Header::of(request);
        header
            .warnings
            .extend(builder.thinning.warning().into_iter().chain(builder.threads.warning()));
        let spans = profile.capture.spans.iter().filter(|_| profile.capture.recording.is_summed);
        let clock = |span: &RecordingSpan| {
            let local_ns = span.recording.start_local_ns();
            (i128::from(span.times.start) - i128::from(local_ns % 1000), local_ns / 1000)
        };
        Self {
            header,
            flags: filters(&request.next_command.all_words()),
            findings: Findings::of(profile).sentences().cloned().collect(),
            note_on_locks: NOT_SHOWN,
            note_on_tasks: NOTE_ON_TASKS,
            first_view: first_view.filter(|it| views.contains(it)),
            views: views.into_iter().map(|it| ViewInfo::of(profile, it)).collect(),
            first_table,
            shows_idle: profile.filter.shows_idle,
            is_folded: profile.is_folded_only(),
            has_waits: profile.capture.recording.has_waits,
            picks_waits: profile.picks_waits(),
            has_patterns: profile.focus.has_patterns(),
            splits_sites: profile.splits_sites(),
            period: profile.period_ns(),
            range: [profile.range.start, profile.range.end],
            clock: spans.map(clock).collect(),
            kinds: WaitKind::value_variants().iter().copied().map(KindInfo::of).collect(),
            separator,
            sources: builder.sources,
            symbols: builder.symbols.tables,
            threads: builder.threads.tables,
            waits,
            measured,
        }
    }
}

/// Those that were recorded. Folded text is whichever is asked of it.
fn views(profile: &Profile, first: Option<StackView>) -> Vec<StackView> {
    use StackView::{Causes, Cpu, OffCpu, Tasks, Wakers, Wall};
    if profile.is_folded_only() {
        return vec![first.unwrap_or(Cpu)];
    }
    let (recording, measured) = (&profile.capture.recording, profile.measured_views());
    let has_waits = recording.has_waits;
    let of_time = [
        (Cpu, profile.period_ns() > 0 || !has_waits && measured.is_empty()),
        (OffCpu, has_waits),
        (Wall, has_waits),
        (Wakers, has_waits),
        (Causes, has_waits && recording.has_causes || first == Some(Causes)),
        (Tasks, profile.has_task_waits() || first == Some(Tasks)),
    ];
    let of_time = of_time.into_iter().filter_map(|(view, is_there)| is_there.then_some(view));
    let mut views = Vec::from_iter(of_time.chain(measured.into_iter().take(MAX_MEASURED)));
    views.dedup();
    views
}

impl ViewInfo {
    fn of(profile: &Profile, name: StackView) -> Self {
        let (unit, partial) = (profile.unit(name), profile.partial(name).map(|it| it.sentence()));
        Self { name, title: name.title(), quantity: unit.quantity, unit: unit.ns, partial }
    }
}

impl KindInfo {
    fn of(kind: WaitKind) -> Self {
        Self {
            name: kind.name(),
            wants_cpu: kind.wants_cpu(),
            is_lock: kind.is_lock(),
            falls_anywhere: falls_anywhere(kind),
            awaited: awaited(kind),
            awaited_by_task: awaited_by_task(kind),
            doing: doing(Some(kind)),
        }
    }
}
