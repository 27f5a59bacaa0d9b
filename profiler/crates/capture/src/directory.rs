//! A directory of captures, such as an agent's, of which only those in a time range are read.

use crate::schema::Recording;
use crate::time::{DAY_NS, TimeRange, TimeSpec};
use crate::{Capture, framing, sum};
use anyhow::{Context, Result, ensure};
use hotwait_text::failure::wrong_call;
use hotwait_text::{counted, date, duration, quoted, warn};
use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::BufReader;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A time range may well reach a little beyond the history.
const SHORTEST_OVERHANG_NS: u64 = 1_000_000_000;
/// Of more gaps, the shorter ones are only summed.
const MAX_GAPS: usize = 5;

struct CaptureFile {
    path: PathBuf,
    recording: Recording,
}

/// Gives the captures in order, and the time range in a form that holds for just those.
pub fn open(directory: &Path, time_range: TimeRange) -> Result<(Vec<Capture>, TimeRange)> {
    let (name, mut warnings) = (quoted(directory), Vec::new());
    let entries = fs::read_dir(directory).with_context(|| {
        format!("can't open {name}; an agent's directory is private to its user, so try sudo")
    })?;
    let paths = entries
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.extension().is_some_and(|it| it == "hotwait") && it.is_file());
    let mut skip = |path: &Path, error: anyhow::Error| {
        warnings.push(format!(
            "{} is left out: {}",
            quoted(path),
            format!("{error:#}").lines().next().unwrap_or_default()
        ));
    };
    let mut all: Vec<CaptureFile> = paths
        .filter_map(|path| {
            Some(CaptureFile {
                recording: describe(&path).map_err(|it| skip(&path, it)).ok()?,
                path,
            })
        })
        .collect();
    all.sort_by_key(|it| it.recording.start_unix_ns);
    let mut damage = Vec::new();
    let mut read = |file: &CaptureFile| {
        File::open(&file.path)
            .map_err(Into::into)
            .and_then(|it| Capture::read(BufReader::new(it)))
            .map_err(|it| skip(&file.path, it))
            .ok()
            .map(|capture| set_damage_aside(capture, &file.path, &mut damage))
    };
    let mut newest = None;
    while newest.is_none()
        && let Some(last) = all.pop()
    {
        newest = read(&last);
    }
    let Some(mut newest) = newest else {
        let cause =
            warnings.first().map_or(String::new(), |first| format!(" that can be read ({first})"));
        anyhow::bail!(
            "{name} is a directory that has no captures{cause}\n  Name an agent's --dir, or the file that `hotwait record` wrote."
        );
    };
    // An agent is most likely writing it.
    let is_growing = newest.is_cut() && newest.recording.is_summed;
    newest.warnings.pop_if(|_| is_growing);

    let first_ns = all.first().map_or(&newest.recording, |it| &it.recording).start_unix_ns;
    let recordings =
        Vec::from_iter(all.iter().map(|it| it.recording.clone()).chain([newest.recording.clone()]));
    let [from, to] = resolved(time_range, &recordings, end_of(&newest));
    let (from_ns, to_ns) = (from.unwrap_or(0), to.unwrap_or(u64::MAX));
    let next_starts = all
        .iter()
        .skip(1)
        .map(|it| &it.recording)
        .chain([&newest.recording])
        .map(|it| it.start_unix_ns);
    let may_reach = |(it, next_ns): &(&CaptureFile, u64)| {
        it.recording.start_unix_ns < to_ns && (*next_ns > from_ns || !it.recording.is_summed)
    };
    let mut captures: Vec<Capture> =
        all.iter().zip(next_starts).filter(may_reach).filter_map(|(it, _)| read(it)).collect();
    let local = |unix_ns: u64| date(unix_ns.wrapping_add(offset_at(&recordings, unix_ns)));
    let last_ns = end_of(&newest);
    for cut in captures.iter_mut().filter(|it| it.is_cut()) {
        cut.warnings.pop();
        cut.warnings.push(format!(
            "a capture is cut short at {}, as when its recorder is killed",
            local(end_of(cut))
        ));
    }
    captures.push(newest);
    captures.retain(|it| it.recording.start_unix_ns < to_ns && end_of(it) >= from_ns);
    // What a damaged file has lost lies between its end and the next file's start.
    damage.retain(|(lost_from_ns, _)| *lost_from_ns < to_ns);
    if captures.is_empty() || from_ns >= to_ns {
        damage.iter().for_each(|(_, warning)| warn(warning));
        return Err(wrong_call(format!(
            "--from and --to leave nothing of {name}\n  It reaches from {} to {}: give a time range inside that. \
             A time such as -10m counts back from its end.",
            local(first_ns),
            local(last_ns)
        )));
    }
    let mut gaps = gaps(&captures, [from, to.map(|it| it.min(last_ns))]);
    gaps.sort_by_key(|it| Reverse(it.end - it.start));
    let rest = gaps.split_off(MAX_GAPS.min(gaps.len()));
    gaps.sort_by_key(|it| it.start);
    warnings.extend(gaps.iter().map(|gap| {
        let is_damage = damage.iter().any(|(ns, _)| *ns == gap.start);
        let what = if is_damage { "can be read" } else { "was recorded" };
        format!("nothing {what} for {}, from {}", duration(gap.end - gap.start), local(gap.start))
    }));
    warnings.extend((!rest.is_empty()).then(|| {
        let all = duration(sum(rest.iter().map(|it| it.end - it.start)));
        format!("the history has {}, of {all} in all", counted(rest.len() as u64, "more gap"))
    }));
    warnings.extend(damage.into_iter().map(|(_, warning)| warning));
    captures[0].warnings.append(&mut warnings);
    Ok((captures, [from, to].map(|it| it.map(|ns| TimeSpec::Unix { ns }))))
}

