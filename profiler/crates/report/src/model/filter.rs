//! The filters: which threads, waits and times are shown.

use super::wait_kind::WaitKind;
use anyhow::Result;
use hotwait_capture::schema::{Cgroup, Container, Thread};
use hotwait_capture::{Capture, DAY_NS, RecordingSpan, TimeSpec};
use hotwait_text::failure::wrong_call;
use hotwait_text::{date, decode_os, duration};
use regex::Regex;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The kernel keeps this much of a task's name.
const NAME_BYTES: usize = 15;

/// An empty list lets everything through.
#[derive(Clone, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub names: Vec<Vec<u8>>,
    pub containers: Vec<String>,
    pub pods: Vec<String>,
    pub cgroups: Vec<PathBuf>,
    pub wait_kinds: Vec<WaitKind>,
    pub min_wait_ns: u64,
    /// `None` leaves it to the view.
    pub shows_idle: Option<bool>,
    pub from: Option<TimeSpec>,
    pub to: Option<TimeSpec>,
    pub focus: Vec<Regex>,
    pub exclude: Vec<Regex>,
}

impl Filter {
    /// Whether each of `threads` passes.
    pub(super) fn selection<'a>(
        &self,
        capture: &'a Capture,
        threads: impl Iterator<Item = &'a Thread>,
    ) -> Result<Vec<bool>> {
        let around = |cgroup: &'a Cgroup| cgroup.container.iter().chain(&cgroup.enclosing);
        let all: Vec<&Container> = capture.cgroups.iter().flat_map(around).collect();
        let (mut containers, mut pods) = (Vec::new(), BTreeSet::new());
        for word in &self.containers {
            let found = Container::matching(word, &all, |it| it).into_iter().copied();
            // One that was started again has another id under the same name.
            only_one("container", word, found.clone().map(Container::label).collect())?;
            containers.extend(found);
        }
        for word in &self.pods {
            let found = all.iter().filter(|it| it.is_in_pod(word));
            pods.extend(only_one("pod", word, found.map(|it| it.pod.clone()).collect())?);
        }
        let passes = |cgroup: &'a Cgroup| {
            (self.containers.is_empty() || around(cgroup).any(|it| containers.contains(&it)))
                && (self.pods.is_empty() || around(cgroup).any(|it| pods.contains(&it.pod)))
                && (self.cgroups.is_empty()
                    || self.cgroups.iter().any(|top| is_beneath(&cgroup.path, top)))
        };
        let passed: Vec<bool> = capture.cgroups.iter().map(passes).collect();
        let is_inside = |thread: &Thread| {
            thread.cgroup.map_or(!self.asks_for_cgroups(), |it| passed[it as usize])
        };
        Ok(threads.map(|it| self.selects(it) && is_inside(it)).collect())
    }

    pub(super) fn asks_for_cgroups(&self) -> bool {
        !(self.containers.is_empty() && self.pods.is_empty() && self.cgroups.is_empty())
    }

    fn selects(&self, thread: &Thread) -> bool {
        let is_named = |name: &Vec<u8>| {
            let cut = &name[..name.len().min(NAME_BYTES)];
            cut == thread.process_name || cut == thread.thread_name || *name == thread.process_name
        };
        (self.pids.is_empty() || self.pids.contains(&thread.pid))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.names.is_empty() || self.names.iter().any(is_named))
    }

    pub(super) fn range(&self, capture: &Capture) -> Result<Range<u64>> {
        // Of merged captures, the first that had not ended by then.
        let in_spans = |since_start: &dyn Fn(&RecordingSpan) -> u64| {
            let mut times = capture
                .spans
                .iter()
                .map(|it| (it.times.start.saturating_add(since_start(it)), it.times.end));
            times.find(|(ns, end_ns)| ns < end_ns).map_or(capture.end_ns.max(1), |(ns, _)| ns)
        };
        let resolve = |time| match time {
            TimeSpec::SinceStart { ns } => ns,
            TimeSpec::BeforeEnd { ns } => capture.end_ns.saturating_sub(ns),
            TimeSpec::TimeOfDay { ns } => in_spans(&|it| {
                since_start(
                    ns,
                    it.recording.start_local_ns() % DAY_NS,
                    it.times.end - it.times.start,
                )
            }),
            TimeSpec::Date { local_ns } => {
                in_spans(&|it| local_ns.saturating_sub(it.recording.start_local_ns()))
            }
            TimeSpec::Unix { ns } => in_spans(&|it| ns.saturating_sub(it.recording.start_unix_ns)),
        };
        let (from, to) = (self.from.map_or(0, resolve), self.to.map_or(u64::MAX, resolve));
        if from >= to || from > 0 && from >= capture.end_ns {
            return Err(wrong_call(format!(
                "--from and --to leave nothing of the recording\n  It began at {} and lasted {}: give \
                 a time range inside that. A time such as -10m counts back from its end.",
                date(capture.recording.start_local_ns()),
                duration(capture.end_ns)
            )));
        }
        Ok(from..to.min(capture.end_ns))
    }
}

fn only_one(kind: &str, word: &str, mut found: BTreeSet<String>) -> Result<Option<String>> {
    if found.len() > 1 {
        return Err(hotwait_text::failure::ambiguous(kind, word, found.into_iter()));
    }
    Ok(found.pop_first())
}

/// `top` is a cgroup's path, the last names of that, or its directory.
fn is_beneath(path: &[u8], top: &Path) -> bool {
    let path = Path::new(OsStr::from_bytes(path));
    let Ok(in_mounts) = top.strip_prefix("/sys/fs/cgroup") else {
        return path.ancestors().any(|it| it.ends_with(top));
    };
    // On a hybrid host, the first name is the hierarchy's.
    let first = decode_os(in_mounts.iter().next().unwrap_or_default());
    let in_hierarchy = in_mounts
        .strip_prefix(&*first)
        .ok()
        .filter(|_| hotwait_capture::cgroup::is_hierarchy_name(&first));
    [in_mounts]
        .into_iter()
        .chain(in_hierarchy)
        .any(|top| path.starts_with(Path::new("/").join(top)))
}

/// A time of day outside the recording counts as before or after it, whichever is nearer.
fn since_start(time_of_day_ns: u64, started_ns: u64, length_ns: u64) -> u64 {
    let later_ns = (time_of_day_ns + DAY_NS - started_ns) % DAY_NS;
    if later_ns.saturating_sub(length_ns) <= DAY_NS - later_ns { later_ns } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    #[test]
    fn a_cgroup_is_named_by_its_path_its_end_or_its_directory() {
        let holds = |top: &str| is_beneath(b"/system.slice/web.service/worker", Path::new(top));
        assert!(
            [
                "/",
                "/system.slice/",
                "web.service",
                "/sys/fs/cgroup/system.slice",
                "/sys/fs/cgroup/cpu,cpuacct/system.slice"
            ]
            .into_iter()
            .all(holds)
        );
        assert!(
            ![
                "/web.service",
                "/system",
                "/sys/fs/cgroup/user.slice",
                "/sys/fs/cgroup/unified/init.scope"
            ]
            .into_iter()
            .any(holds)
        );
    }

    #[test]
    fn a_time_of_day_is_placed_across_midnight() {
        let seconds = |at: u64| {
            let started_ns = DAY_NS - 10 * SECOND_NS;
            since_start(at * SECOND_NS, started_ns, 60 * SECOND_NS) / SECOND_NS
        };
        assert_eq!([86_395, 5, 600, 86_000].map(seconds), [5, 15, 610, 0]);
    }
}
