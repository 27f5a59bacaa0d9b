//! Each thread's exact totals, for any stretch of the recording.

use super::focus::Focus;
use super::{Profile, overlap};
use bytemuck::{Pod, Zeroable};
use hotwait_capture::scaled;
use hotwait_capture::schema::{Thread, ThreadState, Totals};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Used {
    pub observed_ns: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
    pub discarded_ns: u64,
    pub probe_ns: u64,
    pub user_ticks_ns: u64,
    pub system_ticks_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub disk_read_bytes: u64,
    pub disk_written_bytes: u64,
}

type Fields = [u64; size_of::<Used>() / 8];

impl Used {
    fn of(totals: &Totals) -> Self {
        Self {
            observed_ns: if totals.summed_ns == 0 {
                totals.time_ns - totals.from_ns
            } else {
                totals.summed_ns
            },
            running_ns: totals.running_ns,
            runnable_ns: totals.runnable_ns,
            blocked_ns: totals.blocked_ns,
            discarded_ns: totals.discarded_ns,
            probe_ns: totals.probe_ns,
            user_ticks_ns: totals.user_ticks_ns,
            system_ticks_ns: totals.system_ticks_ns,
            minor_faults: totals.minor_faults,
            major_faults: totals.major_faults,
            voluntary_switches: totals.voluntary_switches,
            involuntary_switches: totals.involuntary_switches,
            read_bytes: totals.read_bytes,
            written_bytes: totals.written_bytes,
            disk_read_bytes: totals.disk_read_bytes,
            disk_written_bytes: totals.disk_written_bytes,
        }
    }

    /// Its own counts, with another's times.
    pub fn with_times_of(self, other: Self) -> Self {
        Self {
            minor_faults: self.minor_faults,
            major_faults: self.major_faults,
            voluntary_switches: self.voluntary_switches,
            involuntary_switches: self.involuntary_switches,
            read_bytes: self.read_bytes,
            written_bytes: self.written_bytes,
            disk_read_bytes: self.disk_read_bytes,
            disk_written_bytes: self.disk_written_bytes,
            ..other
        }
    }

    /// Field by field.
    pub fn combine(self, other: Self, how: impl Fn(u64, u64) -> u64) -> Self {
        let (ours, theirs): (Fields, Fields) = (bytemuck::cast(self), bytemuck::cast(other));
        bytemuck::cast::<Fields, _>(std::array::from_fn(|index| how(ours[index], theirs[index])))
    }
}

/// A pid, and the serial number of the leader that had it.
pub type ProcessKey = (u32, u64);

/// Tells the users of one pid apart.
pub struct Leaders(BTreeSet<ProcessKey>);

impl Leaders {
    pub fn of<'a>(threads: impl Iterator<Item = &'a Thread>) -> Self {
        Self(threads.filter(|it| it.pid == it.tid).map(|it| (it.pid, it.serial)).collect())
    }

    pub fn of_thread(&self, thread: &Thread) -> ProcessKey {
        self.at(thread.pid, thread.serial)
    }

    /// The last to have the pid when the thread with this serial number began.
    pub fn at(&self, pid: u32, serial: u64) -> ProcessKey {
        let before = self.0.range((pid, 0)..=(pid, serial)).next_back();
        before.or(self.0.range((pid, 0)..=(pid, u64::MAX)).next()).copied().unwrap_or((pid, 0))
    }
}

/// One thread's entries, in order of time. There is at least one.
pub struct Series<'a> {
    /// Under its last names, in the last cgroup that passes the filters.
    pub thread: u32,
    pub is_selected: bool,
    /// Its stays in the cgroups that pass the filters, each under its last names there.
    pub stays: Vec<(u32, Range<u64>)>,
    entries: Vec<&'a Totals>,
    end_ns: u64,
    identity: (u32, u64),
    focus: &'a Focus,
}

