//! What a view and a format are given, and what they say on stderr beside a report.

use super::heading::missing_causes;
use crate::model::{GroupBy, Profile, StackView};
use crate::render::Screen;
use hotwait_text::printable;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub struct Request<'a> {
    pub profile: &'a Profile,
    pub by: &'a [GroupBy],
    /// `--of`
    pub of: Option<StackView>,
    /// `--step`, which [`Slicing::check_step`](crate::model::Slicing::check_step) has passed.
    pub step_ns: Option<u64>,
    /// `--source`
    pub read_source: Option<&'a ReadSource<'a>>,
    pub screen: Screen,
    pub next_command: NextCommand,
    /// Nothing goes to stderr.
    pub is_quiet: bool,
}

/// Given a path from the debug information, finds the file or says why it can't.
pub type ReadSource<'a> = dyn Fn(&Path) -> Result<SourceFile, String> + 'a;

pub struct SourceFile {
    /// Where it was found.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// `None` where that says nothing of whether it has changed since the program was built.
    pub modified_unix_ns: Option<i64>,
}

/// The words of a command that reads the same inputs through the same filters.
#[derive(Default)]
pub struct NextCommand {
    pub words: Vec<String>,
    /// `--from` and `--to`, which a narrower time range replaces.
    pub time_range: Vec<String>,
}

impl NextCommand {
    pub fn all_words(&self) -> Vec<String> {
        [&self.words[..], &self.time_range].concat()
    }
}

impl<'a> Request<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            by: &[],
            of: None,
            step_ns: None,
            read_source: None,
            screen: Screen::default(),
            next_command: NextCommand::default(),
            is_quiet: false,
        }
    }

    /// What `functions` and `lines` summarize.
    pub fn stack_view(&self) -> StackView {
        self.of.unwrap_or_else(|| self.profile.usual_view())
    }

    pub fn warn(&self, warning: impl Display) {
        if !self.is_quiet {
            hotwait_text::warn(warning);
        }
    }

    pub fn warn_if_no_waits(&self) {
        if !self.profile.capture.recording.has_waits && !self.profile.is_folded_only() {
            self.warn(format_args!("this view lacks the waits: {}", self.profile.why_no_waits()));
        }
    }

    pub fn warn_if_no_causes(&self, view: StackView) {
        if let Some(note) = missing_causes(self.profile).filter(|_| view == StackView::Causes) {
            self.warn(note);
        }
    }

    /// `view` is the stack view whose events would have filled it.
    pub fn explain_if_empty(&self, is_empty: bool, view: StackView) {
        if is_empty {
            self.say_nothing_to_show(&self.profile.why_empty(view));
        }
    }

    pub fn explain_if_no_threads(&self) {
        if !self.profile.selects_any() {
            self.say_nothing_to_show(&self.profile.why_filtered());
        }
    }

    fn say_nothing_to_show(&self, why: &str) {
        if !self.is_quiet {
            hotwait_text::say(format_args!("Nothing to show: {}.", printable(why)));
        }
    }
}
