//! Warnings about runtimes, each said once for all the processes that it holds for.

use std::collections::{BTreeMap, BTreeSet};

const MAX_WARNINGS: usize = 5;
const MAX_PIDS: usize = 1000;

/// By runtime and text: the pids that each is about.
#[derive(Default)]
pub struct ProcessWarnings(BTreeMap<(&'static str, String), BTreeSet<u32>>);

impl ProcessWarnings {
    /// `what` is the rest of a sentence about the process.
    pub fn add(&mut self, runtime: &'static str, what: String, pid: u32) {
        let warning = (runtime, what);
        if self.0.len() < MAX_WARNINGS || self.0.contains_key(&warning) {
            let pids = self.0.entry(warning).or_default();
            pids.extend((pids.len() <= MAX_PIDS).then_some(pid));
        }
    }

    pub fn take_lines(&mut self) -> impl Iterator<Item = String> + use<> {
        std::mem::take(&mut self.0).into_iter().map(|((runtime, what), pids)| {
            let first = pids.first().copied().unwrap_or_default();
            match pids.len() {
                ..=1 => format!("{runtime} (pid {first}) {what}"),
                all if all > MAX_PIDS => format!("{runtime} (pid {first} and many more) {what}"),
                all => format!("{runtime} (pid {first} and {} more) {what}", all - 1),
            }
        })
    }
}
