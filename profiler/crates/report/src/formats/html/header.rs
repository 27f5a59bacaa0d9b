//! What the top of a page says.

use crate::formats::DiffRequest;
use crate::formats::stacks::profile_title;
use crate::model::Profile;
use crate::views::Request;
use crate::views::heading::{data_quality, missing_causes, missing_peers, recording_title};
use crate::views::summary::Summary;
use hotwait_text::{date, printable};
use serde::Serialize;

#[derive(Serialize)]
pub struct Header {
    title: String,
    facts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Header {
    pub fn of(Request { profile, next_command, .. }: &Request) -> Self {
        let summary = Summary::of(profile);
        let made = made_with(&next_command.all_words());
        let facts = recorded(profile).into_iter().chain(made).chain(data_quality(&summary));
        Self {
            title: recording_title(profile, &summary),
            facts: facts.chain(missing_peers(profile)).chain(missing_causes(profile)).collect(),
            warnings: profile.capture.warnings.iter().map(|it| printable(it)).collect(),
        }
    }

    pub fn of_diff(
        DiffRequest { comparison, profiles, flags, warnings, .. }: &DiffRequest,
    ) -> Self {
        let side = |(side, profile): (&str, &&Profile)| {
            let is_part = profile.range != (0..profile.capture.end_ns);
            let from =
                is_part.then(|| format!(" from {}", profile.format_time(profile.range.start)));
            let title = format!("{side}: {}{}.", profile_title(profile), from.unwrap_or_default());
            [printable(&title)].into_iter().chain(recorded(profile))
        };
        let sides = ["Before", "After"].into_iter().zip(profiles).flat_map(side);
        Self {
            title: comparison.verdict(),
            facts: sides.chain(made_with(flags)).collect(),
            warnings: warnings.iter().map(|it| printable(it)).collect(),
        }
    }
}

/// By the clock of the recorded host. A history's times are dates already.
fn recorded(profile: &Profile) -> Option<String> {
    let first = profile.capture.spans.first().filter(|_| !profile.capture.recording.is_summed)?;
    Some(format!("Recorded on {}.", date(first.recording.start_local_ns()).replace('T', " at ")))
}

fn made_with(words: &[String]) -> Option<String> {
    let flags = filters(words);
    (!flags.is_empty()).then(|| format!("Made with {}.", flags.join(" ")))
}

/// Those of a command's words that say what is shown, each with its value.
pub fn filters(words: &[String]) -> Vec<String> {
    let flags = words.iter().filter(|it| it.starts_with("--") && !it.starts_with("--symbol-dir"));
    flags.map(|it| printable(it)).collect()
}
