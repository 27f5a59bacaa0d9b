//! Flame graphs, drawn by inferno.

use super::folded;
use crate::profile::stacks::{StackView, Stacks};
use crate::text::printable;
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{Options, from_lines};
use std::io::{self, Write};

const NO_BREAK_SPACE: &str = "\u{a0}";

/// `why_empty` is drawn in place of a graph that would have nothing in it.
pub fn write(
    stacks: &Stacks,
    subtitle: &str,
    why_empty: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (title, unit, palette) = match stacks.view {
        StackView::Cpu => ("On the CPU", "samples", BasicPalette::Hot),
        StackView::OffCpu => ("Off the CPU", "µs", BasicPalette::Io),
        StackView::Wall => ("On and off the CPU", "µs", BasicPalette::Purple),
        StackView::Wakers => ("Waiters, under what woke them", "µs", BasicPalette::Aqua),
    };
    let mut options = Options::default();
    options.title = title.to_owned();
    options.subtitle = Some(printable(subtitle));
    options.count_name = unit.to_owned();
    options.colors = Palette::Basic(palette);
    options.deterministic = true;
    // inferno draws no frame that is narrower, but would take long over their callees.
    let mut folded = folded::Lines::of(stacks);
    folded.cut_frames_under((100.0 / options.min_width) as u64);
    let mut lines: Vec<String> =
        folded.iter().map(|(frames, weight)| format!("{} {weight}", guard(&frames))).collect();
    if lines.is_empty() {
        options.count_name = "notice".to_owned();
        lines.push(format!(
            "{} 1",
            guard(&printable(&format!("Nothing to show: {why_empty}.")).replace(';', ","))
        ));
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
