//! Opening what a report is given: a capture or folded text, plain or in gzip, from a file or stdin.

use super::folded::FoldedText;
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_capture::Capture;
use hotwait_text::failure::wrong_call;
use hotwait_text::{FileText, quoted};
use std::fs::File;
use std::io::{self, BufReader, Cursor, IsTerminal, Read};
use std::path::Path;

const GZIP: &[u8] = &[0x1f, 0x8b];
const START_BYTES: u64 = 4096;
const MAX_TEXT_BYTES: u64 = 2 << 30;
const TOO_LARGE: &str =
    "it is over 2 GiB of text\n  Sum its equal lines, or keep only those of interest.";

pub enum Input {
    Capture(Box<Capture>),
    Folded(FoldedText),
}

impl From<Capture> for Input {
    fn from(capture: Capture) -> Self {
        Self::Capture(Box::new(capture))
    }
}

/// `-` is stdin.
pub fn open(path: &Path) -> Result<Input> {
    if path == "-" {
        if io::stdin().is_terminal() {
            return Err(wrong_call("`-` reads stdin, which is a terminal\n  Pipe a file into it."));
        }
        return Input::read(io::stdin().lock(), "stdin", 0).context("can't read stdin");
    }
    let name = quoted(path);
    let file = File::open(path).map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => "A capture is private to the user who recorded it.",
            _ => "Name a capture, folded text or `-` for stdin, or make a capture with `hotwait record`.",
        };
        anyhow!("can't open {name}: {error}\n  {cure}")
    })?;
    let bytes = file.metadata().map_or(0, |found| found.len());
    Input::read(BufReader::new(file), &name, bytes).with_context(|| format!("can't read {name}"))
}

impl Input {
    /// `bytes` is the length, where that is known.
    pub fn read(input: impl Read, name: &str, bytes: u64) -> Result<Self> {
        let (start, input) = peek(input)?;
        if !start.starts_with(GZIP) {
            return Self::read_plain(&start, input, name, bytes);
        }
        let read = peek(flate2::read::MultiGzDecoder::new(input))
            .and_then(|(start, input)| Self::read_plain(&start, input, name, 0));
        read.map_err(|error| match error.downcast::<io::Error>() {
            Ok(error) => {
                anyhow!("its gzip data is damaged or cut short: {error}\n  Copy it again.")
            }
            Err(error) => error,
        })
    }

    fn read_plain(start: &[u8], input: impl Read, name: &str, bytes: u64) -> Result<Self> {
        if hotwait_capture::is_capture(start) {
            return Capture::read(input).map(Self::from);
        }
        if start.starts_with(b"PERFILE") {
            bail!(
                "it is a perf.data file, not a hotwait capture\n  Read it with `perf report`, or \
                 fold it: perf script | inferno-collapse-perf | hotwait report -"
            );
        }
        ensure!(
            FileText::is_plausible(start),
            "it is not a hotwait capture, nor text: line {} holds a zero byte\n  Name the file that \
             `hotwait record` wrote, or folded stacks in UTF-8, or in UTF-16 with a byte order mark.",
            start.iter().take_while(|byte| **byte != 0).filter(|byte| **byte == b'\n').count() + 1
        );
        ensure!(bytes <= MAX_TEXT_BYTES, TOO_LARGE);
        let mut text = Vec::new();
        input.take(MAX_TEXT_BYTES + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_TEXT_BYTES, TOO_LARGE);
        FoldedText::parse(&text, name).map(Self::Folded)
    }
}

/// The start of an input, and all of it.
fn peek(mut input: impl Read) -> Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}
