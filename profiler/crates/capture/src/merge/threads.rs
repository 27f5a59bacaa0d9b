//! The threads of several captures. One that goes on from an agent's file into the next is one thread,
//! whose totals run on. Any other that two captures saw counts as two.

use crate::capture::Capture;
use crate::schema::{Thread, ThreadState, Totals};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// After a longer gap, a pid may well have gone to another process of the same name.
const LONGEST_GAP_NS: u64 = 60_000_000_000;

/// A tid and its serial number.
type Identity = (u32, u64);
/// A pid, a tid and a process's name; and the cgroup of a group, which has no tid.
type Likeness = (u32, u32, Vec<u8>, Option<u32>);

/// How the last file of one agent ended.
#[derive(Default)]
struct Ending {
    /// In the merged capture, and on the wall.
    time_ns: u64,
    unix_ns: u64,
    /// Those that may go on, each with its serial number in the merged capture.
    threads: FxHashMap<Likeness, (u64, Totals)>,
}

/// By host, boot and target.
#[derive(Default)]
pub struct Threads(FxHashMap<[String; 3], Ending>);

impl Threads {
    /// Moves the threads and their totals into `whole`, where the capture begins at `start_ns`.
    pub fn take(&mut self, other: &mut Capture, start_ns: u64, whole: &mut Capture) {
        let (first_thread, recording) = (whole.threads.len() as u32, &other.recording);
        let agent = recording.agent().map(String::clone);
        let goes_on = |it: &Ending| {
            let is_near = recording.start_unix_ns.abs_diff(it.unix_ns) < LONGEST_GAP_NS;
            it.time_ns == start_ns && (recording.is_continued || is_near)
        };
        let before = recording.is_summed.then(|| self.0.remove(&agent)).flatten();
        let mut survivors = before.filter(goes_on).unwrap_or_default().threads;

        let mut series = BTreeMap::<Identity, Vec<Totals>>::new();
        for it in other.totals.drain(..) {
            let thread = &other.threads[it.thread_id().index()];
            let [from_ns, time_ns] = [it.from_ns, it.time_ns].map(|ns| ns.saturating_add(start_ns));
            series.entry((thread.tid, thread.serial)).or_default().push(Totals {
                from_ns,
                time_ns,
                ..it
            });
        }
        // Serial numbers only need to keep their order.
        let serials: BTreeSet<u64> = other.threads.iter().map(|it| it.serial).collect();
        let ranks: FxHashMap<u64, u64> =
            serials.into_iter().zip(u64::from(first_thread) + 1..).collect();
        let rank = |serial: u64| if serial == 0 { 0 } else { ranks[&serial] };

        let (end_ns, mut continued) = (start_ns.saturating_add(other.end_ns), FxHashMap::default());
        let mut lasting = Vec::new();
        for (identity, mut entries) in series {
            entries.sort_by_key(|it| it.time_ns);
            let thread_of = |it: &Totals| &other.threads[it.thread_id().index()];
            let (first, is_group) = (entries[0], thread_of(&entries[0]).is_group);
            if (is_group || first.from_ns == start_ns)
                && let Some((serial, before)) = survivors.remove(&likeness(thread_of(&first)))
            {
                continued.insert(identity, serial);
                entries = run_on(before, entries);
            }
            let last = entries[entries.len() - 1];
            if is_group || last.state() != ThreadState::Ended {
                let serial = continued.get(&identity).copied().unwrap_or(rank(identity.1));
                lasting.push((likeness(thread_of(&last)), (serial, last.at(end_ns))));
            }
            whole.totals.extend(
                entries.iter().map(|it| Totals { thread: it.thread + first_thread, ..*it }),
            );
        }
        whole.threads.extend(other.threads.drain(..).map(|it| {
            let serial = continued.get(&(it.tid, it.serial)).copied().unwrap_or(rank(it.serial));
            Thread { serial, ..it }
        }));
        if recording.is_summed {
            // A group may get no thread for a whole file.
            survivors.retain(|_, (_, totals)| totals.summed_ns != 0);
            survivors.extend(lasting);
            let unix_ns = recording.start_unix_ns.saturating_add(other.end_ns);
            self.0.insert(agent, Ending { time_ns: end_ns, unix_ns, threads: survivors });
        }
    }
}

fn likeness(it: &Thread) -> Likeness {
    (it.pid, it.tid, it.process_name.clone(), it.cgroup.filter(|_| it.is_group))
}

/// Adds what was `before` to each, and marks where that ended so that nothing is spread over both.
fn run_on(before: Totals, entries: Vec<Totals>) -> Vec<Totals> {
    let seam = Totals {
        thread: entries[0].thread,
        time_ns: entries[0].from_ns.max(before.from_ns),
        ..before
    };
    let later = entries.into_iter().map(|it| Totals {
        from_ns: before.from_ns.min(it.from_ns),
        ..it.combine(before, u64::saturating_add)
    });
    [seam].into_iter().chain(later).collect()
}
