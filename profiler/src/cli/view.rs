//! `--view` takes a fixed name, or that of a counter in the capture.

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use hotwait_record::bpf::counters::Event;
use hotwait_report::model::{CounterName, Profile, StackView};
use hotwait_text::failure::wrong_call;
use std::ffi::OsStr;

#[derive(Clone)]
pub struct OrCounter<T>(pub fn(CounterName) -> T);

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for OrCounter<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        word: &OsStr,
    ) -> Result<T, clap::Error> {
        let counter =
            || CounterName::from(word.to_str().filter(|it| !it.is_empty())?).ok().map(self.0);
        EnumValueParser::new()
            .parse_ref(command, flag, word)
            .or_else(|error| counter().ok_or(error))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::value_variants().iter().filter_map(T::to_possible_value)))
    }
}

/// A name that is not a recorded counter's is most likely a typo. `T` has the fixed names.
pub fn check_counter<T: ValueEnum>(profile: &Profile, view: StackView) -> Result<()> {
    let StackView::Counter(name) = view else { return Ok(()) };
    let recorded = profile.measured_views();
    if recorded.contains(&view) || profile.is_folded_only() && Event::named(&name).is_some() {
        return Ok(());
    }
    let fixed = T::value_variants()
        .iter()
        .filter_map(T::to_possible_value)
        .map(|it| it.get_name().to_owned());
    let counters =
        recorded.into_iter().filter(|it| matches!(it, StackView::Counter(_))).map(StackView::name);
    Err(wrong_call(format!(
        "invalid value '{}' for a view, and no counter of that name was recorded\n  The possible values are {}.",
        view.name(),
        counters.chain(fixed).collect::<Vec<_>>().join(", ")
    )))
}
