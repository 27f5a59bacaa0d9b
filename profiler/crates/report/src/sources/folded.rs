//! Folded stacks as other profilers write them, read into the form of a capture.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_capture::Capture;
use hotwait_capture::schema::{Location, LocationKind, Recording, Samples, Thread};
use hotwait_capture::{MAX_DEPTH, Node};
use hotwait_text::printable;
use rustc_hash::FxHashMap;

/// Weights are read to nine decimals.
const ONE: u128 = 1_000_000_000;
const MAX_TOTAL: u128 = 1 << 62;
const NO_STACK: &str = "[no stack]";
const FORM: &str = "A folded line reads `main;parse;read 41`: frames, a space and a weight. \
    What `perf script` prints must be folded first.";
const EXCERPT_CHARS: usize = 40;

pub struct FoldedText {
    capture: Capture,
    /// Without their counts, which are these weights once the unit is known.
    samples: Samples,
    weights: Vec<u128>,
}

#[derive(Default)]
struct Numbers<'a> {
    locations: FxHashMap<&'a str, u32>,
    /// By the first frame's location.
    threads: FxHashMap<u32, u32>,
    stacks: FxHashMap<(u32, u32), u32>,
    /// The last line's frames with their stacks. Sorted lines mostly start alike.
    last: Vec<(&'a str, u32)>,
}

impl FoldedText {
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(bytes);
        let mut capture =
            Capture::new(Recording { target: name.to_owned(), ..Recording::default() });
        (capture.is_whole, capture.parts[0].is_folded) = (true, true);
        let mut folded = Self { capture, samples: Samples::default(), weights: Vec::new() };
        let (mut numbers, mut all_have_two_weights) = (Numbers::default(), true);
        for (number, line) in
            (1u64..).zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')))
        {
            ensure!(
                !(is_broken && line.contains('\u{fffd}')),
                "line {number} is not valid {}\n  Save the file as UTF-8; `iconv -c -t UTF-8` drops what isn't.",
                encoding.name()
            );
            let mut add = || {
                let Some((frames, weight)) = split(line)? else { return Ok(()) };
                all_have_two_weights &= frames
                    .rsplit_once([' ', '\t'])
                    .is_some_and(|(_, last)| parse_weight(last).is_some());
                folded.add(frames, weight, &mut numbers)
            };
            add().map_err(|error| anyhow!("line {number}: {error}\n  {FORM}"))?;
        }
        ensure!(!folded.weights.is_empty(), "it holds no stacks\n  {FORM}");
        ensure!(
            !all_have_two_weights || folded.weights.len() == 1,
            "from line 1 on, each line has two weights, as a difference has\n  Give `hotwait diff` the two files themselves."
        );
        Ok(folded)
    }

    /// The most nanoseconds that a weight of 1 can stand for, to keep the most decimals.
    pub fn finest_unit(texts: &[&Self]) -> u64 {
        let total = texts.iter().map(|text| text.total()).fold(0, u128::saturating_add) / ONE + 1;
        10u64.pow((MAX_TOTAL / total).clamp(1, ONE).ilog10())
    }

    pub fn into_capture(mut self, unit_ns: u64) -> Result<Capture> {
        let in_ns =
            |weight: u128| weight.saturating_mul(unit_ns.into()).saturating_add(ONE / 2) / ONE;
        ensure!(
            in_ns(self.total()) <= MAX_TOTAL,
            "the weights in {} sum to over {:.0e}\n  Divide them by a thousand or more.",
            self.capture.recording.target,
            MAX_TOTAL / u128::from(unit_ns)
        );
        self.samples.counts = self.weights.iter().map(|weight| in_ns(*weight) as u64).collect();
        self.capture.samples.push(self.samples);
        self.capture.recording.period_ns = unit_ns;
        self.capture.parts[0].recording.period_ns = unit_ns;
        Ok(self.capture)
    }

    fn total(&self) -> u128 {
        self.weights.iter().copied().fold(0, u128::saturating_add)
    }

    fn add<'a>(&mut self, frames: &'a str, weight: u128, numbers: &mut Numbers<'a>) -> Result<()> {
        let mut frames = frames.split(';').map(str::trim).filter(|frame| !frame.is_empty());
        let first = frames.next().unwrap_or(NO_STACK);
        let (mut stack, mut depth) = (0, 0);
        for frame in [first].into_iter().chain(frames) {
            if numbers.last.get(depth).is_none_or(|(known, _)| *known != frame) {
                ensure!(depth + 1 < MAX_DEPTH.into(), "it has {MAX_DEPTH} frames or more");
                let callee = self.stack(stack, frame, numbers);
                numbers.last.truncate(depth);
                numbers.last.push((frame, callee));
            }
            (stack, depth) = (numbers.last[depth].1, depth + 1);
        }
        let threads = &mut self.capture.threads;
        let thread = numbers.threads.entry(numbers.locations[first]).or_insert_with(|| {
            threads.push(Thread { process_name: first.into(), ..Thread::default() });
            threads.len() as u32 - 1
        });
        self.samples.threads.push(*thread);
        self.samples.stacks.push(stack);
        self.weights.push(weight);
        Ok(())
    }

    fn stack<'a>(&mut self, parent: u32, frame: &'a str, numbers: &mut Numbers<'a>) -> u32 {
        let capture = &mut self.capture;
        let location = *numbers.locations.entry(frame).or_insert_with(|| {
            let (kind, name) = (LocationKind::Jit.into(), frame.to_owned());
            capture.locations.push(Location { kind, name, ..Location::default() });
            capture.locations.len() as u32 - 1
        });
        *numbers.stacks.entry((parent, location)).or_insert_with(|| {
            let depth = capture.node(parent).map_or(1, |node| node.depth + 1);
            capture.stacks.push(Node { parent, location, depth, is_incomplete: false });
            capture.stacks.len() as u32
        })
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
