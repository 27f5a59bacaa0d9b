//! Flame graphs, drawn by inferno.

use super::folded::{FoldedLines, frame_text};
use super::format::{DiffRequest, Format};
use super::stacks::{profile_title, sorted_stacks};
use crate::model::{Quantity, StackView, Unit};
use crate::views::Request;
use hotwait_text::{printable, thousands};
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{Options, from_lines};
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".svg"),
    follows_recording: true,
    diff: Some(write_diff),
    ..Format::new("svg", write_stacks)
};

const NO_BREAK_SPACE: &str = "\u{a0}";

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    let stacks = &sorted_stacks(request, view);
    let (title, palette) = match view {
        StackView::Cpu => (view.title(), BasicPalette::Hot),
        StackView::OffCpu | StackView::Tasks => (view.title(), BasicPalette::Io),
        StackView::Wall => (view.title(), BasicPalette::Purple),
        StackView::Wakers => ("Waiters, under what woke them".to_owned(), BasicPalette::Aqua),
        StackView::Causes => ("Waiters, under what they waited for".to_owned(), BasicPalette::Aqua),
        StackView::Faults | StackView::Alloc | StackView::Unfreed => {
            (view.title(), BasicPalette::Mem)
        }
        StackView::Timers | StackView::Counter(_) => (view.title(), BasicPalette::Orange),
    };
    let (mut options, unit) = options(
        &title,
        &profile_title(request.profile),
        stacks.unit,
        stacks.rows().map(|(_, ns)| ns),
    );
    options.colors = Palette::Basic(palette);
    // inferno draws no frame that is narrower, but would take long over their callees.
    let mut folded = FoldedLines::of(stacks);
    folded.cut_frames_under((100.0 / options.min_width) as u64);
    let lines =
        folded.iter().map(|(frames, ns)| format!("{} {}", guard(&frames), unit.rounded(ns)));
    draw(options, lines.collect(), || request.profile.why_empty(view), out)
}

/// In the shape of the second profile.
fn write_diff(request: &DiffRequest, out: &mut dyn Write) -> io::Result<()> {
    let comparison = request.comparison;
    let stacks = comparison.stacks(frame_text);
    let (options, unit) = options(
        &format!("{}, after the change", comparison.view.title()),
        "Red frames grew and blue ones shrank. A change within the sampling noise is white, and reads 0.",
        comparison.unit,
        stacks.iter().map(|(_, pair, _)| pair.ns[1]),
    );
    let mut lines = Vec::new();
    for (frames, pair, is_noise) in stacks {
        let [before, after] = pair.ns.map(|ns| unit.rounded(ns));
        let before = if is_noise { after } else { before };
        lines.extend((after > 0).then(|| format!("{} {before} {after}", guard(&frames))));
    }
    draw(options, lines, || "the second profile has no stacks".to_owned(), out)
}

/// With a unit in which all of these amounts are whole, as inferno needs.
fn options(
    title: &str,
    subtitle: &str,
    unit: Unit,
    amounts: impl Iterator<Item = u64>,
) -> (Options<'static>, Unit) {
    let mut options = Options::default();
    options.title = title.to_owned();
    options.subtitle = Some(printable(subtitle));
    options.deterministic = true;
    let (name, divisor) = (
        if unit.quantity == Quantity::Time { "µs" } else { unit.name() },
        unit.divisor_for(amounts),
    );
    options.count_name =
        if divisor == 1 { name.to_owned() } else { format!("{name}/{}", thousands(divisor)) };
    (options, Unit { ns: (unit.ns / divisor).max(1), ..unit })
}

/// `why_empty` is drawn in place of a graph that would have nothing in it.
fn draw(
    mut options: Options,
    mut lines: Vec<String>,
    why_empty: impl FnOnce() -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    if lines.is_empty() {
        options.count_name = "notice".to_owned();
        let notice = printable(&format!("Nothing to show: {}.", why_empty())).replace(';', ",");
        lines.push(format!("{} 1", guard(&notice)));
    }
    from_lines(&mut options, lines.iter().map(String::as_str), out).map_err(io::Error::other)
}

/// inferno takes a line that opens with `# ` for a comment, and a number at a line's end for a
/// second weight.
fn guard(frames: &str) -> String {
    let mut frames = frames.to_owned();
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Some(space) = frames.rfind(' ').filter(|space| is_number(&frames[space + 1..])) {
        frames.replace_range(space..=space, NO_BREAK_SPACE);
    }
    if frames.trim_start().starts_with("# ") {
        frames = frames.replacen("# ", &format!("#{NO_BREAK_SPACE}"), 1);
    }
    frames
}