impl Series<'_> {
    /// Exact at the times of its entries, and spread evenly between them.
    pub fn between(&self, times: Range<u64>) -> Used {
        self.up_to(times.end).combine(self.up_to(times.start), u64::saturating_sub)
    }

    /// As [`Series::between`], for only what passes the filters.
    pub fn shown_between(&self, times: Range<u64>) -> Used {
        let parts = self.stays.iter().map(|(_, stay)| self.between(overlap(stay.clone(), &times)));
        let whole = parts.fold(Used::default(), |sum, part| sum.combine(part, u64::saturating_add));
        self.focus.narrow(self.identity, &times, whole)
    }

    /// The stretch in which it did anything.
    pub fn active(&self) -> Range<u64> {
        let last = self.entries[self.entries.len() - 1];
        let end_ns = if last.state() == ThreadState::Running { self.end_ns } else { last.time_ns };
        self.entries[0].from_ns..end_ns
    }

    /// From when it was first followed until it ended, or the capture did.
    pub fn life(&self) -> Range<u64> {
        let end_ns = if self.has_ended() {
            self.entries[self.entries.len() - 1].time_ns
        } else {
            self.end_ns
        };
        self.entries[0].from_ns..end_ns
    }

    pub fn has_ended(&self) -> bool {
        self.entries[self.entries.len() - 1].state() == ThreadState::Ended
    }

    pub fn parent_pid(&self) -> u32 {
        self.entries[0].parent_pid
    }

    /// The stretches over each of which its time is spread evenly.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let mut start_ns = self.entries[0].from_ns;
        let ends = self.entries.iter().map(|entry| entry.time_ns).chain([self.life().end]);
        ends.map(move |end_ns| std::mem::replace(&mut start_ns, end_ns)..end_ns)
            .filter(|it| !it.is_empty())
    }

    /// As first seen at or after the time.
    pub fn peak_rss_bytes(&self, time_ns: u64) -> u64 {
        let index = self.entries.partition_point(|entry| entry.time_ns < time_ns);
        self.entries[index.min(self.entries.len() - 1)].peak_rss_bytes
    }

    fn up_to(&self, time_ns: u64) -> Used {
        let time_ns = time_ns.min(self.end_ns);
        let index = self.entries.partition_point(|entry| entry.time_ns <= time_ns);
        let (before_ns, mut used) = match index.checked_sub(1) {
            Some(before) => (self.entries[before].time_ns, Used::of(self.entries[before])),
            None if time_ns <= self.entries[0].from_ns => return Used::default(),
            None => (self.entries[0].from_ns, Used::default()),
        };
        let since_ns = time_ns - before_ns;
        if let Some(after) = self.entries.get(index) {
            let part = |amount| scaled(amount, since_ns, after.time_ns - before_ns);
            return used.combine(Used::of(after), |from, to| match to.checked_sub(from) {
                Some(gain) => from + part(gain),
                None => from - part(from - to),
            });
        }
        match self.entries[index - 1].state() {
            ThreadState::Ended => return used,
            ThreadState::Running => used.running_ns += since_ns,
            ThreadState::Runnable => used.runnable_ns += since_ns,
            ThreadState::Blocked => used.blocked_ns += since_ns,
        }
        used.observed_ns += since_ns;
        used
    }
}

impl Profile {
    /// A thread's tid and serial number, which stay the same under other names and cgroups.
    pub fn identity_of(&self, thread: u32) -> (u32, u64) {
        (self.thread(thread).tid, self.thread(thread).serial)
    }

    pub(super) fn thread_series(&self) -> impl Iterator<Item = Series<'_>> {
        let mut by_thread = BTreeMap::<_, Vec<&Totals>>::new();
        for totals in &self.capture.totals {
            by_thread.entry(self.identity_of(totals.thread)).or_default().push(totals);
        }
        by_thread.into_iter().filter_map(|(identity, mut entries)| {
            entries.sort_by_key(|entry| entry.time_ns);
            let cgroup = |entry: &Totals| self.thread(entry.thread).cgroup;
            let (mut stays, mut start_ns) = (Vec::new(), 0);
            let mut all = entries.chunk_by(|a, b| cgroup(a) == cgroup(b)).peekable();
            while let Some(stay) = all.next() {
                let last = stay.last()?;
                let end_ns = all.peek().map_or(u64::MAX, |_| last.time_ns);
                if stay.iter().any(|entry| self.is_selected[entry.thread as usize]) {
                    stays.push((last.thread, start_ns..end_ns));
                }
                start_ns = end_ns;
            }
            let thread = stays.last().map_or(entries.last()?.thread, |(thread, _)| *thread);
            Some(Series {
                thread,
                is_selected: !stays.is_empty() && self.focus.keeps_thread(identity),
                stays,
                entries,
                end_ns: self.capture.part_of(thread).times.end,
                identity,
                focus: &self.focus,
            })
        })
    }
}
