//! Says what is going on while it takes long, and only on a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn during<T>(what: &str, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let (working, done) = channel::<()>();
    let spin = move || {
        let is_late = |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        if !is_late(DELAY) {
            return;
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_elapsed(DELAY)
            .with_message(what.to_owned());
        let set = |shown| *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = shown;
        set(Some(bar.clone()));
        while is_late(TICK) {
            bar.tick();
        }
        bar.finish_and_clear();
        set(None);
    };
    std::thread::scope(|scope| {
        // The work is no worse off without it.
        let _ = std::thread::Builder::new().spawn_scoped(scope, spin);
        let result = work();
        drop(working);
        result
    })
}

/// Takes the line away while something else is written to the terminal.
pub fn aside(write: impl FnOnce()) {
    match &*SHOWN.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
