//! `hotwait report`

use super::destination::{Destination, Format};
use super::reading::Reading;
use super::values;
use super::view::{OrCounter, check_counter};
use anyhow::Result;
use clap::ValueEnum;
use hotwait_capture::Capture;
use hotwait_report::formats::text::Screen;
use hotwait_report::formats::{Sources, firefox, folded, html, json, pprof, speedscope, svg, text};
use hotwait_report::model::Profile;
use hotwait_report::model::stacks::{CounterName, StackView};
use hotwait_report::model::timeline::Slicing;
use hotwait_text::failure::wrong_call;
use hotwait_text::{duration, printable, quoted, say, warn};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const DEFAULT_CAPTURE: &str = "profile.hotwait";
const USUAL_SLICES: usize = 40;
const MAX_SLICES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    /// Stacks, by CPU samples
    Cpu,
    /// Stacks, by microseconds blocked or runnable
    OffCpu,
    /// Stacks, by microseconds on and off the CPU
    Wall,
    /// Stacks of waiters and of what woke them, by microseconds blocked
    Wakers,
    /// Stacks, by page faults
    Faults,
    /// Stacks, by bytes allocated
    Alloc,
    /// Stacks, by bytes that were not freed in the end
    Unfreed,
    #[value(skip)]
    Counter(CounterName),
    /// Table: each timed function's calls, by caller; or their stacks, by microseconds
    Timers,
    /// Table: page faults by segment and page
    AddressSpace,
    /// Table: how long the blocks of each allocation site lived
    Lifetimes,
    /// Table: each function's self and total weight; its callers and callees under --focus
    Functions,
    /// Table: each line of source, by self weight
    Lines,
    /// Table: how many threads ran and stalled in each slice of time, and on what
    Timeline,
    /// Table: each thread's time, each process's usage, and what was lost
    Summary,
    /// Table: contended locks, their waiters, and who released them
    Locks,
    /// Table: waits by call site, the longest ones, and the chain of wakers behind each
    Stalls,
    /// Table: who waited for a CPU, and who had it meanwhile
    Runqueue,
    /// Table: the tree of processes, with their times
    Processes,
    /// Table: each file's share of the samples, and where its symbols were looked for
    Modules,
}

#[derive(Default, clap::Args)]
#[command(after_help = "Examples:
  hotwait report
  hotwait report -o profile.html
  hotwait report --view stalls --from 40s --to 44s
  hotwait report --view functions --focus '^parse$'
  hotwait report --view lines --source
  hotwait report /var/lib/hotwait --from 03:10 --to 03:15
  hotwait report monday.hotwait tuesday.hotwait -o both.pb.gz
  offcputime -f 10 | hotwait report - --view off-cpu -o waits.svg")]
pub struct Arguments {
    /// Captures, folded text or an agent's directory, which are merged; - for stdin
    #[arg(default_value = DEFAULT_CAPTURE, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to show: one of these, or a recorded counter's name [default: an overview as text or html, else cpu]
    #[arg(long, value_parser = OrCounter(View::Counter), help_heading = "What to show")]
    view: Option<View>,
    /// The stack view that `functions` or `lines` summarizes [default: cpu]
    #[arg(long, value_name = "VIEW", value_parser = OrCounter(StackView::Counter), help_heading = "What to show")]
    of: Option<StackView>,
    /// Show `lines` as annotated source code
    #[arg(long, help_heading = "What to show")]
    source: bool,
    /// Look for that source in this directory too; repeatable
    #[arg(long, value_name = "DIR", help_heading = "What to show")]
    source_dir: Vec<PathBuf>,
    /// The length of each slice of `timeline` [default: a round length that gives up to 40 slices]
    #[arg(long, value_name = "T", value_parser = values::nanoseconds, help_heading = "What to show")]
    step: Option<u64>,
    /// [default: by the extension of -o, else text]
    #[arg(long, help_heading = "Output")]
    format: Option<Format>,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "OUT", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

impl View {
    fn of_stacks(self) -> Option<StackView> {
        match self {
            Self::Cpu => Some(StackView::Cpu),
            Self::OffCpu => Some(StackView::OffCpu),
            Self::Wall => Some(StackView::Wall),
            Self::Wakers => Some(StackView::Wakers),
            Self::Faults => Some(StackView::Faults),
            Self::Alloc => Some(StackView::Alloc),
            Self::Unfreed => Some(StackView::Unfreed),
            Self::Timers => Some(StackView::Timers),
            Self::Counter(name) => Some(StackView::Counter(name)),
            _ => None,
        }
    }

