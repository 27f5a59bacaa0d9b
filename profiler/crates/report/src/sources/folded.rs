//! Folded stacks as other profilers write them, and the ways in which people save them.

use crate::model::{FoldedFile, FoldedLine};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_capture::{LocationId, StackId, StackTree, ThreadId};
use hotwait_text::{FileText, printable};
use rustc_hash::FxHashMap;

/// Weights are read to nine decimals.
const ONE: u128 = 1_000_000_000;
const MAX_TOTAL: u128 = 1 << 62;
/// As in a capture.
const MAX_DEPTH: usize = 1 << 14;
const NO_STACK: &str = "[no stack]";
const FORM: &str = "A folded line reads `main;parse;read 41`: frames, a space and a weight. \
    What `perf script` prints must be folded first.";
const EXCERPT_CHARS: usize = 40;

/// A file that has been parsed, but whose unit is not known yet.
pub struct FoldedText {
    /// Its lines' nanoseconds are still 0.
    file: FoldedFile,
    /// By line.
    weights: Vec<u128>,
}

/// Gives equal frames and stacks one id.
#[derive(Default)]
struct Parser<'a> {
    frames: Vec<String>,
    locations: FxHashMap<&'a str, LocationId>,
    stacks: StackTree,
    processes: Vec<String>,
    threads: FxHashMap<&'a str, ThreadId>,
    lines: Vec<FoldedLine>,
    /// The last line's frames with their stacks. Sorted lines mostly start alike.
    last: Vec<(&'a str, StackId)>,
}

impl FoldedText {
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let saved = FileText::decode(bytes);
        let (mut parser, mut weights, mut all_have_two_weights) =
            (Parser::default(), Vec::new(), true);
        let lines = saved.text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
        for (number, line) in (1u64..).zip(lines) {
            saved.check(line, format_args!("line {number}"))?;
            let mut add = || {
                let Some((frames, weight)) = split(line)? else { return Ok(()) };
                all_have_two_weights &= frames
                    .rsplit_once([' ', '\t'])
                    .is_some_and(|(_, last)| parse_weight(last).is_some());
                weights.push(weight);
                parser.add_line(frames)
            };
            add().map_err(|error| anyhow!("line {number}: {error}\n  {FORM}"))?;
        }
        ensure!(!weights.is_empty(), "it holds no stacks\n  {FORM}");
        ensure!(
            !all_have_two_weights || weights.len() == 1,
            "from line 1 on, each line has two weights, as a difference has\n  Give `hotwait diff` the two files themselves."
        );
        let Parser { frames, stacks, processes, lines, .. } = parser;
        let stacks = (1..).map_while(|id| stacks.get(StackId(id))).collect();
        let file =
            FoldedFile { name: name.to_owned(), unit_ns: 0, frames, stacks, processes, lines };
        Ok(Self { file, weights })
    }

    /// The most nanoseconds that a weight of 1 can stand for, to keep the most decimals.
    pub fn finest_unit(texts: &[&Self]) -> u64 {
        let total = texts.iter().map(|text| text.total()).fold(0, u128::saturating_add) / ONE + 1;
        10u64.pow((MAX_TOTAL / total).clamp(1, ONE).ilog10())
    }

    pub fn with_unit(mut self, unit_ns: u64) -> Result<FoldedFile> {
        let in_ns =
            |weight: u128| weight.saturating_mul(unit_ns.into()).saturating_add(ONE / 2) / ONE;
        ensure!(
            in_ns(self.total()) <= MAX_TOTAL,
            "the weights in {} sum to over {:.0e}\n  Divide them by a thousand or more.",
            self.file.name,
            MAX_TOTAL / u128::from(unit_ns)
        );
        for (line, weight) in self.file.lines.iter_mut().zip(self.weights) {
            line.ns = in_ns(weight) as u64;
        }
        Ok(FoldedFile { unit_ns, ..self.file })
    }

    fn total(&self) -> u128 {
        self.weights.iter().copied().fold(0, u128::saturating_add)
    }
}

impl<'a> Parser<'a> {
    fn add_line(&mut self, frames: &'a str) -> Result<()> {
        let mut frames = frames.split(';').map(str::trim).filter(|frame| !frame.is_empty());
        let first = frames.next().unwrap_or(NO_STACK);
        let mut stack = StackId::EMPTY;
        for (depth, frame) in [first].into_iter().chain(frames).enumerate() {
            if self.last.get(depth).is_none_or(|(known, _)| *known != frame) {
                ensure!(depth + 1 < MAX_DEPTH, "it has {MAX_DEPTH} frames or more");
                let location = *self.locations.entry(frame).or_insert_with(|| {
                    self.frames.push(frame.to_owned());
                    LocationId(self.frames.len() as u32 - 1)
                });
                self.last.truncate(depth);
                self.last.push((frame, self.stacks.insert(stack, location).0));
            }
            stack = self.last[depth].1;
        }
        let thread = *self.threads.entry(first).or_insert_with(|| {
            self.processes.push(first.to_owned());
            ThreadId(self.processes.len() as u32 - 1)
        });
        self.lines.push(FoldedLine { thread, stack, ns: 0 });
        Ok(())
    }
}

/// A line's frames and weight. `None` for a blank line or a comment.
fn split(line: &str) -> Result<Option<(&str, u128)>> {
    // Files that were joined have byte order marks inside, and DOS ended a file with Ctrl-Z.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}');
    let line = line.trim_end_matches(is_padding);
    let parts = line.rsplit_once([' ', '\t']);
    let weight = parts.and_then(|(_, last)| parse_weight(last));
    let line = line.trim_start_matches(is_padding);
    // A process's name may start with `#` too.
    if line.is_empty() || line.starts_with('#') && (weight.is_none() || !line.contains(';')) {
        return Ok(None);
    }
    let (frames, last) = parts.with_context(|| format!("`{}` has no weight", excerpt(line)))?;
    match weight {
        Some(weight) => Ok(Some((frames.trim_matches(is_padding), weight))),
        None if last.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) => bail!(
            "`{}` is no weight: write a number of 0 or more, with no unit and no mark but a decimal point",
            excerpt(last)
        ),
        None => bail!("`{}` has no weight", excerpt(line)),
    }
}

fn parse_weight(word: &str) -> Option<u128> {
    if let Ok(whole) = word.parse::<u64>() {
        return Some(u128::from(whole) * ONE);
    }
    let weight = word.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0)?;
    let fraction = (weight.fract() * ONE as f64).round() as u128;
    Some((weight as u128).saturating_mul(ONE).saturating_add(fraction))
}

fn excerpt(text: &str) -> String {
    let start = text.char_indices().rev().nth(EXCERPT_CHARS).map_or(0, |(index, _)| index);
    format!("{}{}", if start > 0 { "…" } else { "" }, printable(&text[start..]))
}
