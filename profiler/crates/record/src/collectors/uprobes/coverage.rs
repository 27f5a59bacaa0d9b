//! When each process had its uprobes. What is seen of one that is losing them is not to be trusted, and what
//! it lacked is written down as gaps.

use crate::capture::CaptureBuilder;
use crate::instrument::{Gap, Notice};
use hotwait_capture::schema;
use hotwait_capture::schema::GapCause;
use hotwait_text::{counted, duration};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

/// No event lies in the ring for longer than this.
const HISTORY_NS: u64 = 10_000_000_000;
const MAX_LISTED_PIDS: usize = 5;

struct Removal {
    pids: FxHashSet<u32>,
    times: Range<u64>,
    /// What its processes had open has been given up.
    is_applied: bool,
}

#[derive(Default)]
pub struct Coverage {
    removals: Vec<Removal>,
    /// The processes that have had a gap, by its cause.
    affected: BTreeMap<GapCause, FxHashSet<u32>>,
    longest_delay_ns: u64,
}

impl Coverage {
    pub fn add(&mut self, notice: Notice, capture: &mut CaptureBuilder) {
        match notice {
            Notice::Removing(pids, from_ns) => {
                self.removals.push(Removal { pids, times: from_ns..u64::MAX, is_applied: false })
            }
            Notice::Removed(time_ns) => {
                self.removals.last_mut().into_iter().for_each(|it| it.times.end = time_ns)
            }
            Notice::Gap(Gap { pid, times, cause, lacks }) => {
                let (lacks_allocations, lacks_calls) = (lacks.allocations, lacks.calls);
                let [start_ns, end_ns] = [times.start, times.end].map(|it| capture.time(it));
                if start_ns >= end_ns || !(lacks_allocations || lacks_calls) {
                    return;
                }
                self.affected.entry(cause).or_default().insert(pid);
                if cause == GapCause::Late {
                    self.longest_delay_ns = self.longest_delay_ns.max(end_ns - start_ns);
                }
                let cause = cause.into();
                let gap =
                    schema::Gap { pid, start_ns, end_ns, cause, lacks_allocations, lacks_calls };
                capture.measured().gaps.push(gap);
            }
        }
    }

    /// The next processes that had begun to lose their probes by this time, and when that was.
    pub fn next_removal(&mut self, time_ns: u64) -> Option<(&FxHashSet<u32>, u64)> {
        let due =
            self.removals.iter_mut().find(|it| !it.is_applied && it.times.start <= time_ns)?;
        due.is_applied = true;
        Some((&due.pids, due.times.start))
    }

    /// Whether the event may have a sequel that went unseen.
    pub fn is_unreliable(&self, pid: u32, time_ns: u64) -> bool {
        self.removals
            .iter()
            .any(|it| it.is_applied && time_ns < it.times.end && it.pids.contains(&pid))
    }

    pub fn prune(&mut self, now_ns: u64) {
        self.removals
            .retain(|it| !it.is_applied || now_ns.saturating_sub(it.times.end) < HISTORY_NS);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.affected.iter().filter_map(|(cause, pids)| {
            let processes = counted(pids.len() as u64, "process");
            let mut sorted = Vec::from_iter(pids);
            sorted.sort_unstable();
            let more = (pids.len() > MAX_LISTED_PIDS).then(|| "…".to_owned());
            let shown = sorted.iter().take(MAX_LISTED_PIDS).map(|it| it.to_string()).chain(more);
            let named = format!("{processes} (pid {})", Vec::from_iter(shown).join(", "));
            Some(match cause {
                GapCause::Late => format!(
                    "{processes} began, or loaded a file, up to {} before the probes were in it: what happened until then is not counted. \
                     A command that hotwait launches has them from its start",
                    duration(self.longest_delay_ns)
                ),
                GapCause::Traced => format!(
                    "{named} had no probes while being debugged or traced, as they would break a debugger's breakpoints: \
                     the calls and allocations of that time are not counted"
                ),
                GapCause::Paused => format!(
                    "{named} had no probes while another process was being debugged or traced, as they would have hidden its breakpoints: \
                     the calls and allocations of that time are not counted"
                ),
                GapCause::LeaderEnded => format!(
                    "{named} had no probes once the main thread had ended, as the kernel ties them to it: \
                     the other threads' later calls and allocations are not counted"
                ),
                // Its own warning has the kernel's reason.
                GapCause::Refused => return None,
            })
        })
    }
}
