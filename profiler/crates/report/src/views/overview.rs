//! The overview: everything that was recorded, on one screen.

use super::functions::{Functions, weight_cells};
use super::heading::{data_quality, recording_title};
use super::request::{NextCommand, Request};
use super::stalls::{StallGroup, Stalls, stall_table};
use super::summary::{Summary, ThreadRow};
use super::timeline::{Slice, Timeline, describe_worst};
use crate::model::{Partial, Profile, Slicing, StackView, add_to};
use crate::render::{BOLD, Screen, Table, duration_us, sparkline};
use anstyle::{AnsiColor, Style};
use hotwait_capture::sum;
use hotwait_text::{percent, printable};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

const MAX_ROWS: usize = 10;
const MAX_SLICES: usize = 60;
const LABEL_WIDTH: usize = 9;
const NOTE_WIDTH: usize = 42;
/// A slice is a spike if it has this many times the median one's stalled time, or longest stall.
const SPIKE_FACTORS: [u64; 2] = [3, 10];
/// Less of the threads' busy time than one part in this many is not worth following up.
const PARTS_OF_NOTE: u64 = 10;

pub fn write_overview(request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let (profile, next, screen) = (request.profile, &request.next_command, request.screen);
    let (summary, shows_idle) = (Summary::of(profile), profile.shows_idle());
    let opening = [
        vec![recording_title(profile, &summary)],
        data_quality(&summary),
        Vec::from_iter(cost(profile, &summary)),
    ];
    let mut top = screen.wrap(&opening.concat(), "  ");
    let room = screen.width.saturating_sub(LABEL_WIDTH);
    let slices = if room > NOTE_WIDTH + 24 { room - NOTE_WIDTH } else { room };
    let over_time =
        Timeline::of(profile, &Slicing::at_most(slices.min(MAX_SLICES), profile.range.clone()));
    if !profile.is_folded_only() {
        top.push(String::new());
        top.extend(screen.wrap(&[thread_time(profile, &summary, &over_time)], " "));
        top.extend(sparklines(&over_time, screen));
    }

    let stalls = Stalls::of(profile);
    let cpu = Functions::of(profile, &profile.stacks(StackView::Cpu, &[]));
    let mut bottom = Vec::new();
    let partials = [StackView::Unfreed, StackView::Timers].map(|view| profile.partial(view));
    for it in partials.iter().flatten() {
        bottom.extend(screen.wrap(&[it.sentence()], " "));
    }
    if cpu.functions.is_empty() {
        bottom.push(String::new());
        bottom.extend(
            screen
                .wrap(&[format!("No CPU samples: {}.", printable(&profile.why_no_samples()))], " "),
        );
    }
    bottom.push(String::new());
    bottom.extend(command(
        &[next.words.clone(), advice(&over_time, &stalls.stalls, next)].concat(),
        screen,
    ));

    let idle = if shows_idle { &stalls.idle[..] } else { &[] };
    let measured = profile.measured_views();
    let wanted = [stalls.stalls.len(), idle.len(), cpu.functions.len()];
    // A line is left for the prompt.
    let [most_stalls, most_idle, most_functions] = share_rows(
        wanted,
        screen.height.saturating_sub(
            top.len() + bottom.len() + 1 + measured.len() + 2 * usize::from(!measured.is_empty()),
        ),
    );
    let mut table = Table::new(&[">CPU SELF", ">TOTAL", "FUNCTION"]);
    let shares = |it| weight_cells(it, cpu.exact).into_iter().skip(1).step_by(2);
    table.add_some(
        cpu.functions.iter().map(|it| shares(it.exact_ns).chain([it.name.clone()]).collect()),
        most_functions,
    );
    let tables = [
        stall_table(">STALLED", &stalls.stalls, most_stalls),
        stall_table(">IDLE", idle, most_idle),
        table,
        highlights(profile, &measured),
    ];

    writeln!(out, "{}", top.join("\n"))?;
    for (table, _) in
        tables.iter().zip(wanted.into_iter().chain([measured.len()])).filter(|(_, rows)| *rows > 0)
    {
        let mut lines = table.lines(screen);
        lines[0] = screen.paint(BOLD, &lines[0]);
        writeln!(out, "\n{}", lines.join("\n"))?;
    }
    writeln!(out, "{}", bottom.join("\n"))
}