    /// The page's table of the same name.
    fn on_page(self) -> Option<&'static str> {
        match self {
            Self::Functions | Self::Timeline => Some("functions"),
            Self::Locks => Some("locks"),
            Self::Stalls => Some("stalls"),
            Self::Processes => Some("processes"),
            Self::AddressSpace => Some("address space"),
            Self::Lifetimes => Some("lifetimes"),
            Self::Timers => Some("timers"),
            _ => None,
        }
    }
}

/// The command that reports on a capture.
pub fn command_for(capture: &Path) -> String {
    command_words(&[capture.to_owned()]).join(" ")
}

fn command_words(files: &[PathBuf]) -> Vec<String> {
    let word = |path: &PathBuf| match quoted(path) {
        name if name == DEFAULT_CAPTURE && files.len() == 1 => None,
        name if path != "-" && path.as_os_str().as_encoded_bytes().starts_with(b"-") => {
            Some(format!("./{name}"))
        }
        name => Some(name),
    };
    ["hotwait report".to_owned()].into_iter().chain(files.iter().filter_map(word)).collect()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (output, format) = Destination::choose(arguments.output.as_deref(), arguments.format);
    let view =
        arguments.view.or((!matches!(format, Format::Text | Format::Html)).then_some(View::Cpu));
    check_call(arguments, view, format)?;
    let destination = Destination::new(output, format, &arguments.files)?;
    let stack_view = view.and_then(View::of_stacks).or(arguments.of);
    let (mut capture, stretch) =
        arguments.reading.open_as_one(&arguments.files, stack_view.unwrap_or(StackView::Cpu))?;
    check_parts(&mut capture, view)?;
    let profile = arguments.reading.profile(capture, stretch)?;
    arguments.of.into_iter().try_for_each(|it| check_counter::<StackView>(&profile, it))?;
    stack_view.into_iter().try_for_each(|it| check_counter::<View>(&profile, it))?;
    profile.capture.warnings.iter().for_each(|warning| warn(printable(warning)));
    let slicing = slicing(arguments.step, &profile)?;
    let report =
        Report { profile: &profile, arguments, format, slicing, screen: destination.screen() };
    destination.write(|out| report.write(view, out))
}

/// The report that `record -o` names.
pub fn after_recording(capture: &Path, destination: Destination) -> Result<()> {
    let (arguments, format) = (&Arguments::default(), destination.format);
    let (capture, stretch) =
        arguments.reading.open_as_one(&[Path::new(".").join(capture)], StackView::Cpu)?;
    let profile = arguments.reading.profile(capture, stretch)?;
    let slicing = slicing(None, &profile)?;
    let report =
        Report { profile: &profile, arguments, format, slicing, screen: Screen::default() };
    destination.write(|out| match format {
        Format::Html => report.write(None, out),
        _ => report.write_stacks(profile.usual_view(), out),
    })
}

fn check_call(arguments: &Arguments, view: Option<View>, format: Format) -> Result<()> {
    let is_drawn = |view: View| {
        view.of_stacks().is_some() || format == Format::Html && view.on_page().is_some()
    };
    if !matches!(format, Format::Text | Format::Json) && !view.is_none_or(is_drawn) {
        return Err(wrong_call(
            "that view is a table, and has no stacks to draw\n  Use --format text or json.",
        ));
    }
    let needs: [(bool, &str, &[View], &str); 4] = [
        (
            arguments.of.is_some(),
            "--of",
            &[View::Functions, View::Lines],
            "functions or --view lines",
        ),
        (arguments.source, "--source", &[View::Lines], "lines"),
        (!arguments.source_dir.is_empty(), "--source-dir", &[View::Lines], "lines"),
        (arguments.step.is_some(), "--step", &[View::Timeline], "timeline"),
    ];
    for (is_given, flag, views, names) in needs {
        if is_given && !view.is_some_and(|view| views.contains(&view)) {
            return Err(wrong_call(format!(
                "{flag} is for another view\n  Give --view {names}, or leave it out."
            )));
        }
    }
    match arguments.source_dir.iter().find(|folder| !folder.is_dir()) {
        Some(path) => Err(wrong_call(format!(
            "{} is not a directory\n  Give --source-dir the top of the source tree.",
            quoted(path)
        ))),
        None => Ok(()),
    }
}

