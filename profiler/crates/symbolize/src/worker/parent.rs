//! What the worker asks of hotwait, and tells it, in the midst of a task.

use crate::protocol::{self, FileId, Link, Progress};
use anyhow::Result;
use hotwait_sys::sandbox::Channel;
use std::fs::File;

/// A fuzzer has none. A channel that breaks is noticed when the answer is sent.
#[derive(Clone, Copy)]
pub struct Parent<'a>(pub Option<&'a Channel>);

impl Parent<'_> {
    pub fn is_sandboxed(self) -> bool {
        self.0.is_some()
    }

    pub fn tell(self, progress: &Progress) {
        let _ = self.0.map(|channel| protocol::send(channel, progress));
    }

    /// What `read` makes of the first of hotwait's candidates that it accepts.
    pub fn find<T>(
        self,
        from: FileId,
        link: Link,
        mut read: impl FnMut(&File) -> Result<T>,
    ) -> Option<T> {
        self.tell(&Progress::Find(from, link));
        loop {
            let result = read(&self.0?.receive(0).ok()?.1?);
            let verdict = result.as_ref().map(drop).map_err(|error| format!("{error:#}"));
            self.tell(&Progress::Checked(verdict));
            if result.is_ok() {
                return result.ok();
            }
        }
    }
}
