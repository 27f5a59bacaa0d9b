//! `processes` as text.

use super::critical_path;
use super::figures::{ProcessNode, ProcessSlice, ProcessTree};
use crate::model::{Profile, add_to};
use crate::render::{Screen, Table, duration_us, sparkline};
use crate::views::view::TableData;
use hotwait_text::{counted, percent, printable, thousands};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_IN_TREE: usize = 50;
const MAX_STEPS: usize = 10;
const MAX_PROGRAMS: usize = 3;
const MANY_PROCESSES: usize = 4;
const MAX_INDENT: usize = 20;
const MAX_COMMAND_CHARS: usize = 200;

impl TableData for ProcessTree {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        let ProcessTree { processes, timeline, most_alive, critical_path_us } = self;
        writeln!(
            out,
            "\n{}, at most {} at once",
            counted(processes.len() as u64, "process"),
            thousands(*most_alive)
        )?;
        for (title, value) in
            [("alive  ", (|it| it.alive) as fn(&ProcessSlice) -> f64), ("running", |it| it.running)]
        {
            let top = timeline.iter().map(value).fold(0.0, f64::max);
            writeln!(out, "  {title}  {}  up to {top:.1}", sparkline(timeline.iter().map(value)))?;
        }

        let has_path = *critical_path_us > 0 && processes.len() > 1;
        if has_path {
            write_critical_path(self, out)?;
        }

        let has_children = |index: usize| {
            processes.get(index + 1).is_some_and(|next| next.depth > processes[index].depth)
        };
        let mut steps: Vec<&ProcessNode> = (0..processes.len())
            .filter(|index| !has_children(*index))
            .map(|index| &processes[index])
            .collect();
        steps.sort_by_key(|it| Reverse((it.wall_us, it.cpu_us)));
        let mut table = Table::new(&[">START", ">WALL", ">CPU", ">AT ONCE", ">PID", "PROCESS"]);
        table.add_some(
            steps.into_iter().map(|it| [figures(it), vec![name(it)]].concat()),
            MAX_STEPS,
        );
        if processes.len() > MAX_STEPS {
            table.write("Longest processes without children", out)?;
        }

        let mut headings = vec![">START", ">WALL", ">CPU", ">AT ONCE", ">PID", "WHEN", "PROCESS"];
        headings.splice(5..5, has_path.then_some(">CRITICAL"));
        let mut table = Table::new(&headings);
        let shown = longest_with_ancestors(processes);
        let row = |it: &ProcessNode| {
            let is_alive = |slice: &ProcessSlice| {
                it.start_us.us < slice.end_us && slice.start_us <= it.start_us.us + it.wall_us
            };
            let bar =
                timeline.iter().map(|slice| if is_alive(slice) { '█' } else { '·' }).collect();
            [
                figures(it),
                Vec::from_iter(has_path.then(|| {
                    if it.critical_us > 0 {
                        percent(it.critical_us, *critical_path_us)
                    } else {
                        String::new()
                    }
                })),
                vec![bar, format!("{}{}", "· ".repeat(it.depth.min(MAX_INDENT)), name(it))],
            ]
            .concat()
        };
        table.add_some(
            processes.iter().zip(&shown).filter(|(_, is_shown)| **is_shown).map(|(it, _)| row(it)),
            usize::MAX,
        );
        table.write("Process tree", out)?;
        match shown.iter().filter(|is_shown| !**is_shown).count() {
            0 => Ok(()),
            more => {
                writeln!(
                    out,
                    "  and {} shorter ones, which --format json lists",
                    thousands(more as u64)
                )
            }
        }
    }
}

fn write_critical_path(tree: &ProcessTree, out: &mut dyn Write) -> io::Result<()> {
    let mut steps = Vec::from_iter(tree.processes.iter().filter(|it| it.critical_us > 0));
    steps.sort_by_key(|it| Reverse(it.critical_us));
    let shown = MAX_STEPS.min(steps.len());
    steps[..shown].sort_by_key(|it| it.start_us.us);
    let row = |it: &ProcessNode| {
        let share = percent(it.critical_us, tree.critical_path_us);
        vec![
            share,
            duration_us(it.critical_us),
            it.start_us.label.clone(),
            it.pid.to_string(),
            name(it),
        ]
    };
    let mut table = Table::new(&[">SHARE", ">ON PATH", ">START", ">PID", "PROCESS"]);
    table.add_some(steps.into_iter().map(row), MAX_STEPS);
    table.write(&format!("Critical path, of {}", duration_us(tree.critical_path_us)), out)
}

/// For the overview of a command that was many processes.
pub fn critical_path_sentence(profile: &Profile) -> Option<String> {
    let tree = critical_path::is_of_command(profile).then(|| ProcessTree::of(profile))?;
    let mut programs = BTreeMap::<&str, u64>::new();
    tree.processes
        .iter()
        .for_each(|it| add_to(programs.entry(&it.comm).or_default(), it.critical_us));
    let mut programs =
        Vec::from_iter(programs.into_iter().filter(|it| it.1 > tree.critical_path_us / 20));
    programs.sort_by_key(|it| Reverse(it.1));
    let shares = programs
        .iter()
        .take(MAX_PROGRAMS)
        .map(|(comm, us)| format!("{comm} {}", percent(*us, tree.critical_path_us)));
    let (count, shares) = (tree.processes.len(), Vec::from_iter(shares).join(", "));
    (count >= MANY_PROCESSES && !shares.is_empty()).then(|| {
        printable(&format!("Critical path through {}: {shares}.", counted(count as u64, "process")))
    })
}

fn longest_with_ancestors(processes: &[ProcessNode]) -> Vec<bool> {
    let mut by_length: Vec<usize> = (0..processes.len()).collect();
    by_length.sort_by_key(|index| {
        Reverse((
            processes[*index].critical_share >= 0.01,
            processes[*index].wall_us,
            processes[*index].cpu_us,
        ))
    });
    let mut shown = vec![false; processes.len()];
    by_length.into_iter().take(MAX_IN_TREE).for_each(|index| shown[index] = true);
    let mut depth_below = 0;
    for (process, is_shown) in processes.iter().zip(&mut shown).rev() {
        *is_shown |= process.depth < depth_below;
        if *is_shown {
            depth_below = process.depth;
        }
    }
    shown
}

fn figures(it: &ProcessNode) -> Vec<String> {
    let wall = format!("{}{}", if it.has_ended { "" } else { "≥ " }, duration_us(it.wall_us));
    vec![
        it.start_us.label.clone(),
        wall,
        duration_us(it.cpu_us),
        format!("{:.1}", it.at_once),
        it.pid.to_string(),
    ]
}

fn name(it: &ProcessNode) -> String {
    let mut name = it.command.clone().unwrap_or_else(|| it.comm.clone());
    if let Some((end, _)) = name.char_indices().nth(MAX_COMMAND_CHARS) {
        name.replace_range(end.., "…");
    }
    if it.pid == 0 {
        name.push_str(", many short-lived ones");
    }
    it.container.iter().fold(name, |name, container| format!("{name} in {container}"))
}
