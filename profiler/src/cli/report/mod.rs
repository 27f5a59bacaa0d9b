//! `hotwait report`

mod source;

use super::destination::Destination;
use super::input::InputFlags;
use super::values;
use super::view::{OrCounter, check_counter};
use anyhow::Result;
use hotwait_report::formats::{Format, Writer};
use hotwait_report::model::{Profile, ProfileInput, Slicing, StackView};
use hotwait_report::views::{NextCommand, Request, TABLE_VIEWS, View, ViewFlag};
use hotwait_text::failure::wrong_call;
use hotwait_text::{printable, quoted, warn};
use std::path::{Path, PathBuf};

pub const DEFAULT_CAPTURE: &str = "profile.hotwait";

#[derive(clap::Args)]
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
    #[arg(long, value_parser = OrCounter(|name| View::Stacks(StackView::Counter(name))), help_heading = "What to show")]
    view: Option<View>,
    /// The stack view that `functions` or `lines` summarizes [default: cpu]
    #[arg(long, value_name = "VIEW", value_parser = OrCounter(StackView::Counter), help_heading = "What to show")]
    of: Option<StackView>,
    /// Show `lines` as annotated source code, or put the hot lines' text into the HTML report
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
    input: InputFlags,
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
    let Arguments { files, of, step, source_dir, input, .. } = arguments;
    let (output, format) = Destination::choose(arguments.output.as_deref(), arguments.format);
    let view = arguments.view.unwrap_or(format.default_view(StackView::Cpu));
    let write = writer(format, view)?;
    check_view_flags(arguments, view, format)?;
    let destination = Destination::for_report(output, format, files)?;

    let stack_view = view.stacks().or(*of);
    let (read, time_range) = input.open_as_one(files, stack_view.unwrap_or(StackView::Cpu))?;
    check_folded_text(&read, view)?;
    let mut profile = input.profile(read, time_range)?;
    let merge_warnings = profile.merge_warnings();
    profile.capture.warnings.extend(merge_warnings);
    let untimed = profile.untimed_samples_warning(&[profile.range.start, profile.range.end]);
    profile
        .capture
        .warnings
        .extend(untimed.filter(|_| stack_view.is_none_or(StackView::has_clock)));
    of.iter().try_for_each(|it| check_counter::<StackView>(&profile, *it))?;
    stack_view.into_iter().try_for_each(|it| check_counter::<View>(&profile, it))?;
    profile.capture.warnings.iter().for_each(|warning| warn(printable(warning)));
    step.iter().try_for_each(|ns| Slicing::check_step(*ns, &profile.range))?;

    let read_source = |path: &Path| source::read(path, source_dir);
    let request = Request {
        by: &input.by,
        of: *of,
        step_ns: *step,
        read_source: (arguments.source || !source_dir.is_empty()).then_some(&read_source),
        screen: destination.screen(),
        next_command: next_command(arguments, &profile),
        ..Request::new(&profile)
    };
    destination.write(|out| write(&request, out))
}

/// The report that `record -o` names.
pub fn after_recording(capture: &Path, destination: Destination) -> Result<()> {
    let (input, format) = (InputFlags::default(), destination.format);
    let (read, time_range) = input.open_as_one(&[Path::new(".").join(capture)], StackView::Cpu)?;
    let profile = input.profile(read, time_range)?;
    let write = writer(format, format.default_view(profile.usual_view()))?;
    destination.write(|out| write(&Request::new(&profile), out))
}

fn writer(format: Format, view: View) -> Result<Writer> {
    format.writer(view).ok_or_else(|| {
        let others = Format::names_where(|it| it.writer(view).is_some());
        wrong_call(format!(
            "that view is a table, and has no stacks to draw\n  Use --format {others}."
        ))
    })
}

fn check_view_flags(arguments: &Arguments, view: View, format: Format) -> Result<()> {
    for (is_given, name, flag) in [
        (arguments.of.is_some(), "--of", ViewFlag::Of),
        (arguments.source, "--source", ViewFlag::Source),
        (!arguments.source_dir.is_empty(), "--source-dir", ViewFlag::Source),
        (arguments.step.is_some(), "--step", ViewFlag::Step),
    ] {
        let is_taken = matches!(view, View::Table(table) if table.flags.contains(&flag))
            || flag == ViewFlag::Source && format.quotes_source;
        if is_given && !is_taken {
            let views = TABLE_VIEWS.iter().filter(|it| it.flags.contains(&flag));
            let views: Vec<String> = views.map(|it| format!("--view {}", it.name)).collect();
            return Err(wrong_call(format!(
                "{name} is for another view\n  Give {}, or leave it out.",
                views.join(" or ")
            )));
        }
    }
    match arguments.source_dir.iter().find(|path| !path.is_dir()) {
        Some(path) => Err(wrong_call(format!(
            "{} is not a directory\n  Give --source-dir the top of the source tree.",
            quoted(path)
        ))),
        None => Ok(()),
    }
}

fn check_folded_text(read: &ProfileInput, view: View) -> Result<()> {
    let Some(file) = read.folded.first().filter(|_| !view.takes_folded_text()) else {
        return Ok(());
    };
    let tables = TABLE_VIEWS.iter().filter(|it| it.takes_folded_text);
    let tables: String = tables.map(|it| format!("--view {}, ", it.name)).collect();
    Err(wrong_call(format!(
        "{} is folded text, which has only stacks\n  Give {tables}or the stack view that it holds.",
        file.name
    )))
}

fn next_command(Arguments { files, input, .. }: &Arguments, profile: &Profile) -> NextCommand {
    let time_range = [("--from", profile.range.start), ("--to", profile.range.end)]
        .map(|(flag, ns)| format!("{flag} {}", profile.format_time(ns)));
    NextCommand {
        words: [command_words(files), input.words()].concat(),
        time_range: if input.time_range() == [None; 2] { Vec::new() } else { time_range.into() },
    }
}
