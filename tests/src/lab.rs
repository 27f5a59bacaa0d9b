//! One test's folder, and running things in it.

use crate::asserts::assert_near;
use crate::exclusion::Guard;
use crate::finished::Finished;
use crate::folded::Folded;
use crate::memory::{children, resident_with_workers};
use crate::paths::{hotwait, workload};
use crate::running::Running;
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A test makes just one, before all else.
pub struct Lab {
    folder: tempfile::TempDir,
    _guard: Guard,
}

impl Default for Lab {
    fn default() -> Self {
        Self::inside(&env::temp_dir())
    }
}

impl Lab {
    pub fn inside(parent: &Path) -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "the end-to-end tests load real probes, which takes root: run `cargo xtask test`, which uses sudo"
        );
        let guard = Guard::for_this_test();
        Self { folder: tempfile::tempdir_in(parent).unwrap(), _guard: guard }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Lets any user work here, with a copy of hotwait as `./hotwait`.
    pub fn open_to_all(&self) {
        std::fs::set_permissions(&self.folder, PermissionsExt::from_mode(0o777)).unwrap();
        self.copy_program(&hotwait(), "hotwait");
    }

    /// Another process does the writing. A file that this one had open could be inherited by another
    /// test's child, and would fail to run with "Text file busy".
    pub fn copy_program(&self, program: &Path, name: impl AsRef<Path>) {
        Running::start(self.command("cp").arg(program).arg(self.path(name))).finish().ok();
    }

    /// hotwait and the workloads are on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let ours =
            [hotwait(), workload("busy")].map(|program| program.parent().unwrap().to_owned());
        let path = env::join_paths(
            ours.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())),
        );
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("PATH", path.unwrap()).stdin(Stdio::null());
        command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("DEBUGINFOD_URLS");
        // Or an agent would send its profiles to the developer's own collector.
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"))
        {
            command.env_remove(name);
        }
        command
    }

    /// The words of a line, split at spaces.
    fn words(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().unwrap());
        command.args(words);
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.words(line))
    }

    pub fn run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    /// Also returns the peak of the resident bytes of that hotwait and its workers together.
    pub fn run_with_peak(&self, line: &str) -> (Finished, u64) {
        let mut time = self.start(&format!("/usr/bin/time -o peak -f %M {line}"));
        let mut peak = 0;
        time.poll(|time| {
            peak = children(time.pid()).into_iter().map(resident_with_workers).fold(peak, u64::max);
            time.status()
        });
        // The kernel's own figure misses no moment, but is that of the largest process alone.
        let text = std::fs::read_to_string(self.path("peak")).unwrap();
        let kilobytes: u64 = text.lines().last().unwrap().parse().unwrap();
        (time.finish(), peak.max(kilobytes << 10))
    }

    pub fn shell(&self, script: &str) -> Finished {
        Running::start(self.command("sh").args(["-ec", script])).finish()
    }

    /// Runs a script in which mounts are private.
    pub fn shell_with_own_mounts(&self, script: &str) -> Finished {
        Running::start(self.command("unshare").args(["-m", "sh", "-ec", script])).finish()
    }

    /// Runs a script that sees only its own processes and mounts. In it, `record FLAGS` returns once a
    /// recorder's probes are attached, and `stop` ends that recording.
    pub fn isolated(&self, script: &str) -> Finished {
        self.start_isolated(script).finish()
    }

    pub fn start_isolated(&self, script: &str) -> Running {
        let script = format!(
  "record() {{ rm -f log; hotwait record \"$@\" 2>log & recorder=$!; await grep -qs ^Recording log; }}
  await() {{ until \"$@\"; do kill -0 ${{recorder:-$$}} || {{ cat log >&2; exit 1; }}; sleep 0.05; done; }}
  stop() {{ kill $recorder; wait $recorder; recorder=; cat log >&2; }}
  {script}"
 );
        Running::start(self.command("unshare").args(["-pf", "--mount-proc", "sh", "-ec", &script]))
    }

    /// `arguments` are those of `hotwait record`.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Recorded<'_> {
        self.recorded(self.run(&format!("hotwait record {arguments}")))
    }

    /// Returns once the probes are attached.
    pub fn start_recording(&self, arguments: &str) -> Running {
        let mut recorder = self.start(&format!("hotwait record {arguments}"));
        recorder.await_line("Recording");
        recorder
    }

    /// The capture that a recorder has left under the default name.
    #[track_caller]
    pub fn recorded(&self, run: Finished) -> Recorded<'_> {
        Recorded { lab: self, run: run.ok() }
    }
}

pub struct Recorded<'a> {
    lab: &'a Lab,
    pub run: Finished,
}

impl Recorded<'_> {
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Finished {
        self.lab.run(&format!("hotwait report {arguments}")).ok()
    }

    /// `view` may be followed by filters.
    #[track_caller]
    pub fn folded(&self, view: &str) -> Folded {
        Folded::parse(&self.report(&format!("--format folded --view {view}")).stdout)
    }

    #[track_caller]
    pub fn json(&self, view: &str) -> serde_json::Value {
        serde_json::from_str(&self.report(&format!("--format json --view {view}")).stdout).unwrap()
    }

    #[track_caller]
    pub fn measured(&self, name: &str) -> u64 {
        self.run.measured(name)
    }

    /// As [`assert_near`], for running time. That holds what a hypervisor steals from a thread, and
    /// the thread's own clock does not.
    #[track_caller]
    pub fn assert_ran(&self, what: &str, found_us: u64, truth_us: u64, percent: u64) {
        let stolen_us = self.json("summary")["host"]["steal_us"].as_u64().unwrap_or(0);
        let excess_us = found_us.saturating_sub(truth_us);
        assert_near(what, found_us - excess_us.min(stolen_us), truth_us, percent);
    }
}
