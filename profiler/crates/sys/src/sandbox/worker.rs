//! The parent's side: starting a worker, ending it, and counting what it uses.

use super::channel::Channel;
use crate::clock::process_cpu_ns;
use crate::procfs;
use anyhow::{Context, Result, bail};
use hotwait_text::printable_bytes;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const START_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 1024;

struct Usage {
    running: Vec<u32>,
    cpu_of_ended_ns: u64,
}

fn usage() -> MutexGuard<'static, Usage> {
    static USAGE: Mutex<Usage> = Mutex::new(Usage { running: Vec::new(), cpu_of_ended_ns: 0 });
    USAGE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The CPU time of all of this process's workers so far.
pub fn workers_cpu_ns() -> u64 {
    let usage = usage();
    usage.cpu_of_ended_ns + usage.running.iter().filter_map(|pid| process_cpu_ns(*pid)).sum::<u64>()
}

/// The same, with this process's own.
pub fn cpu_with_workers_ns() -> u64 {
    crate::clock::own_cpu_ns() + workers_cpu_ns()
}

/// The anonymous memory of those that are running.
pub fn workers_memory_bytes() -> u64 {
    usage().running.iter().filter_map(|pid| procfs::status_bytes(pid, "RssAnon")).sum()
}

/// It is killed when this is dropped, and when the thread that started it ends in any way.
pub struct Worker {
    pub channel: Channel,
    child: Child,
    output: PipeReader,
}

impl Worker {
    /// Runs this program again, as `name`, and returns once it is in the sandbox.
    pub fn spawn(name: &str, arguments: &[&str]) -> Result<Self> {
        let ((ours, theirs), (output, to_output)) = (UnixStream::pair()?, io::pipe()?);
        let channel = Channel::to_worker(ours, START_TIMEOUT)?;
        // That link leads to the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0(name)
            .args(arguments)
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(to_output.try_clone()?)
            .stderr(to_output)
            .spawn()
            .context("can't run /proc/self/exe")?;
        usage().running.push(child.id());
        let worker = Self { channel, child, output };
        match worker.channel.receive(0) {
            Ok(_) => Ok(worker),
            Err(_) => bail!("{}", worker.kill()),
        }
    }

    pub fn is_running(&self) -> bool {
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), only_look), Ok(None))
    }

    /// Returns the start of what it wrote, such as a panic's message, or else how it ended.
    pub fn kill(mut self) -> String {
        let (status, mut output) = (self.reap(), Vec::new());
        let _ = (&self.output).take(MAX_OUTPUT_BYTES).read_to_end(&mut output);
        let words = output.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let words: Vec<String> = words.map(printable_bytes).collect();
        if words.is_empty() { status } else { words.join(" ") }
    }

    fn reap(&mut self) -> String {
        let (pid, _) = (self.child.id(), self.child.kill());
        let mut usage = usage();
        if let Some(at) = usage.running.iter().position(|it| *it == pid) {
            usage.running.swap_remove(at);
            usage.cpu_of_ended_ns += process_cpu_ns(pid).unwrap_or(0);
        }
        drop(usage);
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.reap();
    }
}