/// The times from `from` to `to` that none of the captures covers.
fn gaps(captures: &[Capture], [from, to]: [Option<u64>; 2]) -> Vec<Range<u64>> {
    let first_ns = captures[0].recording.start_unix_ns;
    let early = from.filter(|ns| first_ns.saturating_sub(*ns) >= SHORTEST_OVERHANG_NS);
    let (mut gaps, mut covered_ns) = (Vec::new(), early.unwrap_or(first_ns));
    for capture in captures {
        gaps.push(covered_ns..capture.recording.start_unix_ns);
        covered_ns = covered_ns.max(end_of(capture));
    }
    gaps.extend(to.map(|ns| covered_ns..ns));
    gaps.retain(|it| !it.is_empty());
    gaps
}

/// Its warning must name the file, and be given even if the time range holds only what was lost.
fn set_damage_aside(mut capture: Capture, path: &Path, all: &mut Vec<(u64, String)>) -> Capture {
    if let Some(damage) = &capture.damage {
        capture.warnings.retain(|warning| warning != damage);
        all.push((end_of(&capture), format!("{}: {damage}", quoted(path))));
    }
    capture
}

fn describe(path: &Path) -> Result<Recording> {
    let first = framing::Reader::new(BufReader::new(File::open(path)?))?.first_chunk()?;
    let recording = first.recording.context("it doesn't say what was recorded")?;
    ensure!(recording.start_unix_ns < 1 << 63, "its start is impossible");
    Ok(recording)
}

fn end_of(capture: &Capture) -> u64 {
    capture.recording.start_unix_ns.saturating_add(capture.end_ns)
}

/// How far the host's clock was ahead of UTC. `recordings` are in order, and not empty.
fn offset_at(recordings: &[Recording], unix_ns: u64) -> u64 {
    let it =
        &recordings[recordings.partition_point(|it| it.start_unix_ns <= unix_ns).saturating_sub(1)];
    it.start_local_ns().wrapping_sub(it.start_unix_ns)
}

/// A time of day is its last occurrence; but as the end of a time range, the first after its start.
fn resolved(
    range @ [from, to]: TimeRange,
    recordings: &[Recording],
    last_ns: u64,
) -> [Option<u64>; 2] {
    let (first_ns, offset_ns) = (recordings[0].start_unix_ns, offset_at(recordings, last_ns));
    let since = |time_of_day_ns: u64, unix_ns: u64| {
        (unix_ns.wrapping_add(offset_ns) % DAY_NS + DAY_NS - time_of_day_ns) % DAY_NS
    };
    let resolve = |time, after_ns: Option<u64>| match (time, after_ns) {
        (TimeSpec::SinceStart { ns }, _) => first_ns.saturating_add(ns),
        (TimeSpec::BeforeEnd { ns }, _) => last_ns.saturating_sub(ns),
        (TimeSpec::Unix { ns }, _) => ns,
        (TimeSpec::Date { local_ns }, _) => local_ns.wrapping_sub(offset_ns),
        (TimeSpec::TimeOfDay { ns }, None) => last_ns.saturating_sub(since(ns, last_ns)),
        (TimeSpec::TimeOfDay { ns }, Some(after_ns)) => {
            after_ns.saturating_add((DAY_NS - since(ns, after_ns)) % DAY_NS)
        }
    };
    let from = from.map(|it| resolve(it, None));
    let times = [from, to.map(|it| resolve(it, from))];
    // Daylight saving time may have begun or ended since.
    let by_its_own_offset = |unix_ns: u64| {
        let local_ns = unix_ns.wrapping_add(offset_ns);
        let offsets = recordings.iter().rev().map(|it| offset_at(recordings, it.start_unix_ns));
        let mut times = offsets.map(|offset_ns| local_ns.wrapping_sub(offset_ns));
        times.find(|ns| ns.wrapping_add(offset_at(recordings, *ns)) == local_ns).unwrap_or(unix_ns)
    };
    std::array::from_fn(|end| match range[end]? {
        TimeSpec::Date { .. } | TimeSpec::TimeOfDay { .. } => times[end].map(by_its_own_offset),
        _ => times[end],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_NS: u64 = DAY_NS / 24;

    #[test]
    fn a_time_of_day_is_its_last_occurrence_on_the_hosts_own_clock() {
        // It ends at 04:00 on its tenth day, two hours ahead of UTC.
        let recordings = [from_hour(240, 2)];
        let found = [[3, 5], [23, 1], [5, 6]].map(|it| hours(it, &recordings, 242));
        assert_eq!(found, [[241, 243], [237, 239], [219, 220]]);
    }

    #[test]
    fn a_time_of_day_before_a_change_of_daylight_saving_is_by_the_clock_of_then() {
        // At 02:00 on the tenth day, the clock goes to 03:00.
        let recordings = [from_hour(230, 1), from_hour(241, 2)];
        assert_eq!(hours([1, 4], &recordings, 246), [240, 242]);
    }

    fn from_hour(hour: u64, ahead: i32) -> Recording {
        Recording {
            start_unix_ns: hour * HOUR_NS,
            utc_offset_seconds: ahead * 3600,
            ..Recording::default()
        }
    }

    fn hours(range: [u64; 2], recordings: &[Recording], last: u64) -> [u64; 2] {
        let range = range.map(|it| Some(TimeSpec::TimeOfDay { ns: it * HOUR_NS }));
        resolved(range, recordings, last * HOUR_NS).map(|it| it.unwrap() / HOUR_NS)
    }
}
