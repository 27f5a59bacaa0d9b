//! Several inputs as one.

use super::folded::FoldedText;
use super::input::Input;
use crate::model::ProfileInput;
use anyhow::Result;
use hotwait_capture::Capture;

/// Folded text doesn't say what its weights are. They are taken for microseconds, or else for
/// samples: those of the captures beside it, if there are any. Returns the nanoseconds in a weight of 1.
pub fn folded_unit_ns<'a>(
    inputs: impl IntoIterator<Item = &'a Input>,
    are_microseconds: bool,
) -> u64 {
    let (mut periods, mut texts) = (Vec::new(), Vec::new());
    for input in inputs {
        match input {
            Input::Capture(capture) => periods.push(capture.recording.period_ns),
            Input::Folded(text) => texts.push(text),
        }
    }
    let period_ns = periods.into_iter().filter(|ns| *ns > 0).min();
    let unit_ns = if are_microseconds { Some(1000) } else { period_ns };
    unit_ns.unwrap_or_else(|| FoldedText::finest_unit(&texts))
}

pub fn merge(inputs: Vec<Input>, folded_unit_ns: u64) -> Result<ProfileInput> {
    let (mut captures, mut folded) = (Vec::new(), Vec::new());
    for input in inputs {
        match input {
            Input::Capture(capture) => captures.push(*capture),
            Input::Folded(text) => folded.push(text.with_unit(folded_unit_ns)?),
        }
    }
    Ok(ProfileInput { capture: Capture::merged(captures), folded })
}
