//! Giving up on a file system that hangs.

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
