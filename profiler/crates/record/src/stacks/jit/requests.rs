//! Asking a runtime to publish its names, on a thread of its own, so that the recording never waits.

use hotwait_runtimes::jit::{Compiler, ProcessRoot};
use hotwait_sys::files;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SymbolRequest {
    compiler: &'static dyn Compiler,
    pending: Option<(Receiver<Result<(), String>>, Instant)>,
    pub refusal: Option<String>,
}

impl SymbolRequest {
    pub fn send(compiler: &'static dyn Compiler, root: &ProcessRoot) -> Self {
        let ((sender, answer), root) = (mpsc::channel(), root.clone());
        let ask = move || {
            let _ = sender.send(compiler.request_symbols(&root).map_err(|it| format!("{it:#}")));
        };
        let pending = std::thread::Builder::new().spawn(ask).ok().map(|_| (answer, Instant::now()));
        Self { compiler, pending, refusal: None }
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns whether the answer has just come.
    pub fn poll(&mut self) -> bool {
        let answer = self.pending.as_ref().and_then(|(it, _)| it.try_recv().ok());
        answer.map(|it| (self.pending, self.refusal) = (None, it.err())).is_some()
    }

    pub fn wait(&mut self) {
        if let Some((answer, since)) = self.pending.take() {
            let answer = answer.recv_timeout(RESPONSE_TIMEOUT.saturating_sub(since.elapsed()));
            self.refusal = answer.unwrap_or(Err("it gave no answer in time".into())).err();
        }
    }

    pub fn release(self, root: &ProcessRoot) {
        let root = root.clone();
        files::with_timeout(files::TIMEOUT, move || self.compiler.release(&root));
    }
}
