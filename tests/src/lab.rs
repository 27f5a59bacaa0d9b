//! One test's folder, and running things in it.

use crate::{Folded, Running, assert_near};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Workloads time themselves, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());

pub fn hotwait() -> PathBuf {
    let beside_tests = || env::current_exe().unwrap().parent().unwrap().with_file_name("hotwait");
    let program = env::var_os("HOTWAIT").map_or_else(beside_tests, PathBuf::from);
    assert!(program.is_file(), "{} is not built: run `cargo xtask test`", program.display());
    program
}

pub fn workload(name: &str) -> PathBuf {
    let program =
        Path::new(&env::var_os("HOTWAIT_WORKLOADS").unwrap_or(env!("OUT_DIR").into())).join(name);
    assert!(
        program.is_file(),
        "the compiler for `{name}` is missing: `cargo xtask test` installs it"
    );
    program
}

/// The folder of one of conda-forge's runtimes, such as `python-3.13`.
pub fn runtime(name: &str) -> PathBuf {
    let folder = Path::new(&env::var_os("HOTWAIT_RUNTIMES").unwrap_or_default()).join(name);
    assert!(folder.is_dir(), "{name} is missing: `cargo xtask test` installs it");
    folder
}

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub struct Lab {
    folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// Asserts the status, and that stderr says all of these things and has no panic in it.
    #[track_caller]
    pub fn assert(&self, status: i32, said: &[&str]) {
        let says_all = said.iter().all(|words| self.stderr.contains(words));
        assert!(
            self.status == status && says_all && !self.stderr.contains("panicked"),
            "not {status} and {said:?}: {self:#?}"
        );
    }

    /// But for that of missed ticks, which any busy hypervisor brings.
    pub fn warnings(&self) -> usize {
        let warnings = self.stderr.lines().filter(|line| line.starts_with("warning"));
        warnings.filter(|line| !line.contains("of the clock's ticks")).count()
    }

    /// What the workload printed under this name.
    #[track_caller]
    pub fn measured(&self, name: &str) -> u64 {
        let value = self
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }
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
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { folder: tempfile::tempdir_in(parent).unwrap(), _turn: turn }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Lets any user work here, with a copy of hotwait as `./hotwait`.
    pub fn open_to_all(&self) {
        std::fs::set_permissions(&self.folder, PermissionsExt::from_mode(0o777)).unwrap();
        std::fs::copy(hotwait(), self.path("hotwait")).unwrap();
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
        let script = format!(
  "record() {{ rm -f log; hotwait record \"$@\" 2>log & recorder=$!; await grep -qs ^Recording log; }}
  await() {{ until \"$@\"; do kill -0 ${{recorder:-$$}} || {{ cat log >&2; exit 1; }}; sleep 0.05; done; }}
  stop() {{ kill $recorder; wait $recorder; recorder=; cat log >&2; }}
  {script}"
 );
        Running::start(self.command("unshare").args(["-pf", "--mount-proc", "sh", "-ec", &script]))
            .finish()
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
