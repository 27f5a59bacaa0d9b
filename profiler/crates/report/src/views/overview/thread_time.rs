//! The threads' time: its sums, and its course.

use crate::model::{Profile, micros};
use crate::render::{Screen, duration_us, sparkline, with_margin};
use crate::views::summary::{Summary, ThreadRow};
use crate::views::timeline::{Slice, Timeline, describe_worst};
use anstyle::{AnsiColor, Style};
use hotwait_capture::sum;
use unicode_width::UnicodeWidthStr;

const MAX_SLICES: usize = 60;
const LABEL_WIDTH: usize = 9;
const NOTE_WIDTH: usize = 42;

/// As many as leave room for a note beside them, unless the screen is narrow.
pub fn most_slices(screen: Screen) -> usize {
    let room = screen.width.saturating_sub(LABEL_WIDTH);
    MAX_SLICES.min(if room > NOTE_WIDTH + 24 { room - NOTE_WIDTH } else { room })
}

/// The margins are those of the stalls and of the idle waits that pass the filters.
pub fn sums(
    profile: &Profile,
    summary: &Summary,
    over_time: &Timeline,
    [margin_us, shown_idle_margin_us]: [u64; 2],
) -> String {
    let of_threads = |time: fn(&ThreadRow) -> u64| sum(summary.threads.iter().map(time));
    let running = duration_us(of_threads(|it| it.cpu_us));
    let Some(waits) = &summary.waits else {
        return format!("Thread time: running {running}; waits were not recorded");
    };
    let off_us = of_threads(|it| sum([it.runnable_us, it.blocked_us].into_iter().flatten()));
    let off_us = off_us.saturating_sub(of_threads(|it| it.probe_us));
    let (stalled_us, idle_margin_us) = (micros(over_time.stalled_ns), waits.idle_margin_us);
    // The exact totals are by the second, and know no kinds. Where they apply, the better known
    // of the two sums gives the other.
    let [stalled, idle] = if profile.picks_waits() {
        let idle_us = micros(over_time.idle_ns);
        [(stalled_us, margin_us), (idle_us, shown_idle_margin_us.min(idle_us))]
    } else if margin_us < idle_margin_us {
        [stalled_us.min(off_us), off_us.saturating_sub(stalled_us)].map(|us| (us, margin_us))
    } else {
        [off_us.saturating_sub(waits.idle_us), waits.idle_us.min(off_us)]
            .map(|us| (us, idle_margin_us))
    }
    .map(|(us, margin_us)| with_margin(us, margin_us));
    format!("Thread time: running {running}, stalled {stalled}, idle {idle}")
}

/// With the note beside it, if there is room.
pub fn sparkline_row(
    label: &str,
    colour: AnsiColor,
    heights: impl Iterator<Item = f64> + Clone,
    note: Option<String>,
    screen: Screen,
) -> Vec<String> {
    let bars = sparkline(heights);
    let mut lines = vec![format!(
        "{label:LABEL_WIDTH$}{}",
        screen.paint(Style::new().fg_color(Some(colour.into())), &bars)
    )];
    match note {
        Some(note) if LABEL_WIDTH + bars.width() + 2 + note.width() <= screen.width => {
            lines[0] += &format!("  {note}")
        }
        Some(note) => lines.extend(screen.wrap(&[format!("{:LABEL_WIDTH$}{note}", "")], " ")),
        None => {}
    }
    lines
}

pub fn sparklines(view: &Timeline, screen: Screen) -> Vec<String> {
    let line = |label: &str, colour: AnsiColor, time: fn(&Slice) -> u64, note: Option<String>| {
        sparkline_row(
            label,
            colour,
            view.timeline.iter().map(|it| it.threads(time(it))),
            note,
            screen,
        )
    };
    let has_room = LABEL_WIDTH + view.timeline.len() + NOTE_WIDTH <= screen.width;
    let peak = view.peak.as_ref().filter(|_| has_room || view.spike.is_none());
    let note =
        peak.map(|it| format!("peak at {}: {:.1} CPUs", it.label(), it.threads(it.running_us)));
    let mut lines = line("running", AnsiColor::Red, |it| it.running_us, note);
    if let Some(worst) = &view.worst {
        let note = view.spike.is_some().then(|| describe_worst(worst));
        lines.extend(line("stalled", AnsiColor::Blue, |it| it.stalled_us.unwrap_or(0), note));
    }
    lines
}
