//! The symbolized model, its filters and its views. It knows nothing of BPF.

pub mod address_space;
pub mod diff;
pub mod events;
mod filter;
mod focus;
pub mod functions;
mod kind;
mod level;
pub mod lifetimes;
pub mod lines;
pub mod locks;
mod measured;
pub mod modules;
mod names;
pub mod partial;
mod paths;
pub mod processes;
mod rules;
pub mod runqueue;
pub mod stacks;
pub mod stalls;
pub mod summary;
mod tally;
mod threads;
pub mod timeline;
pub mod timers;
mod unit;
mod waits;

pub use filter::Filter;
pub use hotwait_capture::Moment;
pub use kind::WaitKind;
pub use names::{Name, NameId, NameKind, NameTable};
pub use rules::Rules;
pub use tally::{Figures, Share};
pub use unit::{Quantity, Unit, Weight};

use events::{Ending, Event};
use focus::Focus;
use hotwait_capture::Capture;
use hotwait_capture::schema::Thread;
use hotwait_capture::{scaled, sum};
use hotwait_text::{date, duration, printable_bytes, seconds};
use names::Names;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const MAX_LISTED: usize = 8;

pub struct Profile {
    pub capture: Capture,
    /// The stretch of the recording that is shown.
    pub range: Range<u64>,
    filter: Filter,
    rules: Rules,
    names: Names,
    /// By the capture's threads: whether the filter lets each through.
    is_selected: Vec<bool>,
    focus: Focus,
}

impl Profile {
    pub fn new(capture: Capture, filter: Filter, rules: Rules) -> anyhow::Result<Self> {
        let range = filter.range(&capture)?;
        let is_selected = filter.selection(&capture)?;
        let names = Names::of(&capture);
        let focus = Focus::new(&filter, &capture, &names);
        let mut profile = Self { capture, range, filter, rules, names, is_selected, focus };
        profile.narrow_totals();
        Ok(profile)
    }

    pub fn thread(&self, thread: u32) -> &Thread {
        &self.capture.threads[thread as usize]
    }

    /// A time as `--from` takes it back. An agent's history has no start to count from.
    pub fn moment(&self, ns: u64) -> String {
        let parts = &self.capture.parts;
        let part = &parts[parts.partition_point(|it| it.times.start <= ns).saturating_sub(1)];
        if self.capture.recording.is_summed {
            date(
                part.recording.start_local_ns().saturating_add(ns.saturating_sub(part.times.start)),
            )
        } else {
            seconds(micros(ns))
        }
    }

    /// Those of the capture's locations.
    pub fn names(&self) -> &NameTable {
        &self.names.table
    }

    /// The function, then those inlined into it.
    pub fn names_at(&self, location: u32) -> &[NameId] {
        self.names.at(location)
    }

    /// The label of a thread's container or unit.
    pub fn container_of(&self, thread: &Thread) -> Option<String> {
        Some(self.capture.cgroup_of(thread)?.container.as_ref()?.label())
    }

    fn cgroup_of(&self, thread: &Thread) -> Option<String> {
        Some(String::from_utf8_lossy(&self.capture.cgroup_of(thread)?.path).into_owned())
    }

