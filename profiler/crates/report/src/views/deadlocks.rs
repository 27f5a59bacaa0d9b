//! The cycles of threads that wait for each other.

use super::thread_info::ThreadInfo;
use crate::model::{ClassifiedWait, Moment, Profile, Step, WaitKind};
use hotwait_capture::schema::Wait;
use hotwait_text::printable;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_SHOWN: usize = 10;
const FRAMES_SHOWN: usize = 8;

#[derive(Serialize)]
pub struct Deadlock {
    pub start_us: Moment,
    /// Each waits for the next, and the last for the first.
    pub threads: Vec<StuckThread>,
}

#[derive(Serialize)]
pub struct StuckThread {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub kind: String,
    /// Its variable, if it has one with a name.
    pub lock: Option<String>,
    pub place: String,
    pub stack: Vec<String>,
    #[serde(skip)]
    callers: Vec<String>,
}

/// Those that these waits lead into, the earliest first.
pub fn find(profile: &Profile, waits: &[ClassifiedWait]) -> Vec<Deadlock> {
    // A history also has those that are over.
    let may_be_in_one =
        |it: &&ClassifiedWait| it.wait.is_open || profile.capture.recording.is_summed;
    let open = Vec::from_iter(waits.iter().filter(may_be_in_one).cloned());
    let mut found = BTreeMap::<Vec<(u32, u64)>, Deadlock>::new();
    profile.split_by_cause(&open, |_, part| {
        let Some(mut cycle) = profile.cycle(part.chain) else { return };
        let identity = |it: &&Step| profile.identity_of(it.wait.thread_id());
        let least = (0..cycle.len()).min_by_key(|at| identity(&cycle[*at])).unwrap_or(0);
        cycle.rotate_left(least);
        let start_us = profile.moment(part.times.start);
        let deadlock =
            found.entry(cycle.iter().map(identity).collect()).or_insert_with(|| Deadlock {
                start_us: start_us.clone(),
                threads: cycle
                    .iter()
                    .map(|it| {
                        StuckThread::of(profile, &it.wait, it.kind.unwrap_or(WaitKind::Other))
                    })
                    .collect(),
            });
        if start_us.us < deadlock.start_us.us {
            deadlock.start_us = start_us;
        }
    });
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by_key(|it| it.start_us.us);
    found
}

impl StuckThread {
    fn of(profile: &Profile, wait: &Wait, kind: WaitKind) -> Self {
        let stack = wait.stack_id();
        let frames = profile.program_frames(stack, kind).into_iter().rev().take(FRAMES_SHOWN);
        Self {
            thread: ThreadInfo::of(profile, wait.thread_id()),
            kind: kind.name(),
            lock: profile.lock_variable(wait).map(str::to_owned),
            place: profile.call_site(stack, kind),
            stack: profile.stack_in_process(wait.thread_id(), stack),
            callers: frames.map(|it| profile.names()[it].text.clone()).collect(),
        }
    }
}

impl Deadlock {
    pub fn sentence(&self) -> String {
        let threads =
            self.threads.iter().map(|it| format!("{} in {}", it.thread.label(), it.place));
        let verb = if self.threads.len() == 1 { "waits for itself" } else { "wait for each other" };
        printable(&format!("Deadlock: {} {verb}.", Vec::from_iter(threads).join(" and ")))
    }
}

pub fn write(deadlocks: &[Deadlock], out: &mut dyn Write) -> io::Result<()> {
    for Deadlock { start_us, threads } in deadlocks.iter().take(MAX_SHOWN) {
        writeln!(out, "\n[deadlock] from {}", start_us.label)?;
        for (it, next) in threads.iter().zip(threads.iter().cycle().skip(1)) {
            let lock = it.lock.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            let line = format!(
                "{} waits for {}: {}{lock}",
                it.thread.label(),
                next.thread.label(),
                it.kind
            );
            let callers =
                if it.callers.is_empty() { it.place.clone() } else { it.callers.join(" ← ") };
            writeln!(out, "  {}\n      in {}", printable(&line), printable(&callers))?;
        }
    }
    match deadlocks.len().saturating_sub(MAX_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more deadlocks, which --format json lists"),
    }
}
