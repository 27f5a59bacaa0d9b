//! `--focus` and `--exclude`: which stacks pass, and what that leaves of each thread's totals.

use super::filter::Filter;
use super::names::{Name, Names};
use super::step_function::StepFunction;
use super::usage::Usage;
use hotwait_capture::{LocationId, StackId};
use regex::Regex;
use rustc_hash::FxHashMap;
use std::ops::Range;

const FOCUSED: u8 = 1;
const EXCLUDED: u8 = 2;

/// Whether a pattern matches a name with its suffix and its file, or without them.
pub fn name_matches(pattern: &Regex, name: &Name) -> bool {
    [&name.text, name.bare(), &name.to_string(), &name.of_function()]
        .iter()
        .any(|it| pattern.is_match(it))
}

/// A thread's time in user code, in the kernel, runnable and blocked.
pub type ByState<T> = [T; 4];

#[derive(Default)]
pub struct Focus {
    /// By stack. Empty where there is no pattern.
    marks: Vec<u8>,
    /// The marks of a stack that passes.
    wanted: u8,
    /// By tid and serial number. Under `--focus` this is the time that passes. Otherwise it is the
    /// time that doesn't, so that the rest stays exact.
    pub(super) times: FxHashMap<(u32, u64), ByState<StepFunction>>,
}

impl Focus {
    /// `stacks` are the callers and the leaf of each, in the order of their ids.
    pub(super) fn new(
        filter: &Filter,
        stacks: impl Iterator<Item = (StackId, LocationId)>,
        names: &Names,
    ) -> Self {
        if filter.focus.is_empty() && filter.exclude.is_empty() {
            return Self::default();
        }
        let mark = |name: &Name| {
            let if_any = |patterns: &[Regex], mark| {
                u8::from(patterns.iter().any(|it| name_matches(it, name))) * mark
            };
            if_any(&filter.focus, FOCUSED) | if_any(&filter.exclude, EXCLUDED)
        };
        let of_names: Vec<u8> = names.table.all().iter().map(mark).collect();
        let mut marks = vec![0];
        for (callers, leaf) in stacks {
            let own = names.at(leaf).iter().map(|id| of_names[id.index()]);
            marks.push(own.fold(marks[callers.index()], |all, mark| all | mark));
        }
        let wanted = if filter.focus.is_empty() { 0 } else { FOCUSED };
        Self { marks, wanted, times: FxHashMap::default() }
    }

    /// Whether these stacks pass, taken as one.
    pub fn keeps<const N: usize>(&self, stacks: [StackId; N]) -> bool {
        self.marks.is_empty()
            || stacks.iter().fold(0, |marks, it| marks | self.marks[it.index()]) == self.wanted
    }

    pub fn has_patterns(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Whether a stack's time belongs in `times`.
    pub(super) fn picks_out(&self, stack: StackId) -> bool {
        self.keeps([stack]) == (self.wanted == FOCUSED)
    }

    pub fn keeps_thread(&self, thread: (u32, u64)) -> bool {
        self.wanted == 0 || self.times.contains_key(&thread)
    }

    /// The CPU time that `--exclude` alone takes off a thread's.
    pub(super) fn excluded_running_ns(
        &self,
        thread: (u32, u64),
        times: &Range<u64>,
    ) -> Option<f64> {
        let [user, system, ..] = self.times.get(&thread).filter(|_| self.wanted != FOCUSED)?;
        Some(user.area(times) + system.area(times))
    }

    /// What passes of a thread's times. Its counts of faults, switches and bytes have no stacks,
    /// and stay whole.
    pub fn narrow(&self, thread: (u32, u64), times: &Range<u64>, whole: Usage) -> Usage {
        let Some(states) = self.times.get(&thread) else {
            return if self.wanted == 0 { whole } else { Usage::default() };
        };
        let [user_ns, system_ns, runnable_ns, blocked_ns] =
            states.each_ref().map(|state| (state.area(times).round() as u64).min(u64::MAX / 4));
        let running_ns = user_ns + system_ns;
        let marked = Usage {
            observed_ns: running_ns + runnable_ns + blocked_ns,
            running_ns,
            runnable_ns,
            blocked_ns,
            user_ticks_ns: user_ns,
            system_ticks_ns: system_ns,
            ..Usage::default()
        };
        if self.wanted == FOCUSED {
            return whole.with_times_of(marked);
        }
        let mut rest = whole.combine(marked, u64::saturating_sub);
        let parts = |used: Usage| used.running_ns + used.runnable_ns + used.blocked_ns;
        rest.observed_ns = whole.observed_ns.saturating_sub(parts(whole) - parts(rest));
        rest
    }
}
