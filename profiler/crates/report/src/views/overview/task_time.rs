//! The time of goroutines and asyncio tasks: its sums, and its course.

use super::thread_time::sparkline_row;
use crate::model::{ClassifiedWait, Profile, Slicing, StackView, ThreadActivity, add_to, micros};
use crate::render::{Screen, duration_us, with_margin};
use anstyle::AnsiColor;
use hotwait_capture::sum;

pub fn lines(profile: &Profile, slicing: &Slicing, screen: Screen) -> Vec<String> {
    let (idle, stalled): (Vec<_>, Vec<_>) = profile.task_waits().partition(|it| it.site.is_idle);
    if idle.is_empty() && stalled.is_empty() {
        return Vec::new();
    }
    let time = |waits: &[ClassifiedWait]| {
        let margin_ns = profile.error_of(waits).margin_ns(profile.site_totals());
        with_margin(micros(sum(waits.iter().map(|it| it.weight_ns))), micros(margin_ns))
    };
    let lost = Some(micros(profile.lost_task_ns()))
        .filter(|us| *us > 0)
        .map(|us| format!(", {} lost", duration_us(us)));
    let sums = format!(
        "Parked tasks: stalled {}, idle {}{}",
        time(&stalled),
        time(&idle),
        lost.unwrap_or_default()
    );
    let mut lines = screen.wrap(&[sums], " ");
    if !stalled.is_empty() {
        lines.extend(sparkline_row(
            "stalled",
            AnsiColor::Blue,
            stalled_tasks(profile, slicing),
            None,
            screen,
        ));
    }
    lines
}

/// Their mean number in each slice.
fn stalled_tasks(profile: &Profile, slicing: &Slicing) -> impl Iterator<Item = f64> + Clone {
    let mut sums = vec![0; slicing.count()];
    profile.for_each_event(StackView::Tasks, |event| {
        if matches!(event.activity(), ThreadActivity::Blocked | ThreadActivity::Runnable) {
            profile.spread(&event, slicing).for_each(|(at, ns)| add_to(&mut sums[at], ns));
        }
    });
    let slices = (0..).map(|at| slicing.slice(at));
    sums.into_iter()
        .zip(slices)
        .map(|(ns, times)| ns as f64 / (times.end - times.start).max(1) as f64)
}
