//! The command to run next.

use super::findings::Findings;
use super::stalls::WaitGroup;
use crate::render::{BOLD, Screen};
use crate::views::Request;
use crate::views::timeline::Timeline;
use hotwait_capture::sum;
use hotwait_text::quoted;
use unicode_width::UnicodeWidthStr;

/// Less of the threads' busy time than one part in this many is not worth following up.
const PARTS_OF_NOTE: u64 = 10;

pub fn next_command(
    request: &Request,
    view: &Timeline,
    top: Option<&WaitGroup>,
    findings: &Findings,
) -> Vec<String> {
    let (profile, next) = (request.profile, &request.next_command);
    let stalled_us = sum(view.timeline.iter().filter_map(|it| it.stalled_us));
    let stalled_us = stalled_us.max(top.map_or(0, |it| it.ns / 1000));
    let is_stalled = stalled_us > sum(view.timeline.iter().map(|it| it.running_us)) / PARTS_OF_NOTE;
    let spike = view.spike.as_ref().zip(view.worst.as_ref());
    let mut time_range = next.time_range.clone();
    let flags = match (top.filter(|_| is_stalled), spike) {
        _ if findings.deadlock.is_some() || findings.blocked_loop.is_some() => {
            vec!["--view stalls".into()]
        }
        _ if findings.critical_path.is_some() => vec!["--view processes".into()],
        (None, _) => vec!["-o profile.html".into()],
        (Some(top), _) if top.is_only_in_tasks() && top.is_for_lock() => {
            vec!["--view locks".into()]
        }
        (Some(top), _) if top.is_only_in_tasks() => {
            vec!["--view tasks".into(), "--idle hide".into(), "-o tasks.html".into()]
        }
        (_, Some((spike, worst))) => {
            time_range = vec![format!("--from {}", spike.from), format!("--to {}", spike.to)];
            let is_queue = worst.runnable_us > worst.stalled_us.map(|us| us / 2);
            if is_queue {
                vec!["--view runqueue".into()]
            } else {
                let view = if profile.lacks_causes() { "wakers" } else { "causes" };
                vec![format!("--view {view}"), "-o spike.html".into()]
            }
        }
        (Some(top), None) if top.wants_cpu() => vec!["--view runqueue".into()],
        (Some(top), None) if top.leads_to_thread(profile) => {
            let focus = top.focus().filter(|_| !profile.has_focus());
            let focus =
                focus.map(|it| format!("--focus {}", quoted(format!("^{}$", regex::escape(&it)))));
            ["--view causes".into()]
                .into_iter()
                .chain(focus)
                .chain(["-o causes.html".into()])
                .collect()
        }
        (Some(_), None) => vec!["--view stalls".into()],
    };
    command(&[next.words.clone(), time_range, flags].concat(), request.screen)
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
