//! A process's own view of the machine: its root, its pid and its user. Its files and sockets are
//! reached only through that, and believed only if they are its own.

use anyhow::{Context, Result, bail, ensure};
use hotwait_sys::clock::time_of;
use hotwait_sys::files;
use hotwait_sys::procfs;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// A process's start and a file's change are both noted by coarse clocks.
const CLOCKS_DIFFER_NS: u64 = 30_000_000;
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
const TMP: &str = "/tmp";
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ProcessRoot {
    pub pid: u32,
    /// In its own PID namespace.
    pub inner_pid: u32,
    pub user: u32,
    /// Since boot, as /proc has it.
    pub start_ticks: u64,
    start_ns: u64,
    root: Arc<File>,
    /// Once a container has ended, its root leads to no other mount.
    tmp: Option<Arc<File>>,
}

impl ProcessRoot {
    pub fn of(pid: u32) -> Result<Self> {
        let handle =
            |name| files::open_path(Path::new(&format!("/proc/{pid}/{name}"))).map(Arc::new);
        let last_number = |name| {
            let numbers = procfs::status_field(pid, name).context("it has ended")?;
            anyhow::Ok(numbers.split_whitespace().next_back().unwrap_or_default().parse()?)
        };
        let (start_ticks, start_ns) = procfs::start_of(pid).context("it has ended")?;
        let root = handle("root")?;
        Ok(Self {
            pid,
            inner_pid: last_number("NSpid")?,
            user: last_number("Uid")?,
            start_ticks,
            start_ns,
            tmp: files::open_path_in(&root, Path::new(TMP)).ok().map(Arc::new),
            root,
        })
    }

    /// As it was when the process started. It never reaches a capture.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let file = files::open_path(Path::new(&format!("/proc/{}/environ", self.pid))).ok()?;
        let all = files::read_at_most(&file, MAX_ENVIRONMENT_BYTES).ok()?;
        let mut entries = all.split(|byte| *byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|it| OsStr::from_bytes(it).into())
    }

    /// A guess, for a descendant that ended before it could be looked at.
    pub fn for_descendant(&self, pid: u32) -> Self {
        Self { pid, inner_pid: pid, start_ticks: 0, ..self.clone() }
    }

    pub fn is_alive(&self) -> bool {
        procfs::start_of(self.pid).is_some_and(|(ticks, _)| ticks == self.start_ticks)
    }

    pub fn handle(&self, path: impl AsRef<Path>) -> io::Result<File> {
        match (&self.tmp, path.as_ref().strip_prefix(TMP)) {
            (Some(tmp), Ok(rest)) => files::open_path_in(tmp, &Path::new(".").join(rest)),
            _ => files::open_path_in(&self.root, path.as_ref()),
        }
    }

    pub(crate) fn may_own(&self, file: &Metadata) -> bool {
        [self.user, 0].contains(&file.uid())
    }

    /// Whether the file has changed since the process began.
    pub(crate) fn may_have_changed(&self, file: &Metadata) -> bool {
        let changed_ns =
            file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec());
        time_of(changed_ns).saturating_add(CLOCKS_DIFFER_NS) >= self.start_ns
    }

    /// Nothing is sent before it is known that the process itself listens there.
    pub fn connect(&self, path: &Path) -> Result<UnixStream> {
        let cannot = || format!("can't connect to its {}", hotwait_text::quoted(path));
        let socket = self.handle(path).with_context(cannot)?;
        ensure!(self.may_own(&socket.metadata()?), "its socket is another user's");
        let stream = match UnixStream::connect(files::path_of(&socket)) {
            // Connecting counts as writing, which the capabilities for reading don't allow.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("{}: {error}; another user's socket takes CAP_DAC_OVERRIDE", cannot())
            }
            outcome => outcome.with_context(cannot)?,
        };
        let listener = hotwait_sys::fd::peer_pid(&stream)?;
        ensure!(listener == self.pid, "another process listens on its socket");
        stream.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        stream.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        Ok(stream)
    }
}