/// Whether the inputs can give the view, and what merging them has blurred.
fn check_parts(capture: &mut Capture, view: Option<View>) -> Result<()> {
    let needs_capture =
        view.is_some_and(|view| view.of_stacks().is_none() && view != View::Functions);
    let (texts, recorded): (Vec<_>, Vec<_>) = capture.parts.iter().partition(|part| part.is_folded);
    if let (Some(text), true) = (texts.first(), needs_capture) {
        return Err(wrong_call(format!(
            "{} is folded text, which has only stacks\n  Give --view functions, or the stack view that it holds.",
            text.recording.target
        )));
    }
    let period_ns = capture.recording.period_ns;
    let mut warnings = Vec::new();
    if !texts.is_empty() && !recorded.is_empty() {
        warnings.push("folded text doesn't say what its weights are, so they count as the captures' do in this view".to_owned());
    }
    if recorded.iter().any(|part| ![0, period_ns].contains(&part.recording.period_ns)) {
        warnings.push(format!(
            "the captures differ in -F, the clock's rate, so samples are weighed by time: each counts for {}",
            duration(period_ns)
        ));
    }
    if recorded.iter().any(|it| {
        it.recording.has_waits != capture.recording.has_waits || it.recording.period_ns < period_ns
    }) {
        warnings.push(
            "some of the captures were recorded with --no-clock or --no-waits, so a view may show only the others"
                .to_owned(),
        );
    }
    capture.warnings.extend(warnings);
    Ok(())
}

fn slicing(step_ns: Option<u64>, profile: &Profile) -> Result<Slicing> {
    let range = profile.range.clone();
    // An agent's slices are named by their second.
    let seconds = ((range.end - range.start).div_ceil(1_000_000_000) as usize).max(1);
    let usual =
        if profile.capture.recording.is_summed { USUAL_SLICES.min(seconds) } else { USUAL_SLICES };
    let Some(step_ns) = step_ns else { return Ok(Slicing::at_most(usual, range)) };
    let least_ns = (range.end - range.start).div_ceil(MAX_SLICES as u64).max(1000);
    if step_ns < least_ns {
        let least = least_ns.div_ceil(1000);
        return Err(wrong_call(format!(
            "--step gives over 100,000 slices\n  Give {least}us or more, or narrow --from and --to."
        )));
    }
    Ok(Slicing { range, step_ns })
}

struct Report<'a> {
    profile: &'a Profile,
    arguments: &'a Arguments,
    format: Format,
    slicing: Slicing,
    screen: Screen,
}