/// A view in a line.
struct Highlight {
    total_ns: u64,
    /// The heaviest function, and its weight.
    top: Option<(String, u64)>,
}

fn highlight(profile: &Profile, view: StackView) -> Highlight {
    let mut sums = FxHashMap::<String, u64>::default();
    for ((_, stack, _), ns) in profile.weigh_paths(view, |event| event.ns) {
        let allocates = matches!(view, StackView::Alloc | StackView::Unfreed);
        let name = if allocates {
            profile.allocation_site(stack)
        } else {
            profile.leaf_function(stack).unwrap_or_default()
        };
        add_to(sums.entry(name).or_default(), ns);
    }
    let total_ns = sum(sums.values().copied());
    Highlight { total_ns, top: sums.into_iter().max_by(|a, b| (a.1, &b.0).cmp(&(b.1, &a.0))) }
}

fn highlights(profile: &Profile, views: &[StackView]) -> Table {
    let row = |view: &StackView| {
        let found = highlight(profile, *view);
        let (name, share) =
            found.top.map(|(name, ns)| (name, percent(ns, found.total_ns))).unwrap_or_default();
        let total = profile.unit(*view).show(found.total_ns);
        vec![
            view.name(),
            format!("{}{total}", Partial::mark(profile.partial(*view).as_ref())),
            share,
            name,
        ]
    };
    let mut table = Table::new(&["VIEW", ">TOTAL", ">SHARE", "MOSTLY IN"]);
    table.add_some(views.iter().map(row), usize::MAX);
    table
}

fn cost(profile: &Profile, Summary { cost, .. }: &Summary) -> Option<String> {
    let share = percent(
        cost.user_space_us.saturating_add(cost.bpf_us.unwrap_or(0)),
        profile.capture.end_ns / 1000,
    );
    let probes = if cost.bpf_us.is_some() { "" } else { ", not counting its BPF probes" };
    (!profile.capture.health_log.is_empty())
        .then(|| format!("hotwait used {share} of one CPU{probes}."))
}

fn thread_time(profile: &Profile, summary: &Summary, over_time: &Timeline) -> String {
    let of_threads = |time: fn(&ThreadRow) -> u64| sum(summary.threads.iter().map(time));
    let of_slices =
        |time: fn(&Slice) -> Option<u64>| sum(over_time.timeline.iter().filter_map(time));
    let running = duration_us(of_threads(|it| it.cpu_us));
    let Some(waits) = &summary.waits else {
        return format!("Thread time: running {running}; waits were not recorded");
    };
    // The exact totals are by the second, and know no kinds.
    let (stalled_us, idle_us) = if profile.picks_waits() {
        (of_slices(|it| it.stalled_us), of_slices(|it| it.idle_us))
    } else {
        let off_us = of_threads(|it| sum([it.runnable_us, it.blocked_us].into_iter().flatten()));
        let off_us = off_us.saturating_sub(of_threads(|it| it.probe_us));
        (off_us.saturating_sub(waits.idle_us), waits.idle_us.min(off_us))
    };
    let hidden = if profile.shows_idle() || idle_us == 0 { "" } else { " (hidden)" };
    format!(
        "Thread time: running {running}, stalled {}, idle {}{hidden}",
        duration_us(stalled_us),
        duration_us(idle_us)
    )
}

