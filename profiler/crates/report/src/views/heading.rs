//! The sentences that every report for people opens with.

use super::summary::Summary;
use super::wait_stats::NOTE_ON_TASKS;
use crate::model::{ClassifiedWait, Profile, StackView, WaitKind};
use crate::render::duration_us;
use hotwait_capture::sum;
use hotwait_text::{counted, percent, printable};

pub fn heading(profile: &Profile) -> Vec<String> {
    let summary = Summary::of(profile);
    [vec![recording_title(profile, &summary)], data_quality(&summary)].concat()
}

/// What was recorded.
pub fn recording_title(profile: &Profile, summary: &Summary) -> String {
    let Summary { recording, host, threads, .. } = summary;
    let (target, name) = (printable(&recording.target), printable(&host.name));
    if profile.is_folded_only() {
        return format!("Folded stacks from {target}.");
    }
    let busy_cpus =
        sum(threads.iter().map(|it| it.cpu_us)) as f64 / recording.elapsed_us.max(1) as f64;
    let (elapsed, threads) =
        (duration_us(recording.elapsed_us), counted(threads.len() as u64, "thread"));
    let from = if profile.capture.recording.is_summed {
        format!(" from {}", profile.format_time(profile.range.start))
    } else {
        String::new()
    };
    let damage = profile.capture.damage.as_ref().map_or("", |_| " A damaged part is left out.");
    format!(
        "{target} on {name}, {elapsed}{from}, {threads}, {busy_cpus:.1} of {} CPUs busy.{damage}",
        host.cpus
    )
}

/// How much is incomplete, lost or estimated, in sentences.
pub fn data_quality(summary: &Summary) -> Vec<String> {
    let Summary { samples, waits, .. } = summary;
    let mut sentences = Vec::new();
    sentences
        .extend((samples.total > 0).then(|| format!("{}.", counted(samples.total, "CPU sample"))));
    sentences.extend(completeness(summary));
    sentences.extend((samples.thinned > 0).then(|| {
        format!(
            "{} of the samples are estimates: the agent thinned out rare stacks to fit --max-disk.",
            percent(samples.thinned, samples.total)
        )
    }));
    sentences.extend(waits.iter().filter_map(|it| {
        let stalled_us = it.total_us.saturating_sub(it.idle_us);
        let share = percent(it.estimated_stall_us.min(stalled_us), stalled_us);
        (it.estimated_stall_us > stalled_us / 100)
            .then(|| format!("{share} of stalled time is estimated."))
    }));
    sentences.extend(summary.lost_events.iter().map(|(view, lost)| {
        format!("{} lost from the {} view.", counted(*lost, "event"), printable(view))
    }));
    sentences
}

fn completeness(Summary { samples, waits, .. }: &Summary) -> Option<String> {
    let share = |total: u64, incomplete| {
        (total > 0).then(|| percent(total.saturating_sub(incomplete), total))
    };
    let of_waits = waits.as_ref().and_then(|it| share(it.total_us, it.incomplete_us));
    let complete = match (share(samples.total, samples.incomplete), of_waits) {
        (Some(on), Some(off)) if on != off => {
            Some(format!("{on} of CPU stacks and {off} of waits'"))
        }
        (on, off) => on.or(off).map(|share| format!("{share} of stacks")),
    };
    let lost_us = waits.as_ref().map_or(0, |it| it.lost_us);
    let lost = [
        (samples.lost > 0).then(|| counted(samples.lost, "sample")),
        (lost_us > 0).then(|| format!("{} of waits", duration_us(lost_us))),
    ];
    let lost = Vec::from_iter(lost.into_iter().flatten()).join(" and ");
    match (complete, &*lost) {
        (None, "") => None,
        (None, lost) => Some(format!("{lost} lost.")),
        (Some(complete), "") => Some(format!("{complete} reach their root; none lost.")),
        (Some(complete), lost) => Some(format!("{complete} reach their root; {lost} lost.")),
    }
}

/// Where waits that may have been for sockets were recorded before hotwait looked at those.
pub fn missing_peers(profile: &Profile) -> Option<String> {
    let may_have_socket =
        |it: ClassifiedWait| matches!(it.site.kind, WaitKind::Net | WaitKind::Poll);
    (profile.lacks_sockets() && profile.waits().any(may_have_socket)).then(|| {
        "This older capture has no peers, so a wait for one may be taken for idle.".to_owned()
    })
}

/// Where waits were recorded before hotwait followed them.
pub fn missing_causes(profile: &Profile) -> Option<String> {
    let note = "This older capture has no causes: it has each wait's waker, but not what that did meanwhile, \
        and no senders of packets. See --view wakers, or record again.";
    profile.lacks_causes().then(|| note.to_owned())
}

/// For a table of waits. `has_tasks` is whether some of its rows are of tasks.
pub fn notes_on_tasks(profile: &Profile, has_tasks: bool) -> impl Iterator<Item = String> {
    let partial = profile.partial(StackView::Tasks).map(|it| it.sentence());
    has_tasks.then(|| NOTE_ON_TASKS.to_owned()).into_iter().chain(partial)
}
