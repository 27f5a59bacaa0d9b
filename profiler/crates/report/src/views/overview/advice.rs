//! The command to run next.

use crate::render::{BOLD, Screen};
use crate::views::NextCommand;
use crate::views::timeline::Timeline;
use hotwait_capture::sum;
use unicode_width::UnicodeWidthStr;

/// Less of the threads' busy time than one part in this many is not worth following up.
const PARTS_OF_NOTE: u64 = 10;

/// `is_top_for_cpu` says whether the top stall is a wait for a CPU, if there is any stall.
pub fn next_command(
    view: &Timeline,
    is_top_for_cpu: Option<bool>,
    next: &NextCommand,
    screen: Screen,
) -> Vec<String> {
    let stalled_us = sum(view.timeline.iter().filter_map(|it| it.stalled_us));
    let is_stalled = stalled_us > sum(view.timeline.iter().map(|it| it.running_us)) / PARTS_OF_NOTE;
    let spike = view.spike.as_ref().zip(view.worst.as_ref());
    let (time_range, flags): (Vec<String>, &[&str]) =
        match (is_top_for_cpu.filter(|_| is_stalled), spike) {
            (None, _) => (next.time_range.clone(), &["-o profile.html"]),
            (_, Some((spike, worst))) => {
                let is_queue = worst.runnable_us > worst.stalled_us.map(|us| us / 2);
                (
                    vec![format!("--from {}", spike.from), format!("--to {}", spike.to)],
                    if is_queue {
                        &["--view runqueue"]
                    } else {
                        &["--view wakers", "-o spike.html"]
                    },
                )
            }
            (Some(true), None) => (next.time_range.clone(), &["--view runqueue"]),
            (Some(false), None) => (next.time_range.clone(), &["--view stalls"]),
        };
    let flags = flags.iter().map(|it| (*it).to_owned()).collect();
    command(&[next.words.clone(), time_range, flags].concat(), screen)
}

/// Broken as a shell reads it back. A word that is too wide by itself stays whole.
fn command(words: &[String], screen: Screen) -> Vec<String> {
    let mut lines = vec!["Next:".to_owned()];
    for (nth, word) in words.iter().enumerate() {
        let end = if nth + 1 == words.len() { 0 } else { 2 };
        let Some(line) = lines.last_mut() else { break };
        if nth == 0 || line.width() + 1 + word.width() + end <= screen.width {
            *line += &format!(" {word}");
        } else {
            *line += " \\";
            lines.push(format!("  {word}"));
        }
    }
    lines[0] = lines[0].replacen("Next:", &screen.paint(BOLD, "Next:"), 1);
    lines
}
