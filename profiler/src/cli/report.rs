//! `hotwait report`

use super::values;
use crate::capture::Capture;
use crate::failure::wrong_call;
use crate::files::NewFile;
use crate::output::{folded, json, svg, text};
use crate::profile::stacks::{By, StackView};
use crate::profile::{Filter, Moment, Profile, Rules, WaitKind};
use crate::symbolize::{self, Places};
use crate::text::{duration, printable, quoted, say, warn};
use anyhow::{Context, Result};
use clap::ValueEnum;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const DEFAULT_CAPTURE: &str = "profile.hotwait";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    /// Stacks, by clock samples
    Cpu,
    /// Stacks, by microseconds blocked or runnable
    OffCpu,
    /// Stacks, by microseconds on and off the CPU
    Wall,
    /// Stacks of waiters and of what woke them, by microseconds blocked
    Wakers,
    /// Table: each thread's time, each process's usage, and what was lost
    Summary,
    /// Table: contended locks, their waiters, and who released them
    Locks,
    /// Table: waits by place, the longest ones, and the chain behind each
    Stalls,
    /// Table: who waited for a CPU, and who had it meanwhile
    Runqueue,
    /// Table: the tree of processes, with their times
    Processes,
    /// Table: each file's share of the samples, and where its names were looked for
    Modules,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Folded,
    Svg,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Idle {
    Show,
    Hide,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotwait report
  hotwait report --view off-cpu -o waits.svg
  hotwait report --view stalls --from 40s --to 44s")]
pub struct Arguments {
    /// The capture
    #[arg(default_value = DEFAULT_CAPTURE)]
    file: PathBuf,
    /// What to show [default: an overview as text, else cpu]
    #[arg(long)]
    view: Option<View>,
    /// [default: by the extension of -o, else text]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Add this frame at the root of each stack
    #[arg(long, value_delimiter = ',')]
    by: Vec<By>,
    /// Name frames again, from the files in this folder that have a recorded build id; repeatable
    #[arg(long, value_name = "DIR")]
    symbol_dir: Vec<PathBuf>,

    /// More rules that tell idle waits from stalls
    #[arg(long, value_name = "FILE")]
    idle_rules: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Filters")]
    filters: Filters,
}

#[derive(clap::Args)]
struct Filters {
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only processes or threads of this name; repeatable
    #[arg(long, value_name = "NAME")]
    comm: Vec<OsString>,
    /// Only this container, by its name or the start of its id, or this systemd unit; repeatable
    #[arg(long, value_name = "ID")]
    container: Vec<String>,

    /// Only this Kubernetes pod; repeatable
    #[arg(long, value_name = "NS/NAME")]
    pod: Vec<String>,

    /// Only this cgroup and those beneath it; repeatable
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,

    /// Only waits of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    wait: Vec<WaitKind>,
    /// Only waits at least this long
    #[arg(long, value_name = "T", value_parser = values::nanoseconds)]
    min_wait: Option<u64>,
    /// Idle waits, such as a pool's for work [default: hidden only in the overview]
    #[arg(long)]
    idle: Option<Idle>,
    /// Only from this time since the start, or time of day
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    from: Option<Moment>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    to: Option<Moment>,
}

impl Filters {
    fn to_filter(&self) -> Filter {
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            names: self.comm.iter().map(|name| name.as_encoded_bytes().to_vec()).collect(),
            containers: self.container.clone(),
            pods: self.pod.clone(),
            cgroups: self.cgroup.clone(),
            wait_kinds: self.wait.clone(),
            min_wait_ns: self.min_wait.unwrap_or(0),
            shows_idle: self.idle.map(|idle| idle == Idle::Show),
            from: self.from,
            to: self.to,
        }
    }
}

impl View {
    fn of_stacks(self) -> Option<StackView> {
        match self {
            Self::Cpu => Some(StackView::Cpu),
            Self::OffCpu => Some(StackView::OffCpu),
            Self::Wall => Some(StackView::Wall),
            Self::Wakers => Some(StackView::Wakers),
            _ => None,
        }
    }
}

impl Format {
    pub fn of_path(path: &Path) -> Result<Option<Self>> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // A file of another kind under such a name would mislead whatever opens it.
        if let Some(ending) = [".html", ".pb.gz"].into_iter().find(|ending| name.ends_with(ending))
        {
            return Err(wrong_call(format!(
                "hotwait has no {ending} format\n  Name a .svg or .folded file."
            )));
        }
        let endings = [(".svg", Self::Svg), (".folded", Self::Folded), (".json", Self::Json)];
        Ok(endings.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format))
    }
}

