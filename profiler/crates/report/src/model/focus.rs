//! `--focus` and `--exclude`: which stacks pass, and what that leaves of each thread's totals.

use super::level::Level;
use super::names::Names;
use super::threads::Used;
use super::{Filter, Name, Profile, overlap};
use hotwait_capture::Capture;
use hotwait_capture::schema::LocationKind;
use regex::Regex;
use rustc_hash::FxHashMap;
use std::ops::Range;

const FOCUSED: u8 = 1;
const EXCLUDED: u8 = 2;

/// With its suffix and its file, or without.
pub fn matches(pattern: &Regex, name: &Name) -> bool {
    [&name.text, name.bare(), &name.to_string(), &name.of_function()]
        .iter()
        .any(|it| pattern.is_match(it))
}

/// A thread's time in user code, in the kernel, runnable and blocked.
type Times<T> = [T; 4];

#[derive(Default)]
pub struct Focus {
    /// By stack. Empty where there is no pattern.
    marks: Vec<u8>,
    /// The marks of a stack that passes.
    wanted: u8,
    /// By tid and serial number. Under `--focus` this is the time that passes. Otherwise it is the
    /// time that doesn't, so that the rest stays exact.
    times: FxHashMap<(u32, u64), Times<Level>>,
}

impl Focus {
    pub fn new(filter: &Filter, capture: &Capture, names: &Names) -> Self {
        if filter.focus.is_empty() && filter.exclude.is_empty() {
            return Self::default();
        }
        let mark = |name: &Name| {
            let if_any = |patterns: &[Regex], mark| {
                u8::from(patterns.iter().any(|it| matches(it, name))) * mark
            };
            if_any(&filter.focus, FOCUSED) | if_any(&filter.exclude, EXCLUDED)
        };
        let of_names: Vec<u8> = names.table.all().iter().map(mark).collect();
        let marks = capture.fold_stacks(|marks: u8, location| {
            names.at(location).iter().fold(marks, |marks, id| marks | of_names[id.index()])
        });
        let wanted = if filter.focus.is_empty() { 0 } else { FOCUSED };
        Self { marks, wanted, times: FxHashMap::default() }
    }

    /// Whether these stacks pass, taken as one.
    pub fn keeps<const N: usize>(&self, stacks: [u32; N]) -> bool {
        self.marks.is_empty()
            || stacks.iter().fold(0, |marks, it| marks | self.marks[*it as usize]) == self.wanted
    }

    pub fn keeps_thread(&self, thread: (u32, u64)) -> bool {
        self.wanted == 0 || self.times.contains_key(&thread)
    }

    /// What passes of a thread's times. Its counts of faults, switches and bytes have no stacks,
    /// and stay whole.
    pub fn narrow(&self, thread: (u32, u64), times: &Range<u64>, whole: Used) -> Used {
        let Some(levels) = self.times.get(&thread) else {
            return if self.wanted == 0 { whole } else { Used::default() };
        };
        let [user_ns, system_ns, runnable_ns, blocked_ns] =
            levels.each_ref().map(|level| (level.area(times).round() as u64).min(u64::MAX / 4));
        let running_ns = user_ns + system_ns;
        let marked = Used {
            observed_ns: running_ns + runnable_ns + blocked_ns,
            running_ns,
            runnable_ns,
            blocked_ns,
            user_ticks_ns: user_ns,
            system_ticks_ns: system_ns,
            ..Used::default()
        };
        if self.wanted == FOCUSED {
            return whole.with_times_of(marked);
        }
        let mut rest = whole.combine(marked, u64::saturating_sub);
        let parts = |used: Used| used.running_ns + used.runnable_ns + used.blocked_ns;
        rest.observed_ns = whole.observed_ns.saturating_sub(parts(whole) - parts(rest));
        rest
    }
}

impl Profile {
    pub(super) fn narrow_totals(&mut self) {
        if self.focus.marks.is_empty() {
            return;
        }
        let mut parts = FxHashMap::<_, Times<Vec<(Range<u64>, f64)>>>::default();
        let mut add = |thread: u32, stack: u32, which: usize, times: Range<u64>, ns: u64| {
            if self.focus.keeps([stack]) == (self.focus.wanted == FOCUSED) && !times.is_empty() {
                let height = ns as f64 / (times.end - times.start) as f64;
                parts.entry(self.identity_of(thread)).or_default()[which].push((times, height));
            }
        };
        for it in self.unfocused_samples() {
            let leaf = self.capture.stack(it.stack).next();
            let kind = leaf.map(|leaf| self.capture.locations[leaf as usize].kind());
            add(
                it.thread,
                it.stack,
                usize::from(kind == Some(LocationKind::Kernel)),
                it.times,
                it.ns,
            );
        }
        for it in self.all_waits().filter(|it| self.is_selected[it.wait.thread as usize]) {
            let which = if it.wait.is_runnable { 2 } else { 3 };
            add(
                it.wait.thread,
                it.wait.stack,
                which,
                overlap(it.times(), &self.range),
                it.weight_ns,
            );
        }
        let levels = |(thread, parts): (_, Times<Vec<_>>)| {
            (thread, parts.map(|it| Level::of(it.into_iter())))
        };
        self.focus.times = parts.into_iter().map(levels).collect();
    }
}
