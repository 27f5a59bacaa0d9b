//! The critical path of a command: from its end, back along the wake-ups that each thread last needed, and
//! from a thread's birth to the thread that started it. Each moment is on exactly one thread's account.

use crate::model::{ClassifiedWait, Leaders, ProcessKey, Profile, ThreadSeries, WaitKind, overlap};
use hotwait_capture::ThreadId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A tid and its serial number.
type Identity = (u32, u64);

/// A command's first thread is followed from its `exec`, and any other target's from the start.
pub fn is_of_command(profile: &Profile) -> bool {
    let capture = &profile.capture;
    matches!(&capture.spans[..], [span] if span.recording.has_waits && !span.recording.is_summed)
        && capture.totals.iter().all(|it| it.from_ns > 0)
}

/// Each process's times on the path, in order; empty unless the capture is of a command.
pub fn walk(
    profile: &Profile,
    all: &[ThreadSeries],
    leaders: &Leaders,
) -> Vec<(ProcessKey, Range<u64>)> {
    if !is_of_command(profile) {
        return Vec::new();
    }
    let threads = BTreeMap::from_iter(all.iter().map(|it| (profile.identity_of(it.thread), it)));
    let Some(first) =
        all.iter().min_by_key(|it| (it.life().start, profile.thread(it.thread).serial))
    else {
        return Vec::new();
    };

    let mut wakeups = wakeups(profile);
    let shown = overlap(first.life(), &profile.range);
    let (mut thread, mut time_ns, mut path) = (first, first.life().end, Vec::new());
    // Each step uses up a wake-up, or goes to an older thread.
    while time_ns > shown.start {
        let (identity, info) = (profile.identity_of(thread.thread), profile.thread(thread.thread));
        let own = wakeups.entry(identity).or_default();
        own.truncate(own.partition_point(|it| it.0 <= time_ns));
        let (since_ns, next) = match own.pop() {
            Some((woken_ns, waker)) => {
                (woken_ns, threads.get(&profile.identity_of(waker)).or(Some(&thread)))
            }
            None => {
                let tids = [
                    thread.creator_tid(),
                    if info.pid == info.tid { thread.parent_pid() } else { info.pid },
                ];
                let creator = tids
                    .into_iter()
                    .find_map(|tid| threads.range((tid, 0)..(tid, identity.1)).next_back());
                (thread.life().start.min(time_ns), creator.map(|it| it.1))
            }
        };
        path.push((leaders.of_thread(info), overlap(since_ns..time_ns, &shown)));
        let Some(next) = next else { break };
        (thread, time_ns) = (next, since_ns);
    }
    path.retain(|it| !it.1.is_empty());
    path.reverse();
    path
}

/// By thread, in order: when another handed it what it was waiting for. The holder of a lock only delays
/// it for a while, and did not bring it to that point.
fn wakeups(profile: &Profile) -> FxHashMap<Identity, Vec<(u64, ThreadId)>> {
    let mut all = FxHashMap::<Identity, Vec<_>>::default();
    for it @ ClassifiedWait { wait, .. } in profile.all_waits() {
        let kind = it.site.kind;
        if wait.span_ns != 0
            || kind.wants_cpu()
            || kind.is_lock()
            || matches!(kind, WaitKind::Disk | WaitKind::PageFault)
        {
            continue;
        }
        let waker = match wait.waker {
            Some(waker) => waker.thread_id().filter(|_| !profile.is_ended_by_exit(wait)),
            None => wait.is_open.then(|| profile.owner_awaited(&it)).flatten(),
        };
        if let Some(waker) = waker.filter(|it| profile.thread(*it).serial != 0) {
            all.entry(profile.identity_of(wait.thread_id()))
                .or_default()
                .push((wait.times().end, waker));
        }
    }
    all.values_mut().for_each(|it| it.sort_unstable());
    all
}
