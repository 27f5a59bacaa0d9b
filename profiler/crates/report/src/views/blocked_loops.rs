//! The longest times for which event loops did not return to their polls, and what they did meanwhile.
//!
//! The probes give the gaps between any thread's polls. The rules say which threads are event loops, and
//! their samples and waits say where in a gap the loop was running at all.

use super::cause::doing;
use super::thread_info::ThreadInfo;
use crate::model::{ClassifiedWait, Moment, Profile, WaitKind, micros, overlap};
use crate::render::duration_us;
use hotwait_capture::{StackId, ThreadId, scaled, sum};
use hotwait_text::printable;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::ops::Range;

const MAX_BLOCKS: usize = 20;
const SHORTEST_NS: u64 = 20_000_000;
/// A wait this near to a gap is part of it.
const TOUCHING_NS: u64 = 1_000_000;
/// A poll with this many more frames than a thread's outermost is a call that blocks its loop.
const NESTED_FRAMES: usize = 4;
/// A gap that is not confirmed needs this many samples if it was spent running, and few of them may be
/// in the network's code, where a loop that is merely busy has many.
const FEWEST_SAMPLES: usize = 8;
const NETWORK_PART: usize = 10;
const POLL_FUNCTIONS: [&str; 4] = ["do_epoll_wait", "ep_poll", "do_sys_poll", "do_select"];
const NETWORK_FUNCTIONS: [&str; 3] = ["sock_", "tcp_", "unix_stream_"];

#[derive(Serialize)]
pub struct BlockedLoop {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub start_us: Moment,
    pub length_us: u64,
    pub place: String,
    /// What it mostly did there: `running`, or a kind of wait.
    pub kind: String,
    pub blocked_us: u64,
    pub runnable_us: u64,
    /// Otherwise it may have polled in between, without sleeping.
    pub is_confirmed: bool,
    #[serde(skip)]
    pub doing: &'static str,
}

/// A sample or a wait.
struct Activity {
    thread: ThreadId,
    times: Range<u64>,
    ns: u64,
    stack: StackId,
    /// `None` for a sample.
    kind: Option<WaitKind>,
    is_sum: bool,
    is_idle: bool,
}

#[derive(Clone, Copy)]
struct Traits {
    is_in_loop: bool,
    /// Its stack is whole, and has no loop.
    is_outside: bool,
    is_in_poll: bool,
    is_in_network: bool,
    depth: usize,
}

#[derive(Clone)]
struct Stretch {
    times: Range<u64>,
    is_confirmed: bool,
}

struct Finder<'a> {
    profile: &'a Profile,
    traits: FxHashMap<StackId, Traits>,
}

/// The longest first.
pub fn find(profile: &Profile) -> Vec<BlockedLoop> {
    let mut finder = Finder { profile, traits: FxHashMap::default() };
    let mut threads = FxHashMap::<(u32, u64), Vec<Activity>>::default();
    for_each_activity(profile, |it| {
        if finder.traits(it.stack).is_in_loop {
            threads.entry(profile.identity_of(it.thread)).or_default();
        }
    });
    if threads.is_empty() {
        return Vec::new();
    }
    for_each_activity(profile, |it| {
        if let Some(all) = threads.get_mut(&profile.identity_of(it.thread)) {
            all.push(it);
        }
    });
    let mut gaps = FxHashMap::<_, Vec<Stretch>>::default();
    for gap in &profile.capture.poll_gaps {
        let stretch = Stretch {
            times: gap.start_ns..gap.start_ns + gap.length_ns,
            is_confirmed: gap.is_confirmed,
        };
        gaps.entry(profile.identity_of(gap.thread_id())).or_default().push(stretch);
    }
    let pids = threads.values().filter_map(|it| Some(profile.thread(it.first()?.thread).pid));
    let (pids, mut blocks) = (FxHashSet::from_iter(pids), Vec::new());
    for series in profile.thread_series() {
        let identity = profile.identity_of(series.thread);
        let Some(mut activities) = threads.remove(&identity) else { continue };
        activities.sort_unstable_by_key(|it| it.times.start);
        let span = profile.capture.span_of(series.thread);
        let mut gaps = gaps.remove(&identity).unwrap_or_default();
        // A process that a loop has forked keeps the loop's frames.
        let polls = activities.iter().any(|it| it.kind == Some(WaitKind::Poll));
        if gaps.is_empty() && !polls && pids.contains(&series.parent_pid()) {
            continue;
        }
        // It was there from the start, and was never seen to poll.
        if gaps.is_empty()
            && span.recording.has_causes
            && !span.recording.is_summed
            && series.life().start == span.times.start
        {
            gaps.push(Stretch { times: series.life(), is_confirmed: false });
        }
        blocks.extend(finder.blocks(&activities, gaps, overlap(series.life(), &profile.range)));
    }
    blocks.sort_by_key(|it| (Reverse(it.length_us), it.start_us.us));
    blocks.truncate(MAX_BLOCKS);
    blocks
}

