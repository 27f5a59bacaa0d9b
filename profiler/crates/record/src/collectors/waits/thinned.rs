//! The waits that got no stack: each thread's sum at a site is written with the stacks of its like.

use super::super::collector::{Sweep, SweepKind};
use super::super::threads::ThreadKey;
use super::lenders::{Lenders, Loan};
use super::sums::{Sum, Sums};
use super::tally::Tally;
use crate::capture::{CaptureBuilder, InUse};
use hotwait_capture::schema::Wait;
use hotwait_capture::{ThreadId, sum};
use hotwait_common::message::{Snapshot, ThreadInfo, snapshot};
use rustc_hash::FxHashMap;

/// A sum whose site has had no stack for this long is given up.
const LONGEST_WAIT_FOR_STACK_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub struct ThinnedWaits {
    pub sums: Sums,
    pub lenders: Lenders,
    /// They wait for the end of a sweep, or for their site's first stack.
    closed: Vec<(ThreadKey, ThreadId, Sum)>,
    /// Of the final sweeps, for the sums that come after those.
    last_seen: FxHashMap<u32, ThreadInfo>,
    /// When the last sweep began.
    swept_ns: u64,
}

impl ThinnedWaits {
    pub fn update(&mut self, found: &Snapshot, capture: &mut CaptureBuilder) {
        self.close(&found.thread, found.flags & (snapshot::LAST | snapshot::LEFT) == 0, capture);
        if found.time_ns >= capture.window.stop_ns {
            self.last_seen.insert(found.thread.tid, found.thread);
        }
    }

    pub fn end_sweep(&mut self, sweep: &Sweep, tally: &mut Tally, capture: &mut CaptureBuilder) {
        self.swept_ns = capture.time(sweep.started_ns);
        self.write(tally, capture);
        if sweep.kind != SweepKind::Final {
            tally.without_stack_ns += self.sums.end_sweep();
            self.lenders.end_sweep(self.swept_ns);
        }
    }

    pub fn mark(&self, in_use: &mut InUse) {
        in_use.threads.extend(self.closed.iter().map(|(_, thread, _)| thread));
        self.lenders.waits().for_each(|wait| in_use.add_wait(*wait));
    }

    pub fn flush(&mut self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        for tid in self.sums.tids() {
            match self.last_seen.remove(&tid) {
                Some(thread) => self.close(&thread, false, capture),
                None => {
                    tally.without_stack_ns += sum(self.sums.take(tid, false).map(|it| it.weight_ns))
                }
            }
        }
        self.write(tally, capture);
        tally.without_stack_ns += sum(self.closed.drain(..).map(|it| it.2.weight_ns));
    }

    fn close(&mut self, thread: &ThreadInfo, goes_on: bool, capture: &mut CaptureBuilder) {
        let (key, mut id) = (ThreadKey::of(thread), None);
        for sum in self.sums.take(thread.tid, goes_on) {
            self.closed.push((key, *id.get_or_insert_with(|| capture.thread(thread)), sum));
        }
    }

    fn write(&mut self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        // Rows that are alike pack better side by side.
        self.closed.sort_unstable_by_key(|(_, id, sum)| (sum.site, *id, sum.range.start_ns));
        for closed @ (key, id, sum) in std::mem::take(&mut self.closed) {
            let times = capture.time(sum.range.start_ns)..capture.time(sum.range.end_ns);
            let loans = self.lenders.lend(key, sum.site, &times, sum.weight_ns);
            if loans.is_empty() && times.end + LONGEST_WAIT_FOR_STACK_NS > self.swept_ns {
                self.closed.push(closed);
            } else if loans.is_empty() {
                tally.without_stack_ns += sum.weight_ns;
            }
            for Loan { wait, is_incomplete, weight_ns, borrowed_ns } in loans {
                let wait = Wait {
                    thread: id.0,
                    start_ns: times.start,
                    span_ns: (times.end - times.start).max(1),
                    length_ns: sum.length_ns,
                    longest_ns: if sum.longest_ns > sum.length_ns { sum.longest_ns } else { 0 },
                    sampled_weight_ns: weight_ns,
                    sample_weight_ns: Some((sum.variance / sum.weight_ns as f64) as u64),
                    borrowed_ns,
                    ..wait
                };
                tally.write(wait, is_incomplete, capture);
            }
        }
    }
}
