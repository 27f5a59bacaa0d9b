//! HotSpot. It keeps frame pointers in compiled code only on request, and its perf map is a snapshot
//! of the code cache: one at exit, and one for each `Compiler.perfmap` on its attach socket.

use crate::jit::{
    AttachMode, Compiler, EnvSetting, Invocation, JitSymbol, Method, ProcessRoot, SymbolStatus,
    TempFile,
};
use crate::runtime::{Engine, Runtime};
use anyhow::{Context, Result, ensure};
use hotwait_binary::elf::Exports;
use hotwait_sys::files;
use hotwait_sys::procfs;
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

/// A JDK before 17 lacks the dump, and would refuse to start.
const SETTINGS: &[EnvSetting] = &[EnvSetting::options(
    "JAVA_TOOL_OPTIONS",
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+PreserveFramePointer \
     -XX:+DumpPerfMapAtExit -XX:+StartAttachListener",
)];
/// The protocol's version, the command, and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);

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

    fn settings(&self) -> &'static [EnvSetting] {
        SETTINGS
    }

    fn publishes(&self, invocation: &Invocation) -> bool {
        is_on(invocation, "DumpPerfMapAtExit")
    }

    fn temp_files(&self, pid: u32) -> Vec<TempFile> {
        vec![TempFile::File(format!("/tmp/perf-{pid}.map").into())]
    }

    /// A method's entry reads `TYPE package.Class.method(TYPES)`.
    fn method(&self, symbol: &JitSymbol) -> Option<Method> {
        let raw_name = &*symbol.name;
        if raw_name == "Interpreter" {
            return Some(Method { is_interpreted: true, ..Method::compiled("[Java Interpreter]") });
        }
        let after_type = raw_name.split_once(' ').map(|(_, rest)| rest);
        match after_type.filter(|rest| rest.split_once('(').is_some_and(|it| it.0.contains('.'))) {
            Some(method) => Some(Method::compiled(method)),
            // The compilers' work space lies in the code cache too, until a method takes its place.
            None if raw_name.to_ascii_lowercase().contains("buffer") => None,
            None => Some(Method::compiled(raw_name)),
        }
    }

    fn advice(&self, invocation: &Invocation, names: SymbolStatus) -> Option<String> {
        let of_names = match names {
            SymbolStatus::None => {
                Some("has no names for its methods: record with --jit-attach (JDK 17 and later)")
            }
            SymbolStatus::Earlier => Some(
                "has an old perf map, whose names may be wrong by now: record with --jit-attach",
            ),
            SymbolStatus::Recent => None,
        };
        let of_callers = (!is_on(invocation, "PreserveFramePointer")).then_some(
            "loses the callers of compiled methods: start it with -XX:+PreserveFramePointer",
        );
        let all: Vec<&str> = of_names.into_iter().chain(of_callers).collect();
        (!all.is_empty()).then(|| all.join(". It also "))
    }

    fn channel(&self) -> AttachMode {
        AttachMode::Snapshots
    }

    fn request_symbols(&self, process: &ProcessRoot, may_signal: bool) -> Result<()> {
        let socket = format!("/tmp/.java_pid{}", process.inner_pid);
        let socket = Path::new(&socket);
        let mut stream = match process.connect(socket) {
            Err(_) if may_signal => start_attach_listener(process, socket)?,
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
fn is_on(invocation: &Invocation, flag: &str) -> bool {
    let options =
        invocation.options(&["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"], &["_JAVA_OPTIONS"]);
    let mut signs =
        options.iter().filter_map(|it| it.strip_prefix(b"-XX:")?.strip_suffix(flag.as_bytes()));
    signs.next_back() == Some(b"+")
}

/// It starts to listen on SIGQUIT, if it finds a file that says so. Without a handler that signal
/// would end it.
fn start_attach_listener(process: &ProcessRoot, socket: &Path) -> Result<UnixStream> {
    let is_disabled = is_on(&process.invocation, "DisableAttachMechanism");
    ensure!(!is_disabled, "it was started with -XX:+DisableAttachMechanism");
    let has_handler = || procfs::signal_in_mask(process.pid, "SigCgt", Signal::QUIT).then_some(());
    retry(has_handler).context("it doesn't handle SIGQUIT, as under -Xrs")?;
    let folder = process.handle("/tmp")?;
    let request = files::path_of(&folder).join(format!(".attach_pid{}", process.inner_pid));
    let made = File::create_new(&request).context("can't make a file in its /tmp")?;
    // Root's would do as well, unless the process is in a user namespace.
    let _ = std::os::unix::fs::fchown(made, Some(process.user), None);
    let is_sent = process.is_alive()
        && Pid::from_raw(process.pid as i32)
            .is_some_and(|pid| kill_process(pid, Signal::QUIT).is_ok());
    let stream = is_sent.then(|| retry(|| process.connect(socket).ok()));
    let _ = fs::remove_file(request);
    stream.context("it can't be signalled")?.context("it did not open its attach socket")
}

fn retry<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut attempts = std::iter::repeat_with(|| {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(10));
            None
        })
    });
    attempts.find(|found| found.is_some() || started.elapsed() > ATTACH_TIMEOUT)?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::symbol_named;

    #[test]
    fn a_method_loses_its_return_type_and_a_stub_nothing() {
        for (raw_name, name) in [
            (
                "int[] a.b.Shop.find(java.lang.String, int)",
                Some("a.b.Shop.find(java.lang.String, int)"),
            ),
            ("int java.nio.Buffer.limit()", Some("java.nio.Buffer.limit()")),
            ("StubRoutines (1)", Some("StubRoutines (1)")),
            ("vtable chunks", Some("vtable chunks")),
            ("C1 temporary CodeBuffer", None),
        ] {
            assert_eq!(Jvm.method(&symbol_named(raw_name)), name.map(Method::compiled));
        }
    }
}
