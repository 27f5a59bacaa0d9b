//! What the recorder and its two threads all see.

use super::plan::{Findings, Timer};
use hotwait_capture::schema::{Untimed, UntimedReason};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

#[derive(Default)]
pub struct Shared {
    found: Mutex<Found>,
    pub stop_ns: OnceLock<u64>,
}

#[derive(Default)]
pub struct Found {
    pub timers: Vec<Timer>,
    pub has_too_many: bool,
    pub in_go: Option<Untimed>,
}

impl Shared {
    pub fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn publish(&self, findings: &Findings) {
        let in_go = findings.untimed.iter().find(|it| it.fate() == UntimedReason::InGo).cloned();
        *self.found() =
            Found { timers: findings.timers.clone(), has_too_many: findings.has_too_many, in_go };
    }

    pub fn stop_ns(&self) -> Option<u64> {
        self.stop_ns.get().copied()
    }
}
