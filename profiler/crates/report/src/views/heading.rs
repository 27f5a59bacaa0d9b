//! The sentences that every report for people opens with.

use super::summary::Summary;
use crate::model::Profile;
use crate::render::duration_us;
use hotwait_capture::sum;
use hotwait_text::{counted, percent, printable, thousands};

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

/// How many stacks are incomplete or lost, in sentences.
pub fn data_quality(summary: &Summary) -> Vec<String> {
    let Summary { samples, waits, .. } = summary;
    let mut sentences = Vec::new();
    if samples.total > 0 || samples.lost > 0 {
        let complete = percent(samples.total.saturating_sub(samples.incomplete), samples.total);
        sentences.push(format!(
            "{}: {complete} of stacks reach their root, {} lost.",
            counted(samples.total, "CPU sample"),
            thousands(samples.lost)
        ));
    }
    sentences.extend((samples.thinned > 0).then(|| {
        format!(
            "{} of the samples are estimates: the agent thinned out rare stacks to fit --max-disk.",
            percent(samples.thinned, samples.total)
        )
    }));
    if let Some(waits) = waits.as_ref().filter(|waits| waits.total_us > 0 || waits.lost_us > 0) {
        let complete = percent(waits.total_us.saturating_sub(waits.incomplete_us), waits.total_us);
        sentences.push(format!(
            "Waits: {complete} of stacks reach their root, {} lost.",
            duration_us(waits.lost_us)
        ));
    }
    sentences.extend(summary.lost_events.iter().map(|(view, lost)| {
        format!("{} lost from the {} view.", counted(*lost, "event"), printable(view))
    }));
    sentences
}
