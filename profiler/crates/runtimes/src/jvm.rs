//! HotSpot. It keeps frame pointers in compiled code only on request, and its perf map is a snapshot
//! of the code cache: one at exit, and one for each `Compiler.perfmap` on its attach socket.

use crate::jit::{
    Channel, Compiler, Leftover, Listing, Method, Names, ProcessRoot, Setting, Started,
};
use crate::runtime::{Engine, Runtime};
use anyhow::{Context, Result, ensure};
use hotwait_binary::elf::Exports;
use hotwait_sys::files;
use hotwait_sys::procfs;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// A JDK before 17 lacks the dump, and would refuse to start.
const SETTINGS: &[Setting] = &[Setting::options(
    "JAVA_TOOL_OPTIONS",
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+PreserveFramePointer \
     -XX:+DumpPerfMapAtExit -XX:+StartAttachListener",
)];
/// The protocol's version, the command, and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
const LISTENS_WITHIN: Duration = Duration::from_secs(3);

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> &'static str {
        Compiler::name(self)
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.has("gHotSpotVMStructs").then_some(Engine::Compiler(&Self))
    }

    fn compiler(&self) -> Option<&'static dyn Compiler> {
        Some(&Self)
    }
}

impl Compiler for Jvm {
    fn name(&self) -> &'static str {
        "the JVM"
    }

    fn settings(&self) -> &'static [Setting] {
        SETTINGS
    }

    fn publishes(&self, started: &Started) -> bool {
        is_on(started, "DumpPerfMapAtExit")
    }

    fn leftovers(&self, pid: u32) -> Vec<Leftover> {
        vec![Leftover::File(format!("/tmp/perf-{pid}.map").into())]
    }

    /// A method's entry reads `TYPE package.Class.method(TYPES)`.
    fn method(&self, listing: &Listing) -> Option<Method> {
        let published = &*listing.name;
        if published == "Interpreter" {
            return Some(Method { is_interpreted: true, ..Method::compiled("[Java Interpreter]") });
        }
        let after_type = published.split_once(' ').map(|(_, rest)| rest);
        match after_type.filter(|rest| rest.split_once('(').is_some_and(|it| it.0.contains('.'))) {
            Some(method) => Some(Method::compiled(method)),
            // The compilers' work space lies in the code cache too, until a method takes its place.
            None if published.to_ascii_lowercase().contains("buffer") => None,
            None => Some(Method::compiled(published)),
        }
    }

    fn advice(&self, started: &Started, names: Names) -> Option<String> {
        let of_names = match names {
            Names::None => {
                Some("has no names for its methods: record with --jit-attach (JDK 17 and later)")
            }
            Names::Earlier => Some(
                "has an old perf map, whose names may be wrong by now: record with --jit-attach",
            ),
            Names::Recent => None,
        };
        let of_callers = (!is_on(started, "PreserveFramePointer")).then_some(
            "loses the callers of compiled methods: start it with -XX:+PreserveFramePointer",
        );
        let all: Vec<&str> = of_names.into_iter().chain(of_callers).collect();
        (!all.is_empty()).then(|| all.join(". It also "))
    }

    fn channel(&self) -> Channel {
        Channel::Snapshots
    }

    fn ask(&self, home: &ProcessRoot, may_signal: bool) -> Result<()> {
        let socket = format!("/tmp/.java_pid{}", home.inner_pid);
        let socket = Path::new(&socket);
        let mut stream = match home.connect(socket) {
            Err(_) if may_signal => open_channel(home, socket)?,
            connected => connected?,
        };
        stream.write_all(REQUEST)?;
        let mut answer = Vec::new();
        stream.take(1 << 12).read_to_end(&mut answer).context("it gave no answer")?;
        ensure!(answer.starts_with(b"0\n"), "it refused Compiler.perfmap, which came with JDK 17");
        Ok(())
    }
}

/// Files of options are not read.
fn is_on(started: &Started, flag: &str) -> bool {
    let options = started.options(&["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"], &["_JAVA_OPTIONS"]);
    let mut signs =
        options.iter().filter_map(|it| it.strip_prefix(b"-XX:")?.strip_suffix(flag.as_bytes()));
    signs.next_back() == Some(b"+")
}

/// It starts to listen on SIGQUIT, if it finds a file that says so. Without a handler that signal
/// would end it.
fn open_channel(home: &ProcessRoot, socket: &Path) -> Result<std::os::unix::net::UnixStream> {
    let is_disabled = is_on(&home.started, "DisableAttachMechanism");
    ensure!(!is_disabled, "it was started with -XX:+DisableAttachMechanism");
    let has_handler = || procfs::has_signal(home.pid, "SigCgt", Signal::SIGQUIT).then_some(());
    soon(has_handler).context("it takes no SIGQUIT, as under -Xrs")?;
    let folder = home.handle("/tmp")?;
    let request = files::path_of(&folder).join(format!(".attach_pid{}", home.inner_pid));
    let made = File::create_new(&request).context("can't make a file in its /tmp")?;
    // Root's would do as well, unless the process is in a user namespace.
    let _ = std::os::unix::fs::fchown(made, Some(home.user), None);
    let is_sent = home.is_alive() && kill(Pid::from_raw(home.pid as i32), Signal::SIGQUIT).is_ok();
    let stream = is_sent.then(|| soon(|| home.connect(socket).ok()));
    let _ = fs::remove_file(request);
    stream.context("it can't be signalled")?.context("it did not open its attach socket")
}

fn soon<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut attempts = std::iter::repeat_with(|| {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(10));
            None
        })
    });
    attempts.find(|found| found.is_some() || started.elapsed() > LISTENS_WITHIN)?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::listed;

    #[test]
    fn a_method_loses_its_return_type_and_a_stub_nothing() {
        for (published, name) in [
            (
                "int[] a.b.Shop.find(java.lang.String, int)",
                Some("a.b.Shop.find(java.lang.String, int)"),
            ),
            ("int java.nio.Buffer.limit()", Some("java.nio.Buffer.limit()")),
            ("StubRoutines (1)", Some("StubRoutines (1)")),
            ("vtable chunks", Some("vtable chunks")),
            ("C1 temporary CodeBuffer", None),
        ] {
            assert_eq!(Jvm.method(&listed(published)), name.map(Method::compiled));
        }
    }
}
