//! Asking a runtime for its names, on a thread of its own, so that the recording never waits.

use hotwait_runtimes::jit::{AttachMode, Compiler, ProcessRoot};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

const INTERVAL_NS: u64 = 1_000_000_000;
/// Snapshots take no more of a runtime's time than one part in this.
const SHARE: u64 = 100;
const LAST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// With the time that it took.
type Response = (Result<(), String>, u64);

pub struct SymbolRequests {
    compiler: &'static dyn Compiler,
    is_attached: bool,
    /// There have been stacks since the last request.
    is_wanted: bool,
    next_ns: u64,
    pending: Option<(Receiver<Response>, Instant)>,
    has_answered: bool,
    failure: Option<String>,
}

impl SymbolRequests {
    /// Through the channel that its settings have opened. Many programs end before the first request.
    pub fn launched(compiler: &'static dyn Compiler) -> Self {
        Self { is_attached: false, next_ns: now_ns() + INTERVAL_NS, ..Self::attached(compiler) }
    }

    pub fn attached(compiler: &'static dyn Compiler) -> Self {
        Self {
            compiler,
            is_attached: true,
            is_wanted: true,
            next_ns: 0,
            pending: None,
            has_answered: false,
            failure: None,
        }
    }

    pub fn mark_wanted(&mut self) {
        self.is_wanted = true;
    }

    /// Why it never answered. One that was launched has its map at exit to make up for that.
    pub fn refusal(&self, has_names: bool) -> Option<&str> {
        self.failure.as_deref().filter(|_| !self.has_answered && (self.is_attached || !has_names))
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns whether an answer has come.
    pub fn poll(&mut self, root: &ProcessRoot) -> bool {
        if let Some(answer) = self.pending.as_ref().and_then(|(it, _)| it.try_recv().ok()) {
            self.take(answer);
            return true;
        }
        if self.is_wanted && now_ns() >= self.next_ns {
            self.send_now(root);
        }
        false
    }

    pub fn send_now(&mut self, root: &ProcessRoot) {
        if self.is_busy() || self.next_ns == u64::MAX {
            return;
        }
        let ((sender, answer), root) = (mpsc::channel(), root.clone());
        let (compiler, may_signal) = (self.compiler, self.is_attached && !self.has_answered);
        let ask = move || {
            let started_ns = now_ns();
            let result =
                compiler.request_symbols(&root, may_signal).map_err(|error| format!("{error:#}"));
            let _ = sender.send((result, now_ns() - started_ns));
        };
        self.pending =
            std::thread::Builder::new().spawn(ask).ok().map(|_| (answer, Instant::now()));
        self.is_wanted = false;
    }

    pub fn wait(&mut self) {
        if let Some((answer, since)) = self.pending.take() {
            let answer = answer.recv_timeout(LAST_RESPONSE_TIMEOUT.saturating_sub(since.elapsed()));
            self.take(answer.unwrap_or((Err("it gave no answer in time".into()), 0)));
        }
    }

    pub fn release(self, root: &ProcessRoot) {
        if self.compiler.channel() == AttachMode::Stream {
            let root = root.clone();
            files::with_timeout(files::TIMEOUT, move || self.compiler.release(&root));
        }
    }

    fn take(&mut self, (result, took_ns): Response) {
        // A signal that opened no channel is not sent again.
        let is_over = self.compiler.channel() == AttachMode::Stream
            || result.is_err() && self.is_attached && !self.has_answered;
        // The first answer's time is mostly that of opening the channel.
        let interval_ns =
            if self.has_answered { INTERVAL_NS.max(SHARE * took_ns) } else { INTERVAL_NS };
        self.next_ns = if is_over { u64::MAX } else { now_ns() + interval_ns };
        self.has_answered |= result.is_ok();
        (self.pending, self.failure) = (None, result.err());
    }
}
