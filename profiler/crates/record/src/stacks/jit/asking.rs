//! Asking a runtime for its names, on a thread of its own, so that the recording never waits.

use hotwait_runtimes::jit::{Channel, Compiler, ProcessRoot};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

const PAUSE_NS: u64 = 1_000_000_000;
/// Snapshots take no more of a runtime's time than one part in this.
const SHARE: u64 = 100;
const LAST_ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// With the time that it took.
type Answer = (Result<(), String>, u64);

pub struct Asking {
    compiler: &'static dyn Compiler,
    is_attached: bool,
    /// There have been stacks since the last question.
    wants_news: bool,
    next_ns: u64,
    pending: Option<(Receiver<Answer>, Instant)>,
    has_answered: bool,
    failure: Option<String>,
}

impl Asking {
    /// Through the channel that its settings have opened. Many programs end before the first question.
    pub fn launched(compiler: &'static dyn Compiler) -> Self {
        Self { is_attached: false, next_ns: now_ns() + PAUSE_NS, ..Self::attached(compiler) }
    }

    pub fn attached(compiler: &'static dyn Compiler) -> Self {
        Self {
            compiler,
            is_attached: true,
            wants_news: true,
            next_ns: 0,
            pending: None,
            has_answered: false,
            failure: None,
        }
    }

    pub fn want_news(&mut self) {
        self.wants_news = true;
    }

    /// Why it never answered. One that was launched has its map at exit to make up for that.
    pub fn refusal(&self, has_names: bool) -> Option<&str> {
        self.failure.as_deref().filter(|_| !self.has_answered && (self.is_attached || !has_names))
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns whether an answer has come.
    pub fn keep_up(&mut self, home: &ProcessRoot) -> bool {
        if let Some(answer) = self.pending.as_ref().and_then(|(it, _)| it.try_recv().ok()) {
            self.take(answer);
            return true;
        }
        if self.wants_news && now_ns() >= self.next_ns {
            self.ask_now(home);
        }
        false
    }

    pub fn ask_now(&mut self, home: &ProcessRoot) {
        if self.is_busy() || self.next_ns == u64::MAX {
            return;
        }
        let ((sender, answer), home) = (mpsc::channel(), home.clone());
        let (compiler, may_signal) = (self.compiler, self.is_attached && !self.has_answered);
        let ask = move || {
            let started_ns = now_ns();
            let result = compiler.ask(&home, may_signal).map_err(|error| format!("{error:#}"));
            let _ = sender.send((result, now_ns() - started_ns));
        };
        self.pending =
            std::thread::Builder::new().spawn(ask).ok().map(|_| (answer, Instant::now()));
        self.wants_news = false;
    }

    pub fn wait(&mut self) {
        if let Some((answer, since)) = self.pending.take() {
            let answer = answer.recv_timeout(LAST_ANSWER_WITHIN.saturating_sub(since.elapsed()));
            self.take(answer.unwrap_or((Err("it gave no answer in time".into()), 0)));
        }
    }

    pub fn release(self, home: &ProcessRoot) {
        if self.compiler.channel() == Channel::Stream {
            let home = home.clone();
            files::with_timeout(files::TIMEOUT, move || self.compiler.release(&home));
        }
    }

    fn take(&mut self, (result, took_ns): Answer) {
        // A signal that opened no channel is not sent again.
        let is_over = self.compiler.channel() == Channel::Stream
            || result.is_err() && self.is_attached && !self.has_answered;
        // The first answer's time is mostly that of opening the channel.
        let pause_ns = if self.has_answered { PAUSE_NS.max(SHARE * took_ns) } else { PAUSE_NS };
        self.next_ns = if is_over { u64::MAX } else { now_ns() + pause_ns };
        self.has_answered |= result.is_ok();
        (self.pending, self.failure) = (None, result.err());
    }
}
