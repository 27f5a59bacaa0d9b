//! Pauses for garbage collection. One thread of a runtime leads each, and the rules know the functions
//! in which it does. Its samples and waits there give the total, and those in a row give one pause.

use crate::model::{Moment, Profile, add_to, micros, overlap, process_name};
use crate::render::{Table, duration_us};
use hotwait_capture::{StackId, ThreadId};
use hotwait_text::printable;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

pub const NOTE: &str = "~ From CPU samples and waits. Pauses that follow each other within one \
    period of the clock count as one.";

/// A hypervisor, or code that masks interrupts, can take away this much of a thread's samples.
const MISSED_TICKS_NS: u64 = 25_000_000;

/// Those of one process. The times are estimates.
#[derive(Serialize)]
pub struct Pauses {
    pub pid: u32,
    pub comm: String,
    pub total_us: u64,
    /// `None` where only sums were kept.
    pub longest_us: Option<u64>,
    pub longest_start_us: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shows {
    Pause,
    OtherWork,
    /// A stack that is cut short, or a wait for a CPU that has its stack from another.
    Nothing,
}

/// A sample, with the period around it, or a wait.
struct Activity {
    times: Range<u64>,
    shows: Shows,
}

/// The most first.
pub fn find(profile: &Profile) -> Vec<Pauses> {
    let recording = &profile.capture.recording;
    if recording.period_ns == 0 || !recording.has_waits || !profile.has_pauses() {
        return Vec::new();
    }
    let mut stacks = FxHashMap::<StackId, bool>::default();
    let mut is_pause = |stack| *stacks.entry(stack).or_insert_with(|| profile.is_in_pause(stack));
    let mut totals = BTreeMap::<(u32, String), u64>::new();
    let mut threads = FxHashMap::<(u32, u64), (ThreadId, Vec<Activity>)>::default();
    let process = |thread| (profile.thread(thread).pid, process_name(profile.thread(thread)));
    let mut add = |thread, stack, ns, times: Option<Range<u64>>, is_telling| {
        let is_pause = is_pause(stack);
        if is_pause {
            add_to(totals.entry(process(thread)).or_default(), ns);
        }
        let shows = match (is_telling, is_pause) {
            (false, _) => Shows::Nothing,
            (true, true) => Shows::Pause,
            (true, false) if profile.capture.why_incomplete(stack).is_some() => Shows::Nothing,
            (true, false) if profile.user_stack(stack) == StackId::EMPTY => Shows::Nothing,
            (true, false) => Shows::OtherWork,
        };
        let all = &mut threads.entry(profile.identity_of(thread)).or_insert((thread, Vec::new())).1;
        all.extend(times.map(|times| Activity { times: overlap(times, &profile.range), shows }));
    };
    for it in profile.unfocused_samples() {
        let around =
            it.times.start.saturating_sub(it.ns / 2)..it.times.start.saturating_add(it.ns / 2);
        add(
            it.thread,
            it.stack,
            it.ns,
            (it.times.end - it.times.start == 1).then_some(around),
            true,
        );
    }
    // Those whose gaps may as well be waits between two pauses.
    let mut with_unseen_waits = FxHashSet::default();
    for it in profile.all_waits().filter(|it| profile.is_selected(it.wait.thread_id())) {
        let is_one_of_many = it.is_sum() || it.wait.sampled_weight_ns != 0;
        if is_one_of_many && it.wait.length_ns > recording.period_ns && !it.site.kind.wants_cpu() {
            with_unseen_waits.insert(profile.identity_of(it.wait.thread_id()));
        }
        let times = (!it.is_sum()).then(|| it.times());
        add(
            it.wait.thread_id(),
            it.wait.stack_id(),
            it.weight_ns,
            times,
            !it.site.kind.wants_cpu() || it.wait.borrowed_ns == 0,
        );
    }
    let mut longests = FxHashMap::<_, Vec<Range<u64>>>::default();
    for (identity, (thread, activities)) in threads {
        let missed_ns = if with_unseen_waits.contains(&identity) { 0 } else { MISSED_TICKS_NS };
        let found = longest(activities, recording.period_ns.max(missed_ns))
            .filter(|_| !recording.is_summed);
        longests.entry(process(thread)).or_default().extend(found);
    }
    let pauses = |(key, total_ns): ((u32, String), u64)| {
        let longest = longests.remove(&key).unwrap_or_default().into_iter().max_by_key(order);
        Pauses {
            pid: key.0,
            comm: key.1,
            total_us: micros(total_ns),
            longest_us: longest.as_ref().map(|it| micros((it.end - it.start).min(total_ns))),
            longest_start_us: longest.map(|it| profile.moment(it.start)),
        }
    };
    let mut all = Vec::from_iter(totals.into_iter().map(pauses));
    all.sort_by_key(|it| Reverse(it.total_us));
    all
}

fn order(times: &Range<u64>) -> (u64, u64) {
    (times.end.saturating_sub(times.start), times.start)
}

/// Of one thread. A pause goes on over a gap of `slack_ns`.
fn longest(mut activities: Vec<Activity>, slack_ns: u64) -> Option<Range<u64>> {
    activities.retain(|it| !it.times.is_empty());
    activities.sort_unstable_by_key(|it| it.times.start.midpoint(it.times.end));
    let (mut pauses, mut reach) = (Vec::<Range<u64>>::new(), None::<u64>);
    for Activity { times, shows } in activities {
        let goes_on = reach.filter(|it| times.start <= it.saturating_add(slack_ns));
        match (shows, pauses.last_mut().filter(|_| goes_on.is_some())) {
            (Shows::Pause, Some(pause)) => pause.end = pause.end.max(times.end),
            (Shows::Pause, None) => pauses.push(times.clone()),
            _ => {}
        }
        reach = match shows {
            Shows::Pause => goes_on.max(Some(times.end)),
            Shows::Nothing => goes_on.map(|it| it.max(times.end)),
            Shows::OtherWork => None,
        };
    }
    pauses.into_iter().max_by_key(order)
}

impl Pauses {
    pub fn sentence(&self) -> String {
        let longest = self.longest_us.zip(self.longest_start_us.as_ref()).map(|(us, start_us)| {
            format!(", the longest for about {} from {}", duration_us(us), start_us.label)
        });
        printable(&format!(
            "Garbage collection paused {} for about {} in all{}.",
            self.comm,
            duration_us(self.total_us),
            longest.unwrap_or_default()
        ))
    }
}

pub fn table(all: &[Pauses], most: usize) -> Table {
    let about = |us| format!("~{}", duration_us(us));
    let row = |it: &Pauses| {
        vec![
            about(it.total_us),
            it.longest_us.map(about).unwrap_or_default(),
            it.longest_start_us.as_ref().map(|it| it.label.clone()).unwrap_or_default(),
            format!("{} ({})", it.comm, it.pid),
        ]
    };
    let mut table = Table::new(&[">PAUSED", ">LONGEST", ">FROM", "PROCESS"]);
    table.add_some(all.iter().map(row), most);
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use Shows::*;

    #[test]
    fn a_pause_lasts_through_a_wait_for_a_cpu_and_ends_with_other_work_or_a_gap() {
        let of = |all: &[(u64, u64, Shows)]| {
            longest(
                all.iter()
                    .map(|&(start, end, shows)| Activity { times: start..end, shows })
                    .collect(),
                10,
            )
        };
        assert_eq!(
            of(&[(0, 10, Pause), (10, 50, Nothing), (50, 60, Pause), (60, 99, Nothing)]),
            Some(0..60)
        );
        assert_eq!(of(&[(0, 10, Pause), (10, 12, OtherWork), (12, 30, Pause)]), Some(12..30));
        assert_eq!(of(&[(0, 20, Pause), (40, 50, Pause)]), Some(0..20));
        assert_eq!(of(&[(0, 20, Nothing), (20, 30, OtherWork)]), None);
    }
}