impl Report<'_> {
    fn write(&self, view: Option<View>, out: &mut dyn Write) -> io::Result<()> {
        let Self { profile, arguments, screen, .. } = *self;
        let recording = &profile.capture.recording;
        if self.format == Format::Html {
            let opening = html::Opening {
                view: view.and_then(View::of_stacks).or(arguments.of),
                table: view.and_then(View::on_page),
            };
            return html::write(profile, opening, &arguments.reading.by, out);
        }
        let Some(view) = view else { return text::overview(profile, &self.next(), screen, out) };
        let of = view.of_stacks().or(arguments.of).unwrap_or_else(|| profile.usual_view());
        let partial = match view {
            View::Lifetimes => profile.partial(StackView::Unfreed),
            View::Functions | View::Lines => profile.partial(of),
            _ => view.of_stacks().and_then(|it| profile.partial(it)),
        };
        if self.format == Format::Text {
            let summary = profile.summary();
            let sentences =
                [vec![text::heading(profile, &summary)], text::trust(&summary)].concat();
            writeln!(out, "{}", screen.wrap(&sentences, "  ").join("\n"))?;
            partial.iter().try_for_each(|it| screen.write_wrapped(&text::partial(it), out))?;
        }
        let needs_waits = matches!(view, View::Wall | View::Locks | View::Stalls | View::Runqueue);
        if needs_waits && !recording.has_waits && !profile.capture.is_all_folded() {
            warn(format_args!("this view lacks the waits: {}", profile.why_no_waits()));
        }
        let is_table =
            matches!(self.format, Format::Text | Format::Json) && !profile.capture.is_all_folded();
        match view {
            View::Timers if is_table => {
                let table = profile.timers();
                self.explain_if(table.functions.is_empty() && table.untimed.is_empty(), of);
                return self.write_table(&table, |it, out| text::timers(it, screen, out), out);
            }
            View::AddressSpace => {
                let table = profile.address_space();
                self.explain_if(table.segments.is_empty(), StackView::Faults);
                return self.write_table(
                    &table,
                    |it, out| text::address_space(it, screen, out),
                    out,
                );
            }
            View::Lifetimes => {
                let table = profile.lifetimes();
                self.explain_if(
                    table.sites.is_empty() && table.collected_heaps.is_empty(),
                    StackView::Alloc,
                );
                return self.write_table(&table, |it, out| text::lifetimes(it, screen, out), out);
            }
            _ if view.of_stacks().is_some() && self.format != Format::Text => {
                return self.write_stacks(of, out);
            }
            _ if view.of_stacks().is_some() || view == View::Functions => {
                let table = profile.functions(&profile.stacks(of, &arguments.reading.by));
                self.explain_if(table.functions.is_empty(), of);
                let table = json::Marked { table, partial };
                return self.write_table(
                    &table,
                    |it, out| text::functions(&it.table, screen, out),
                    out,
                );
            }
            View::Lines => {
                let mut table = profile.lines(of);
                self.explain_if(table.exact.1 == 0, of);
                let wants_source = arguments.source || !arguments.source_dir.is_empty();
                let sources =
                    wants_source.then(|| Sources::annotate(&mut table, &arguments.source_dir));
                return self.write_table(
                    &json::Marked { table, partial },
                    |it, out| text::lines(&it.table, sources.as_ref(), screen, out),
                    out,
                );
            }
            _ if !profile.selects_any() => {
                say(format_args!("Nothing to show: {}.", printable(&profile.why_filtered())))
            }
            _ => {}
        }
        match view {
            View::Timeline => self.write_table(
                &profile.timeline(&self.slicing),
                |it, out| text::timeline(it, screen, out),
                out,
            ),
            View::Locks => self.write_table(&profile.locks(), text::locks, out),
            View::Stalls => self.write_table(&profile.stalls(), text::stalls, out),
            View::Runqueue => self.write_table(&profile.run_queue(), text::run_queue, out),
            View::Processes => self.write_table(&profile.process_tree(), text::processes, out),
            View::Modules => self.write_table(&profile.modules(), text::modules, out),
            _ => self.write_table(&profile.summary(), text::summary, out),
        }
    }

    fn write_stacks(&self, view: StackView, out: &mut dyn Write) -> io::Result<()> {
        let (profile, by) = (self.profile, &self.arguments.reading.by);
        let recording = &profile.capture.recording;
        let title = if profile.capture.is_all_folded() {
            recording.target.clone()
        } else {
            format!(
                "{} on {}, {}",
                recording.target,
                recording.host,
                duration(profile.range.end - profile.range.start)
            )
        };
        let partial = profile.partial(view);
        partial
            .iter()
            .for_each(|it| warn(format_args!("these weights are partial: {}", it.explanation)));
        if matches!(self.format, Format::Pprof | Format::Firefox) {
            let mut is_empty = true;
            profile.for_each_event(view, |_| is_empty = false);
            self.explain_if(is_empty, view);
            let write = if self.format == Format::Pprof { pprof::write } else { firefox::write };
            return write(profile, view, by, &title, out);
        }
        let stacks = profile.stacks(view, by).sorted();
        let why_empty = self.explain_if(stacks.rows().next().is_none(), view);
        match self.format {
            Format::Json => json::write_stacks(&stacks, partial, out),
            Format::Svg => svg::write(&stacks, &title, &why_empty, out),
            Format::Speedscope => speedscope::write(&stacks, &title, out),
            _ => folded::write(&stacks, out),
        }
    }

    fn write_table<T: serde::Serialize>(
        &self,
        table: &T,
        as_text: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if self.format == Format::Json { json::write(table, out) } else { as_text(table, out) }
    }

    /// Says why a view is empty, if it is, and returns that.
    fn explain_if(&self, is_empty: bool, view: StackView) -> String {
        if !is_empty {
            return String::new();
        }
        let why = printable(&self.profile.why_empty(view));
        say(format_args!("Nothing to show: {why}."));
        why
    }

    fn next(&self) -> text::Next {
        let (Arguments { files, reading, .. }, range) = (self.arguments, &self.profile.range);
        let stretch = [("--from", range.start), ("--to", range.end)]
            .map(|(flag, ns)| format!("{flag} {}", self.profile.moment(ns)));
        text::Next {
            words: [command_words(files), reading.words()].concat(),
            stretch: if reading.has_stretch() { stretch.into() } else { Vec::new() },
        }
    }
}
