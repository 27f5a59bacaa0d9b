//! Why a view has nothing to show, and what to do about it.

use super::names::process_name;
use super::profile::Profile;
use super::stack_view::StackView;
use hotwait_capture::sum;
use hotwait_text::duration;
use std::collections::BTreeSet;

const MAX_LISTED: usize = 8;

impl Profile {
    pub fn why_no_samples(&self) -> String {
        if self.period_ns() == 0 {
            let other = self.measured_views().into_iter().next().map(StackView::name);
            let other = other.unwrap_or_else(|| "off-cpu".into());
            return format!(
                "it was recorded with --no-clock. Try --view {other}, or record again without it"
            );
        }
        if self.capture.samples.is_empty() && !self.has_folded() {
            let running_ns = sum(self.thread_series().map(|it| it.between(0..u64::MAX).running_ns));
            return why_few_samples(running_ns, self.period_ns(), self.capture.recording.has_waits);
        }
        self.why_filtered()
    }

    pub fn why_empty(&self, view: StackView) -> String {
        if view == StackView::Cpu || self.is_folded_only() {
            self.why_no_samples()
        } else if view == StackView::Tasks && self.capture.recording.has_waits {
            self.why_no_tasks()
        } else if view.is_measured() {
            self.why_not_measured(view)
        } else {
            self.why_no_waits()
        }
    }

    pub fn why_no_waits(&self) -> String {
        if !self.capture.recording.has_waits {
            return "it was recorded with --no-waits. Record again without it".into();
        }
        if self.capture.waits.is_empty() {
            return "no thread of the target left its CPU for long. Try --view cpu, or record for longer".into();
        }
        self.why_filtered()
    }

    fn why_no_tasks(&self) -> String {
        if self.has_task_waits() {
            self.why_filtered()
        } else if !self.capture.recording.has_tasks {
            "it was recorded with --no-tasks, or by an older hotwait. Record again".into()
        } else {
            "no goroutine or asyncio task was seen parked. For threads' waits, see --view off-cpu"
                .into()
        }
    }

    fn why_not_measured(&self, view: StackView) -> String {
        let measured = &self.capture.measured;
        let (flag, is_empty, none) = match view {
            StackView::Faults => {
                ("--faults".to_owned(), measured.faults.is_empty(), "the target had no page fault")
            }
            StackView::Alloc | StackView::Unfreed => (
                "--alloc".to_owned(),
                measured.allocations.is_empty(),
                "no allocation was sampled. Record for longer, or with --alloc=4KiB",
            ),
            StackView::Timers => (
                "--time-calls".to_owned(),
                measured.calls.is_empty(),
                "no timed function was called",
            ),
            _ => (
                format!("--counter {}", view.name()),
                measured.overflows.is_empty(),
                "the counter never overflowed in the target. Give it a shorter period",
            ),
        };
        if !self.measured_views().contains(&view) {
            format!("it was recorded without {flag}. Record again with it")
        } else if is_empty {
            none.to_owned()
        } else if view == StackView::Unfreed && self.selects_any() {
            "no sampled block that passes the filters was left unfreed".to_owned()
        } else {
            self.why_filtered()
        }
    }

    pub fn why_filtered(&self) -> String {
        if self.is_folded_only() {
            return "no line with any weight passes the filters".into();
        }
        if self.selects_any() {
            return "nothing of that kind passes the filters. Loosen them, or see --view summary"
                .into();
        }
        let threads = self.capture.threads.iter().filter(|thread| thread.serial != 0);
        let mut listed: Vec<String> = if self.filter.asks_for_cgroups() {
            let names =
                threads.filter_map(|it| self.container_of(it).or_else(|| self.cgroup_of(it)));
            names.collect::<BTreeSet<_>>().into_iter().collect()
        } else {
            // A process may have had several names, and `--comm` takes each.
            let processes: BTreeSet<(u32, String)> =
                threads.map(|it| (it.pid, process_name(it))).collect();
            processes.iter().map(|(pid, name)| format!("{name} ({pid})")).collect()
        };
        if listed.len() > MAX_LISTED {
            listed.splice(MAX_LISTED.., ["and more: see --view summary".into()]);
        }
        let has = if listed.is_empty() {
            "no threads of that kind".to_owned()
        } else {
            listed.join(", ")
        };
        format!("no thread passes the filters. The capture has {has}")
    }
}

/// For a target that has few clock samples or none: the cause and the cure.
pub fn why_few_samples(running_ns: u64, period_ns: u64, has_waits: bool) -> String {
    let (ran, period) = (duration(running_ns), duration(period_ns));
    let waits = if has_waits {
        "`hotwait report --view off-cpu` shows"
    } else {
        "leave out --no-waits to see"
    };
    if running_ns == 0 {
        format!(
            "the target never ran during the recording. Record it while it works; {waits} where it waited"
        )
    } else if running_ns < 20 * period_ns {
        format!(
            "the target ran for only {ran}, and the clock takes a sample every {period}. Record more \
             work, or raise -F; {waits} where it waited"
        )
    } else {
        format!(
            "the target ran for {ran}, but the clock's samples did not arrive. Run `hotwait doctor`"
        )
    }
}