fn for_each_activity(profile: &Profile, mut take: impl FnMut(Activity)) {
    for it in profile.unfocused_samples().filter(|it| it.times.end - it.times.start == 1) {
        let (thread, stack) = (it.thread, it.stack);
        take(Activity {
            thread,
            times: it.times,
            ns: it.ns,
            stack,
            kind: None,
            is_sum: false,
            is_idle: false,
        });
    }
    for it @ ClassifiedWait { wait, .. } in
        profile.all_waits().filter(|it| profile.is_selected(it.wait.thread_id()))
    {
        take(Activity {
            thread: wait.thread_id(),
            times: overlap(it.times(), &profile.range),
            ns: it.weight_ns,
            stack: wait.stack_id(),
            kind: Some(it.site.kind),
            is_sum: it.is_sum(),
            is_idle: it.site.is_idle,
        });
    }
}

impl Activity {
    fn is_blocked(&self) -> bool {
        self.kind.is_some_and(|it| !it.wants_cpu())
    }
}

impl Finder<'_> {
    fn traits(&mut self, stack: StackId) -> Traits {
        let profile = self.profile;
        *self.traits.entry(stack).or_insert_with(|| {
            let (is_in_loop, user_stack) =
                (profile.is_in_event_loop(stack), profile.user_stack(stack));
            let passes_through = |starts: &[&str]| {
                let mut kernel = profile.kernel_functions(stack);
                is_in_loop && kernel.any(|name| starts.iter().any(|it| name.starts_with(it)))
            };
            Traits {
                is_in_loop,
                is_outside: !is_in_loop
                    && user_stack != StackId::EMPTY
                    && profile.capture.why_incomplete(stack).is_none(),
                is_in_poll: passes_through(&POLL_FUNCTIONS),
                is_in_network: passes_through(&NETWORK_FUNCTIONS),
                depth: if is_in_loop { profile.stack(user_stack).count() } else { 0 },
            }
        })
    }

    /// `activities` are one thread's, by their start.
    fn blocks(
        &mut self,
        activities: &[Activity],
        gaps: Vec<Stretch>,
        life: Range<u64>,
    ) -> Vec<BlockedLoop> {
        let all = Vec::from_iter(activities.iter().map(|it| (it, self.traits(it.stack))));
        let polls =
            all.iter().filter(|(it, traits)| it.kind == Some(WaitKind::Poll) && traits.is_in_loop);
        let own_depth = polls.map(|it| it.1.depth + NESTED_FRAMES).min().unwrap_or(usize::MAX);
        let is_own_poll = |(it, traits): &(&Activity, Traits)| {
            traits.is_in_loop
                && traits.depth <= own_depth
                && it.kind.map_or(traits.is_in_poll, |it| it == WaitKind::Poll)
        };
        // As tokio's workers do, while another has the poll.
        let is_parked = |(it, traits): &(&Activity, Traits)| {
            it.is_idle && traits.is_in_loop && it.kind != Some(WaitKind::Poll)
        };
        let parks = all.iter().any(is_parked);
        let mut stretches =
            if parks { vec![Stretch { times: life.clone(), is_confirmed: false }] } else { gaps };
        let blocking = all.iter().filter(|it| {
            it.0.is_blocked()
                && it.1.is_in_loop
                && !it.0.is_sum
                && !it.0.is_idle
                && !is_own_poll(it)
        });
        join_waits(&mut stretches, blocking.map(|it| it.0.times.clone()));
        // A sum's waits may lie anywhere in its time, and the probes have seen those in a poll.
        let is_cut = |it: &&(&Activity, Traits)| {
            let has_left = it.1.is_outside && !it.0.is_sum;
            has_left || is_parked(it) || is_own_poll(it) && (parks || !it.0.is_sum)
        };
        let cuts = Vec::from_iter(all.iter().filter(is_cut).map(|it| it.0.times.clone()));
        let sums =
            Vec::from_iter(all.iter().filter(|it| it.0.is_sum && !is_cut(it) && !is_own_poll(it)));
        let pieces = cut(stretches, &cuts, &life);
        let describe = |piece: Stretch| {
            let begun = |ns| all.partition_point(|it| it.0.times.start < ns);
            let inside =
                all[begun(piece.times.start).saturating_sub(1)..begun(piece.times.end)].iter();
            let sums = sums.iter().copied().take_while(|it| it.0.times.start < piece.times.end);
            self.describe(&piece, inside.filter(|it| !it.0.is_sum).chain(sums))
        };
        pieces.into_iter().take(4 * MAX_BLOCKS).filter_map(describe).collect()
    }

    fn describe<'a>(
        &self,
        piece: &Stretch,
        activities: impl Iterator<Item = &'a (&'a Activity, Traits)>,
    ) -> Option<BlockedLoop> {
        let weigh = |(it, traits): &'a (&Activity, Traits)| {
            let shared = overlap(it.times.clone(), &piece.times);
            let ns = scaled(it.ns, shared.end - shared.start, it.times.end - it.times.start);
            (ns > 0).then_some((*it, traits, ns))
        };
        let (runnable, inside): (Vec<_>, Vec<_>) =
            activities.filter_map(weigh).partition(|it| it.0.kind.is_some_and(WaitKind::wants_cpu));
        let length_ns = piece.times.end - piece.times.start;
        let runnable_ns = sum(runnable.iter().map(|it| it.2)).min(length_ns);
        let inside = Vec::from_iter(inside.into_iter().filter(|it| !it.1.is_outside));
        let (waits, samples): (Vec<_>, Vec<_>) = inside.iter().partition(|it| it.0.is_blocked());
        let [blocked_ns, running_ns] =
            [&waits, &samples].map(|it| sum(it.iter().map(|it: &&(_, _, u64)| it.2)));
        let is_one_wait = waits.iter().any(|it| !it.0.is_sum && it.2 >= length_ns / 10 * 9);
        let is_confirmed = piece.is_confirmed || is_one_wait;
        let is_merely_busy = running_ns > blocked_ns
            && (samples.len() < FEWEST_SAMPLES
                || samples.iter().filter(|it| it.1.is_in_network).count() * NETWORK_PART
                    > samples.len());
        let is_seen =
            blocked_ns.saturating_add(running_ns) >= SHORTEST_NS.max(length_ns - runnable_ns) / 2;
        if !is_seen || length_ns - runnable_ns < SHORTEST_NS || !is_confirmed && is_merely_busy {
            return None;
        }
        let most = if blocked_ns > running_ns { waits } else { samples };
        let (heaviest, ..) = most.iter().max_by_key(|it| it.2)?;
        let stacks =
            most.iter().map(|it| (it.0.stack, it.0.kind.unwrap_or(WaitKind::Runnable), it.2));
        most.iter().any(|it| self.profile.focus.keeps([it.0.stack])).then(|| BlockedLoop {
            thread: ThreadInfo::of(self.profile, heaviest.thread),
            start_us: self.profile.moment(piece.times.start),
            length_us: micros(length_ns),
            place: self.profile.common_place(stacks).0,
            kind: super::cause::kind_name(heaviest.kind),
            blocked_us: micros(blocked_ns.min(length_ns)),
            runnable_us: micros(runnable_ns),
            is_confirmed,
            doing: doing(heaviest.kind),
        })
    }
}