    /// A stack's frames, leaf first, with the inlined ones.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = NameId> {
        self.capture.stack(stack).flat_map(|location| self.names.at(location).iter().rev().copied())
    }

    /// The part of `amount`, which is spread evenly over `times`, that falls in the range.
    fn share_in_range(&self, amount: u64, times: Range<u64>) -> u64 {
        if self.range.start <= times.start && times.end <= self.range.end {
            return amount;
        }
        let overlap =
            times.end.min(self.range.end).saturating_sub(times.start.max(self.range.start));
        scaled(amount, overlap, times.end - times.start)
    }

    /// The selected threads' clock samples, and the lines of folded text.
    fn unfocused_samples(&self) -> impl Iterator<Item = Event<'_>> {
        self.capture.samples.iter().flat_map(move |batch| {
            let part = self.capture.part_of(batch.threads.first().copied().unwrap_or(0));
            let grain_ns = part.recording.period_ns.saturating_mul(batch.grain.max(1));
            let count_ns = if part.is_folded { 1 } else { part.recording.period_ns };
            let times = overlap(batch.start_ns..batch.end_ns, &self.range);
            let rows = batch.threads.iter().zip(&batch.stacks).zip(&batch.counts);
            rows.filter_map(move |((&thread, &stack), count)| {
                let ns = self.share_in_range(count * count_ns, batch.start_ns..batch.end_ns);
                let (ending, times) = (Ending::Nothing, times.clone());
                (self.is_selected[thread as usize] && ns > 0).then_some(Event {
                    thread,
                    stack,
                    ending,
                    times,
                    ns,
                    grain_ns,
                    waited: None,
                })
            })
        })
    }

    /// Those that pass the filters.
    fn samples(&self) -> impl Iterator<Item = Event<'_>> {
        self.unfocused_samples().filter(|sample| self.focus.keeps([sample.stack]))
    }

    /// The same without folded text, which only the views of stacks can use.
    fn clock_samples(&self) -> impl Iterator<Item = Event<'_>> {
        self.samples().filter(|sample| !self.capture.part_of(sample.thread).is_folded)
    }

    fn as_samples(&self, ns: u64) -> u64 {
        let period_ns = self.capture.recording.period_ns.max(1);
        ns.saturating_add(period_ns / 2) / period_ns
    }

    pub fn why_no_samples(&self) -> String {
        if self.capture.recording.period_ns == 0 {
            let other = self.measured_views().into_iter().next().map(stacks::StackView::name);
            let other = other.unwrap_or_else(|| "off-cpu".into());
            return format!(
                "it was recorded with --no-clock. Try --view {other}, or record again without it"
            );
        }
        if self.capture.samples.is_empty() {
            let running_ns = sum(self.thread_series().map(|it| it.between(0..u64::MAX).running_ns));
            return why_few_samples(
                running_ns,
                self.capture.recording.period_ns,
                self.capture.recording.has_waits,
            );
        }
        self.why_filtered()
    }

    pub fn why_empty(&self, view: stacks::StackView) -> String {
        if view == stacks::StackView::Cpu || self.capture.is_all_folded() {
            self.why_no_samples()
        } else if view.is_measured() {
            self.why_not_measured(view)
        } else {
            self.why_no_waits()
        }
    }

    pub fn why_no_waits(&self) -> String {
        if !self.capture.recording.has_waits {
            return "it was recorded with --no-waits. Record again without it".into();
        }
        if self.capture.waits.is_empty() {
            return "no thread of the target left its CPU for long. Try --view cpu, or record for longer".into();
        }
        self.why_filtered()
    }

    /// Lets these threads through, whatever the filters say of threads.
    pub fn select(&mut self, is_wanted: impl Fn(&Self, &Thread) -> bool) {
        self.is_selected = self.capture.threads.iter().map(|it| is_wanted(self, it)).collect();
    }

    /// Whether the user asked for idle waits.
    pub fn shows_idle(&self) -> bool {
        self.filter.shows_idle == Some(true)
    }

    /// Whether the filters keep only some of a thread's waits, by their kind, length or time.
    pub fn picks_waits(&self) -> bool {
        !self.filter.wait_kinds.is_empty()
            || self.filter.min_wait_ns > 0
            || self.range.start > 0
            || self.range.end < self.capture.end_ns
    }

    pub fn has_focus(&self) -> bool {
        !self.filter.focus.is_empty()
    }

    pub fn selects_any(&self) -> bool {
        self.is_selected.contains(&true)
    }

    pub fn why_filtered(&self) -> String {
        if self.capture.is_all_folded() {
            return "no line with any weight passes the filters".into();
        }
        if self.selects_any() {
            return "nothing of that kind passes the filters. Loosen them, or see --view summary"
                .into();
        }
        let threads = self.capture.threads.iter().filter(|thread| thread.serial != 0);
        let mut listed: Vec<String> = if self.filter.asks_for_cgroups() {
            let places =
                threads.filter_map(|it| self.container_of(it).or_else(|| self.cgroup_of(it)));
            places.collect::<BTreeSet<_>>().into_iter().collect()
        } else {
            let processes: BTreeMap<u32, String> =
                threads.map(|it| (it.pid, process_name(it))).collect();
            processes.iter().map(|(pid, name)| format!("{name} ({pid})")).collect()
        };
        if listed.len() > MAX_LISTED {
            listed.splice(MAX_LISTED.., ["and more: see --view summary".into()]);
        }
        let has = if listed.is_empty() {
            "no threads of that kind".to_owned()
        } else {
            listed.join(", ")
        };
        format!("no thread passes the filters. The capture has {has}")
    }
}

/// For a target that has few clock samples or none: the cause and the cure.
pub fn why_few_samples(running_ns: u64, period_ns: u64, has_waits: bool) -> String {
    let (ran, period) = (duration(running_ns), duration(period_ns));
    let waits = if has_waits {
        "`hotwait report --view off-cpu` shows"
    } else {
        "leave out --no-waits to see"
    };
    if running_ns == 0 {
        format!(
            "the target never ran during the recording. Record it while it works; {waits} where it waited"
        )
    } else if running_ns < 20 * period_ns {
        format!(
            "the target ran for only {ran}, and the clock takes a sample every {period}. Record more \
             work, or raise -F; {waits} where it waited"
        )
    } else {
        format!(
            "the target ran for {ran}, but the clock's samples did not arrive. Run `hotwait doctor`"
        )
    }
}

fn add_to(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

fn overlap(times: Range<u64>, with: &Range<u64>) -> Range<u64> {
    let start = times.start.max(with.start);
    start..times.end.min(with.end).max(start)
}

pub fn micros(ns: u64) -> u64 {
    ns.saturating_add(500) / 1000
}

pub fn process_name(thread: &Thread) -> String {
    if thread.is_interrupt() { names::IRQ.to_owned() } else { task_name(&thread.process_name) }
}

pub fn thread_name(thread: &Thread) -> String {
    if thread.is_interrupt() { names::IRQ.to_owned() } else { task_name(&thread.thread_name) }
}

fn task_name(bytes: &[u8]) -> String {
    let is_blank = printable_bytes(bytes).trim().is_empty();
    if is_blank { "[unnamed]".to_owned() } else { String::from_utf8_lossy(bytes).into_owned() }
}