/// The command that reports on a capture.
pub fn command_for(capture: &Path) -> String {
    match quoted(capture) {
        name if name == DEFAULT_CAPTURE => "hotwait report".to_owned(),
        name if name.starts_with('-') => format!("hotwait report ./{name}"),
        name => format!("hotwait report {name}"),
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let output = arguments.output.as_deref().filter(|path| *path != "-" && *path != "/dev/stdout");
    let format = match (arguments.format, output) {
        (None, Some(path)) => Format::of_path(path)?,
        (format, _) => format,
    };
    let format = format.unwrap_or(Format::Text);
    let view = arguments.view.or((format != Format::Text).then_some(View::Cpu));
    if view.is_some_and(|view| view.of_stacks().is_none())
        && matches!(format, Format::Folded | Format::Svg)
    {
        return Err(wrong_call(
            "that view is a table, and has no stacks to draw\n  Use --format text or json.",
        ));
    }
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    if output.and_then(identity).is_some_and(|out| Some(out) == identity(&arguments.file)) {
        return Err(wrong_call(
            "-o names the capture itself, which a report never changes\n  Name another file.",
        ));
    }
    let rules = Rules::load(arguments.idle_rules.as_deref())?;
    let profile = Profile::new(
        open(&arguments.file, Places::new(&arguments.symbol_dir)?)?,
        arguments.filters.to_filter(),
        rules,
    )?;
    for warning in &profile.capture.warnings {
        warn(printable(warning));
    }
    let write = |out: &mut dyn Write| match view {
        Some(view) => write_view(&profile, view, format, &arguments.by, out),
        None => {
            let shows_idle = arguments.filters.idle == Some(Idle::Show);
            text::overview(&profile, shows_idle, &command_for(&arguments.file), out)
        }
    };
    match output {
        Some(path) => write_file(NewFile::create(path)?, write),
        None => match buffered(io::stdout().lock(), write) {
            // Its reader has seen enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("can't write the report"),
        },
    }
}

/// The report that `record -o` names.
pub fn after_recording(capture: &Path, format: Format, file: NewFile) -> Result<()> {
    let profile =
        Profile::new(open(capture, Places::default())?, Filter::default(), Rules::load(None)?)?;
    let view = if profile.capture.recording.period_ns == 0 { View::OffCpu } else { View::Cpu };
    write_file(file, |out| write_view(&profile, view, format, &[], out))
}

fn open(path: &Path, places: Places) -> Result<Capture> {
    let mut capture = Capture::open(path)?;
    symbolize::complete(&mut capture, places);
    Ok(capture)
}

fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    out.flush()
}

fn write_file(
    mut file: NewFile,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let name = quoted(file.path());
    buffered(&file.file, write).with_context(|| format!("can't write {name}"))?;
    file.publish()?;
    say(format_args!("Wrote {name}."));
    Ok(())
}

fn write_view(
    profile: &Profile,
    view: View,
    format: Format,
    by: &[By],
    out: &mut dyn Write,
) -> io::Result<()> {
    if format == Format::Text {
        text::heading(&profile.summary(), out)?;
    }
    let recording = &profile.capture.recording;
    if !recording.has_waits
        && matches!(view, View::Wall | View::Locks | View::Stalls | View::Runqueue)
    {
        warn(format_args!("this view lacks the waits: {}", profile.why_no_waits()));
    }
    let Some(view) = view.of_stacks() else {
        if !profile.selects_any() {
            say(format_args!("Nothing to show: {}.", printable(&profile.why_filtered())));
        }
        return match view {
            View::Locks => write_table(&profile.locks(), text::locks, format, out),
            View::Stalls => write_table(&profile.stalls(), text::stalls, format, out),
            View::Runqueue => write_table(&profile.run_queue(), text::run_queue, format, out),
            View::Processes => write_table(&profile.process_tree(), text::processes, format, out),
            View::Modules => write_table(&profile.modules(), text::modules, format, out),
            _ => write_table(&profile.summary(), text::summary, format, out),
        };
    };
    let stacks = profile.stacks(view, by);
    let stacks = if format == Format::Text { stacks } else { stacks.sorted() };
    let mut why_empty = String::new();
    if stacks.rows().next().is_none()
        && (format != Format::Text || stacks.weight(stacks.total_ns()) == 0)
    {
        why_empty = printable(&if view == StackView::Cpu {
            profile.why_no_samples()
        } else {
            profile.why_no_waits()
        });
        say(format_args!("Nothing to show: {why_empty}."));
    }
    match format {
        Format::Text => text::functions(&stacks, out),
        Format::Json => json::write_stacks(&stacks, out),
        Format::Folded => folded::write(&stacks, out),
        Format::Svg => {
            let length = duration(profile.range.end - profile.range.start);
            svg::write(
                &stacks,
                &format!("{} on {}, {length}", recording.target, recording.host),
                &why_empty,
                out,
            )
        }
    }
}

fn write_table<T: serde::Serialize>(
    table: &T,
    as_text: fn(&T, &mut dyn Write) -> io::Result<()>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    if format == Format::Json { json::write(table, out) } else { as_text(table, out) }
}