/// To the probes, a call that blocks in a poll of its own ends a gap. Gaps that only touch each other
/// have a real poll between them.
fn join_waits(stretches: &mut Vec<Stretch>, waits: impl Iterator<Item = Range<u64>>) {
    let waits = waits.map(|it| {
        (it.start.saturating_sub(TOUCHING_NS), true, Stretch { times: it, is_confirmed: true })
    });
    let mut all =
        Vec::from_iter(stretches.drain(..).map(|it| (it.times.start, false, it)).chain(waits));
    all.sort_unstable_by_key(|it| (it.2.times.start, it.1));
    let mut ends_in_wait = false;
    for (reach_ns, is_wait, next) in all {
        match stretches.last_mut() {
            Some(last) if next.times.end <= last.times.end => continue,
            Some(last)
                if is_wait && !ends_in_wait && reach_ns <= last.times.end
                    || !is_wait
                        && ends_in_wait
                        && next.times.start <= last.times.end + TOUCHING_NS =>
            {
                (last.times.end, last.is_confirmed) =
                    (next.times.end, last.is_confirmed && next.is_confirmed);
            }
            _ => stretches.push(next),
        }
        ends_in_wait = is_wait;
    }
}

/// What is left of them inside `life`, the longest first. Both lists are in the order of their starts.
fn cut(stretches: Vec<Stretch>, cuts: &[Range<u64>], life: &Range<u64>) -> Vec<Stretch> {
    let (mut pieces, mut cuts, mut cut_until_ns) = (Vec::new(), cuts.iter().peekable(), 0);
    for Stretch { times, is_confirmed } in stretches {
        let times = overlap(times, life);
        let mut add = |times: Range<u64>| {
            pieces.extend(
                (times.end >= times.start.saturating_add(SHORTEST_NS))
                    .then_some(Stretch { times, is_confirmed }),
            )
        };
        while let Some(cut) = cuts.next_if(|it| it.start < times.end) {
            add(times.start.max(cut_until_ns)..cut.start);
            cut_until_ns = cut_until_ns.max(cut.end);
        }
        add(times.start.max(cut_until_ns)..times.end);
    }
    pieces.sort_by_key(|it| Reverse(it.times.end - it.times.start));
    pieces
}

impl BlockedLoop {
    pub fn length(&self) -> String {
        format!("{}{}", if self.is_confirmed { "" } else { "≤ " }, duration_us(self.length_us))
    }

    pub fn sentence(&self) -> String {
        let Self { thread, place, doing, .. } = self;
        printable(&format!(
            "Blocked event loop: {} for {} in {place}, {doing}.",
            thread.comm,
            self.length()
        ))
    }
}
