//! A process that a test has started, and that ends with the test.

use crate::finished::Finished;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Running {
    child: Child,
    /// Files rather than pipes, so that nothing blocks on a reader.
    outputs: [File; 2],
    has_ended: bool,
    timeout: Duration,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(outputs[0].try_clone().unwrap()).stderr(outputs[1].try_clone().unwrap());
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        let child = child
            .unwrap_or_else(|error| panic!("can't start {:?}: {error}", command.get_program()));
        Self { child, outputs, has_ended: false, timeout: TIMEOUT }
    }

    /// For what takes longer than any test.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn send_line(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Waits until a line of stdout or stderr starts so, and returns the rest of it.
    pub fn await_line(&mut self, start: &str) -> String {
        self.poll(|running| {
            let has_ended = running.status().is_some();
            let outputs = running.output();
            // A line may be written in pieces.
            let lines = outputs.iter().flat_map(|it| it.split_inclusive('\n'));
            let rest = lines
                .filter_map(|it| it.strip_suffix('\n'))
                .find_map(|line| line.strip_prefix(start));
            assert!(
                rest.is_some() || !has_ended,
                "it ended without saying {start}:\n{}",
                outputs.join("\n")
            );
            rest.map(str::to_owned)
        })
    }

    /// Waits until a line starts in one of two ways, and returns whether it is the first.
    pub fn await_either(&mut self, first: &str, second: &str) -> bool {
        self.poll(|running| {
            let output = running.output().join("\n");
            let line = output.lines().find(|it| it.starts_with(first) || it.starts_with(second));
            line.map(|it| it.starts_with(first))
        })
    }

    /// Ends a recording, as a user would.
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::SIGINT);
        self.finish()
    }

    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let status = self.poll(Self::status);
        let [stdout, stderr] = self.output();
        Finished { status, stdout, stderr }
    }

    pub(crate) fn status(&mut self) -> Option<i32> {
        let status = self.child.try_wait().unwrap()?;
        self.has_ended = true;
        status.code().or(status.signal().map(|signal| -signal))
    }

    pub(crate) fn output(&self) -> [String; 2] {
        self.outputs.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).unwrap();
            String::from_utf8(bytes).expect("hotwait writes UTF-8")
        })
    }

    /// Tries until it gives something.
    pub fn poll<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(result) = attempt(self) {
                return result;
            }
            assert!(started.elapsed() < self.timeout, "it hangs:\n{}", self.output().join("\n"));
            // Most commands take a few milliseconds.
            let pause = started.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(20)));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been waited for, its number may be another's.
        if !self.has_ended {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
