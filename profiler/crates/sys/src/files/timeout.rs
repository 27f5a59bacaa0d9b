//! Giving up on a file system that hangs.

use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

/// The longest that the recording stands still for a file system.
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// Does work on files that may lie on a FUSE or network mount that hangs. `None` if it is not done
/// in time: its thread is then left behind.
pub fn with_timeout<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work())).ok()?;
    result.recv_timeout(timeout).ok()
}

/// The same for work that comes too often to start a thread each time.
#[derive(Default)]
pub struct TimeoutThread(Cell<Option<mpsc::Sender<Job>>>);

type Job = Box<dyn FnOnce() + Send>;

impl TimeoutThread {
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let jobs = self.0.take().or_else(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            let serve = move || queue.into_iter().for_each(|job| job());
            std::thread::Builder::new().spawn(serve).ok().map(|_| jobs)
        })?;
        let (sender, result) = mpsc::channel();
        jobs.send(Box::new(move || _ = sender.send(work()))).ok()?;
        let done = result.recv_timeout(TIMEOUT).ok()?;
        self.0.set(Some(jobs));
        Some(done)
    }
}
