//! `hotwait diff`

use super::destination::Destination;
use super::input::InputFlags;
use super::values;
use super::view::{OrCounter, check_counter};
use anyhow::{Context, Result, ensure};
use hotwait_capture::TimeRange;
use hotwait_report::formats::{DiffRequest, Format};
use hotwait_report::model::{Profile, StackView};
use hotwait_report::sources;
use hotwait_report::views::diff::{Comparison, differences};
use hotwait_report::views::heading::missing_causes;
use hotwait_report::views::summary::Summary;
use hotwait_text::failure::{REGRESSION, wrong_call};
use hotwait_text::progress;
use hotwait_text::{percent, printable, quoted, say, warn};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotwait diff before.hotwait after.hotwait
  hotwait diff before.hotwait after.hotwait --view off-cpu -o change.svg
  hotwait diff /var/lib/hotwait --before 03:00..03:05 --after 03:10..03:15
  hotwait diff main.hotwait branch.hotwait --focus '^handle_request$' --fail-above 5%")]
pub struct Arguments {
    /// A capture, folded text or an agent's directory; - for stdin
    before: PathBuf,
    /// The one to compare it with [default: the same, for two time ranges of it]
    #[arg(required_unless_present_all = ["range_before", "range_after"])]
    after: Option<PathBuf>,
    /// Only this time range of BEFORE
    #[arg(long = "before", value_name = "FROM..TO", allow_hyphen_values = true, value_parser = values::time_range, help_heading = "What to compare")]
    range_before: Option<TimeRange>,
    /// Only this time range of AFTER
    #[arg(long = "after", value_name = "FROM..TO", allow_hyphen_values = true, value_parser = values::time_range, help_heading = "What to compare")]
    range_after: Option<TimeRange>,
    /// Which stacks: one of these, or a recorded counter's name
    #[arg(long, default_value = "cpu", value_parser = OrCounter(StackView::Counter), help_heading = "What to compare")]
    view: StackView,
    /// Scale BEFORE to the total of AFTER, to compare shares
    #[arg(long, help_heading = "What to compare")]
    normalize: bool,
    /// Exit with 3 if the total grew by more than this, and by more than the sampling noise; with
    /// --normalize, if any function's share did
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage, help_heading = "What to compare")]
    fail_above: Option<f64>,
    #[arg(long, help = format!("{} [default: by the extension of -o, else text]", diff_formats()), hide_possible_values = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "OUT", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
}

fn diff_formats() -> String {
    Format::names_where(|it| it.diff.is_some())
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { view, normalize, input, .. } = arguments;
    let (output, format) = Destination::choose(arguments.output.as_deref(), arguments.format);
    let write = format.diff.ok_or_else(|| {
        wrong_call(format!("a diff can't be written in that format\n  Use {}.", diff_formats()))
    })?;
    let files = [
        arguments.before.clone(),
        arguments.after.clone().unwrap_or_else(|| arguments.before.clone()),
    ];
    let destination = Destination::for_report(output, format, &files)?;
    let time_ranges =
        [arguments.range_before, arguments.range_after].map(|it| it.unwrap_or(input.time_range()));
    let (opened, unit_ns) =
        input.open(&[(&files[0], time_ranges[0]), (&files[1], time_ranges[1])], *view)?;
    let profiles = opened.into_iter().zip(&files).map(|(it, path)| {
        input
            .profile(sources::merge(it.inputs, unit_ns)?, it.time_range)
            .with_context(|| quoted(path))
    });
    let profiles = profiles.collect::<Result<Vec<Profile>>>()?;
    let profiles = [&profiles[0], &profiles[1]];
    let mut warnings = differences(profiles, *view, *normalize);
    if *normalize && profiles[0].has_focus() {
        warnings.push("--normalize makes what --focus matches equal on both sides, so only shares within it are compared".to_owned());
    }
    for (profile, path) in profiles.into_iter().zip(&files) {
        check_side(profile, path, *view, &mut warnings)?;
    }
    let comparison =
        progress::during("Comparing", || Comparison::of(profiles, *view, &input.by, *normalize));
    for ((profile, path), _) in
        profiles.into_iter().zip(&files).zip(comparison.total.ns).filter(|(_, ns)| *ns == 0)
    {
        warnings.push(format!(
            "{} has nothing to compare: {}",
            quoted(path),
            profile.why_empty(*view)
        ));
    }
    warnings.iter().for_each(|warning| warn(printable(warning)));
    let (flags, screen) = (&input.words(), destination.screen());
    let request =
        DiffRequest { comparison: &comparison, profiles, flags, warnings: &warnings, screen };
    destination.write(|out| write(&request, out))?;
    let Some(part) = arguments.fail_above else { return Ok(0) };
    // A gate that sees nothing, as after a function is renamed, must not pass for ever.
    ensure!(
        comparison.total.ns[1] > 0 || comparison.total.ns[0] > 0 && !profiles[1].has_focus(),
        "--fail-above has nothing to judge\n  Check the filters and the view."
    );
    let Some(growth) = comparison.growth_above(part) else { return Ok(0) };
    say(format_args!("Over --fail-above: {}.", printable(&growth)));
    Ok(REGRESSION)
}

fn check_side(
    profile: &Profile,
    path: &Path,
    view: StackView,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let (capture, name) = (&profile.capture, quoted(path));
    check_counter::<StackView>(profile, view).with_context(|| name.clone())?;
    let lacks = match view {
        StackView::Cpu => profile.period_ns() == 0,
        StackView::Tasks => !capture.recording.has_tasks && !profile.is_folded_only(),
        _ if view.is_measured() => {
            !profile.measured_views().contains(&view) && !profile.is_folded_only()
        }
        _ => !capture.recording.has_waits && !profile.is_folded_only(),
    };
    if lacks {
        return Err(wrong_call(format!(
            "{name} can't give that view: {}.",
            profile.why_empty(view)
        )));
    }
    warnings.extend(capture.warnings.iter().cloned());
    warnings.extend(missing_causes(profile).filter(|_| view == StackView::Causes));
    let ends = [profile.range.start, profile.range.end];
    warnings.extend(profile.untimed_samples_warning(&ends).filter(|_| view.has_clock()));
    let samples = Summary::of(profile).samples;
    if samples.incomplete > samples.total / 20 {
        let share = percent(samples.incomplete, samples.total);
        warnings.push(format!(
            "{share} of the samples in {name} are incomplete, so its callers' totals are too low"
        ));
    }
    Ok(())
}