fn sparklines(view: &Timeline, screen: Screen) -> Vec<String> {
    let line = |label: &str, colour: AnsiColor, time: fn(&Slice) -> u64, note: Option<String>| {
        let bars = sparkline(view.timeline.iter().map(|it| it.threads(time(it))));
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
    };
    let busiest =
        view.timeline.iter().rev().max_by_key(|it| it.running_us).filter(|it| it.running_us > 0);
    let has_room = LABEL_WIDTH + view.timeline.len() + NOTE_WIDTH <= screen.width;
    let busiest = busiest.filter(|_| has_room || view.worst.is_none());
    let note =
        busiest.map(|it| format!("peak at {}: {:.1} CPUs", it.label(), it.threads(it.running_us)));
    let mut lines = line("running", AnsiColor::Red, |it| it.running_us, note);
    if let Some(worst) = &view.worst {
        lines.extend(line(
            "stalled",
            AnsiColor::Blue,
            |it| it.stalled_us.unwrap_or(0),
            Some(describe_worst(worst)),
        ));
    }
    lines
}

/// Deals lines out to the tables in turn. Each takes two more, for its headings.
fn share_rows<const N: usize>(wanted: [usize; N], lines: usize) -> [usize; N] {
    let mut rows = wanted.map(|wanted| wanted.min(1));
    let mut left = lines.saturating_sub(3 * rows.iter().sum::<usize>());
    for table in (0..N).cycle().take(N * (MAX_ROWS - 1)) {
        if left > 0 && rows[table] < wanted[table] {
            (rows[table], left) = (rows[table] + 1, left - 1);
        }
    }
    rows
}

fn advice(view: &Timeline, stalls: &[StallGroup], next: &NextCommand) -> Vec<String> {
    let stalled_us = sum(view.timeline.iter().filter_map(|it| it.stalled_us));
    let is_stalled = stalled_us > sum(view.timeline.iter().map(|it| it.running_us)) / PARTS_OF_NOTE;
    let wants_cpu = |kind: &str| ["runnable", "throttled"].iter().any(|it| kind.starts_with(it));
    let (time_range, flags): (Vec<String>, &[&str]) =
        match (stalls.first().filter(|_| is_stalled), spike(view)) {
            (None, _) => (next.time_range.clone(), &["-o profile.html"]),
            (_, Some((first, last))) => {
                let time_range =
                    vec![format!("--from {}", first.from), format!("--to {}", last.to)];
                let is_queue =
                    view.worst.iter().flat_map(|it| &it.top_stall).any(|it| wants_cpu(it));
                (
                    time_range,
                    if is_queue {
                        &["--view runqueue"]
                    } else {
                        &["--view wakers", "-o spike.html"]
                    },
                )
            }
            (Some(top), None) if wants_cpu(&top.kind) => {
                (next.time_range.clone(), &["--view runqueue"])
            }
            _ => (next.time_range.clone(), &["--view stalls"]),
        };
    time_range.into_iter().chain(flags.iter().map(|it| (*it).to_owned())).collect()
}

/// The first and the last of the slices around the worst that stand out as it does.
fn spike(view: &Timeline) -> Option<(&Slice, &Slice)> {
    let worst = view.worst.as_ref()?;
    let measures = |it: &Slice| [it.stalled_us.unwrap_or(0), it.longest_stall_us];
    let least = [0, 1].map(|which| {
        let mut all: Vec<u64> = view.timeline.iter().map(|it| measures(it)[which]).collect();
        all.sort_unstable();
        all[all.len() / 2].saturating_mul(SPIKE_FACTORS[which]).max(measures(worst)[which] / 3)
    });
    let is_high = |it: &&Slice| measures(it).iter().zip(least).any(|(us, least)| *us > least);
    let (before, after) =
        view.timeline.split_at(view.timeline.partition_point(|it| it.start_us < worst.start_us));
    Some((
        before.iter().rev().take_while(is_high).last().unwrap_or(worst),
        after.iter().take_while(is_high).last()?,
    ))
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
