//! The overview: everything that was recorded, on one screen.

mod advice;
mod callers;
mod cpu;
mod findings;
mod highlights;
mod stalls;
mod task_time;
mod thread_time;
mod unnamed;

use super::heading::{data_quality, missing_peers, recording_title};
use super::request::Request;
use super::summary::Summary;
use super::timeline::Timeline;
use crate::model::{Profile, Slicing, StackView, micros};
use crate::render::{BOLD, Screen, Table};
pub(crate) use findings::Findings;
use hotwait_capture::sum;
use hotwait_text::{percent, printable};
use stalls::{choose, idle_line, split_by_callers, wait_groups, wait_table};
use std::io::{self, Write};

const MAX_ROWS: usize = 10;
/// With this many times more stalled time than running time, the stalls get more of the rows.
const MOSTLY_STALLED: u64 = 4;
const ROWS_WITH_ADVICE: usize = 3;

pub fn write_overview(request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let (profile, screen) = (request.profile, request.screen);
    let summary = Summary::of(profile);
    let (mut idle, mut stalled): (Vec<_>, Vec<_>) = profile.waits().partition(|it| it.site.is_idle);
    let errors = [profile.error_of_stalled(&stalled), profile.error_of(&idle)];
    let margins_us = errors.map(|it| micros(it.margin_ns(profile.site_totals())));
    let findings = Findings::of(profile);
    profile
        .task_waits()
        .for_each(|it| if it.site.is_idle { &mut idle } else { &mut stalled }.push(it));
    let [idle, stalled] = [idle, stalled].map(|waits| wait_groups(profile, waits));
    let stalled = split_by_callers(profile, stalled);
    let slicing = Slicing::at_most(thread_time::most_slices(screen), profile.range.clone());
    let over_time = Timeline::of(profile, &slicing);
    let cpu = cpu::program_functions(profile);

    let opening = [
        vec![recording_title(profile, &summary)],
        data_quality(&summary),
        Vec::from_iter(cost(profile, &summary).into_iter().chain(missing_peers(profile))),
    ];
    let mut top = screen.wrap(&opening.concat(), "  ");
    if !profile.is_folded_only() {
        let sums = thread_time::sums(profile, &summary, &over_time, margins_us);
        top.push(String::new());
        top.extend(screen.wrap(&[sums], " "));
        top.extend(thread_time::sparklines(&over_time, screen));
        top.extend(task_time::lines(profile, &slicing, screen));
    }
    top.extend(findings.lines(screen));

    let (idle, hidden) =
        if profile.shows_idle() { (&idle[..], &[][..]) } else { (&[][..], &idle[..]) };
    let mut below_stalls = Vec::from_iter(idle_line(hidden, screen));
    if stalled.is_empty() && !below_stalls.is_empty() {
        below_stalls.insert(0, String::new());
    }
    let advice = stalled.iter().take(ROWS_WITH_ADVICE).find_map(|it| it.advice(profile));
    below_stalls.splice(..0, advice.into_iter().flat_map(|it| screen.wrap(&[it], " ")));
    let mut below_cpu = Vec::new();
    if cpu.functions.is_empty() {
        let why = format!("No CPU samples: {}.", printable(&profile.why_no_samples()));
        below_cpu = [vec![String::new()], screen.wrap(&[why], " ")].concat();
    }
    let unnamed = screen.wrap(&unnamed::missing_names(&cpu, &stalled), " ");
    below_cpu.extend(unnamed.into_iter().filter(|line| !line.is_empty()));
    let measured = profile.measured_views();
    let mut bottom = table_lines(&highlights::highlights(profile, &measured), screen);
    for it in
        [StackView::Unfreed, StackView::Timers].into_iter().filter_map(|it| profile.partial(it))
    {
        bottom.extend(screen.wrap(&[it.sentence()], " "));
    }
    bottom.push(String::new());
    bottom.extend(advice::next_command(request, &over_time, stalled.first(), &findings));

    // A line is left for the prompt.
    let taken = top.len() + below_stalls.len() + below_cpu.len() + bottom.len() + 1;
    let running_us = sum(summary.threads.iter().map(|it| it.cpu_us));
    let is_mostly_stalled =
        micros(sum(stalled.iter().map(|it| it.ns))) / MOSTLY_STALLED > running_us;
    let [stall_rows, idle_rows, cpu_rows] = share_rows(
        [stalled.len(), idle.len(), cpu.functions.len()],
        if is_mostly_stalled { &[0, 0, 0, 1, 2] } else { &[0, 1, 2] },
        screen.height.saturating_sub(taken),
    );
    let lines = [
        top,
        table_lines(
            &wait_table(profile, ">STALLED", &choose(profile, &stalled, stall_rows), screen),
            screen,
        ),
        below_stalls,
        table_lines(
            &wait_table(profile, ">IDLE", &Vec::from_iter(&idle[..idle_rows]), screen),
            screen,
        ),
        table_lines(&cpu::cpu_table(&cpu, cpu_rows), screen),
        below_cpu,
        bottom,
    ];
    writeln!(out, "{}", lines.concat().join("\n"))
}

/// After an empty line. None if it has no rows.
fn table_lines(table: &Table, screen: Screen) -> Vec<String> {
    match &table.lines(screen)[..] {
        [headings, rows @ ..] if !rows.is_empty() => {
            [&[String::new(), screen.paint(BOLD, headings)], rows].concat()
        }
        _ => Vec::new(),
    }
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

/// Deals lines out to the tables in turn. Each takes two more, for its headings.
fn share_rows<const N: usize>(wanted: [usize; N], turns: &[usize], lines: usize) -> [usize; N] {
    let mut rows = wanted.map(|wanted| wanted.min(1));
    let mut left = lines.saturating_sub(3 * rows.iter().sum::<usize>());
    for table in turns.iter().copied().cycle().take(turns.len() * MAX_ROWS) {
        if left > 0 && rows[table] < wanted[table].min(MAX_ROWS) {
            (rows[table], left) = (rows[table] + 1, left - 1);
        }
    }
    rows
}
