//! Writes each view in each format that can show it.

use clap::ValueEnum;
use hotwait_report::formats::{DiffRequest, FORMATS};
use hotwait_report::model::{Filter, GroupBy, Profile, ProfileInput, Rules, StackView};
use hotwait_report::render::Screen;
use hotwait_report::views::diff::Comparison;
use hotwait_report::views::{Request, View};
use std::io::sink;

pub fn write(input: ProfileInput, filter: Filter) {
    thread_local!(static RULES: Rules = Rules::load(None).expect("the built-in rules"));
    let Ok(profile) = &Profile::new(input, filter, RULES.with(Rules::clone)) else { return };
    let screen = Screen { width: 70, ..Screen::default() };
    let (by, of) = (&[GroupBy::Container, GroupBy::Thread], Some(StackView::Wakers));
    let request = Request { by, of, screen, is_quiet: true, ..Request::new(profile) };
    let counters =
        profile.measured_views().into_iter().filter(|it| matches!(it, StackView::Counter(_)));
    let named = View::value_variants().iter().copied();
    for view in named.chain(counters.map(View::Stacks)).chain([View::Overview]) {
        // The HTML report is the same for every view.
        let formats =
            FORMATS.iter().filter(|it| it.name != "html" || matches!(view, View::Overview));
        for write in formats.filter_map(|it| it.writer(view)) {
            // An error is no crash: Firefox's format refuses weights that are too large.
            let _ = write(&request, &mut sink());
        }
        let Some(stacks) = view.stacks() else { continue };
        let comparison = &Comparison::of([profile; 2], stacks, &[], true);
        let request =
            DiffRequest { comparison, profiles: [profile; 2], flags: &[], warnings: &[], screen };
        for write in FORMATS.iter().filter_map(|it| it.diff) {
            write(&request, &mut sink()).expect("a sink takes anything");
        }
    }
}
