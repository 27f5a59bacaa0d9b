//! Where a report goes, and in which format.

use anyhow::{Context, Result};
use hotwait_report::formats::DEFAULT_FORMAT;
pub use hotwait_report::formats::Format;
use hotwait_report::render::Screen;
use hotwait_sys::files::NewFile;
use hotwait_text::failure::wrong_call;
use hotwait_text::progress;
use hotwait_text::{quoted, say};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// For `record -o`: the capture's path, and the format of the report that `output` names, if it
/// names one. The capture then goes beside that report.
pub fn capture_and_report(output: &Path) -> (PathBuf, Option<Format>) {
    let Some(format) = Format::of_path(output).filter(|it| it.follows_recording) else {
        return (output.to_owned(), None);
    };
    // `.pb.gz` is two.
    let inner_extensions = format.extension.unwrap_or_default().split('.').skip(2);
    let path = inner_extensions.fold(output.to_owned(), |path, _| path.with_extension(""));
    (path.with_extension("hotwait"), Some(format))
}

pub struct Destination {
    pub format: Format,
    /// `None` for stdout.
    file: Option<NewFile>,
}

impl Destination {
    /// For plain text.
    pub fn stdout() -> Self {
        Self { format: DEFAULT_FORMAT, file: None }
    }

    pub fn file(file: NewFile, format: Format) -> Self {
        Self { format, file: Some(file) }
    }

    /// The file that `-o` names, unless that is stdout; and the format.
    pub fn choose(output: Option<&Path>, format: Option<Format>) -> (Option<&Path>, Format) {
        let output = output.filter(|path| *path != "-" && *path != "/dev/stdout");
        (output, format.or(output.and_then(Format::of_path)).unwrap_or(DEFAULT_FORMAT))
    }

    pub fn for_report(output: Option<&Path>, format: Format, inputs: &[PathBuf]) -> Result<Self> {
        if output.is_none() && format.is_binary && io::stdout().is_terminal() {
            let (name, extension) = (format.name, format.extension.unwrap_or_default());
            return Err(wrong_call(format!(
                "{name}'s format is not for a terminal\n  Name a file: -o profile{extension}"
            )));
        }
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let of_input =
            |path: &PathBuf| identity(if path == "-" { Path::new("/dev/stdin") } else { path });
        if output
            .filter(|it| it.is_file())
            .and_then(identity)
            .is_some_and(|out| inputs.iter().any(|it| of_input(it) == Some(out)))
        {
            return Err(wrong_call(
                "-o names the capture itself, which a report never changes\n  Name another file.",
            ));
        }
        Ok(Self { format, file: output.map(NewFile::create).transpose()? })
    }

    pub fn screen(&self) -> Screen {
        if self.file.is_some() { Screen::default() } else { Screen::of_stdout() }
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        const WORK: &str = "Making the report";
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            write(&mut out).and_then(|()| out.flush())
        };
        let Some(mut file) = self.file else {
            let mut stdout = io::stdout().lock();
            let written = if stdout.is_terminal() {
                // The line of progress must be gone before the report comes.
                let mut report = Vec::new();
                progress::during(WORK, || buffered(&mut report))
                    .and_then(|()| stdout.write_all(&report))
            } else if stdout_is_file() {
                progress::during(WORK, || buffered(&mut stdout))
            } else {
                // Its reader, such as a pager, may have the terminal.
                buffered(&mut stdout)
            };
            return match written {
                // Its reader has seen enough.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                written => written.context("can't write the report"),
            };
        };
        let name = quoted(file.path());
        progress::during(WORK, || buffered(&mut &file.file))
            .with_context(|| format!("can't write {name}"))?;
        file.publish()?;
        say(format_args!("Wrote {name}."));
        Ok(())
    }
}

fn stdout_is_file() -> bool {
    hotwait_sys::files::path_of(io::stdout()).is_file()
}
