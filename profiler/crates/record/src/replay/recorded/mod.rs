//! Tapes of the real probes, recorded from `fixtures/workload.s`. What is asserted follows from that
//! program, so it holds for any new recording of it.

mod format;
mod tap;
mod workload;

use super::player::{PID, play};
use crate::bpf::probes::Unwinding;
use crate::summary::Summary;
use hotwait_capture::schema::{LocationKind, Wait, WakerKind};
use hotwait_capture::{Capture, StackId};
use std::fs;
use workload::{Workload, fixture};

const TAPES: [(&str, Unwinding); 2] =
    [("in_kernel.tape", Unwinding::Auto), ("copies.tape", Unwinding::User)];
const SIXTY_MS: u64 = 60_000_000;

#[test]
#[ignore = "it rewrites the tapes, and needs root"]
fn record_the_tapes() {
    let (workload, runtime) = (Workload::build(), crate::event_loop::runtime().unwrap());
    for (name, unwinding) in TAPES {
        let tape = runtime.block_on(tap::record(&workload, unwinding)).unwrap();
        fs::write(fixture(name), format::write(&tape, &workload)).unwrap();
    }
}

struct Replayed {
    capture: Capture,
    summary: Summary,
    unwinding: Unwinding,
    workload: Workload,
}

fn replay_each() -> [Replayed; 2] {
    TAPES.map(|(name, unwinding)| {
        let workload = Workload::build();
        let tape = format::read(&fs::read_to_string(fixture(name)).unwrap(), &workload);
        let tape = tape.unwrap_or_else(|why| panic!("{name}: {why}"));
        let (capture, summary) = play(&workload.options(PID, unwinding), tape);
        Replayed { capture, summary, unwinding, workload }
    })
}

impl Replayed {
    /// Root first.
    fn frames(&self, stack: u32, in_kernel: bool) -> String {
        let locations =
            self.capture.stack(StackId(stack)).map(|it| &self.capture.locations[it.index()]);
        let wanted = locations.filter(|it| (it.kind() == LocationKind::Kernel) == in_kernel);
        let mut names = Vec::from_iter(wanted.map(|it| match it.kind() {
            LocationKind::Native => self.workload.name_at(it.address),
            _ => &it.name,
        }));
        names.reverse();
        names.join(";")
    }

    fn only_wait_in(&self, frames: &str) -> &Wait {
        let is_it = |it: &&Wait| !it.is_runnable && self.frames(it.stack, false) == frames;
        let found = Vec::from_iter(self.capture.waits.iter().filter(is_it));
        assert_eq!(found.len(), 1, "waits in {frames}");
        found[0]
    }
}

#[test]
fn every_sample_that_the_probes_took_has_its_whole_stack() {
    for it in replay_each() {
        let rows = || it.capture.samples.iter().flat_map(|it| it.stacks.iter().zip(&it.counts));
        let in_spin = rows().filter(|row| it.frames(*row.0, false) == "_start;work;spin");
        let [all, in_spin] = [rows().map(|it| it.1).sum::<u64>(), in_spin.map(|it| it.1).sum()];
        let health = &it.summary.health;
        assert_eq!((all, &health.lost_samples), (health.sampled, &vec![]));
        assert!(in_spin >= 10 && in_spin + 1 >= all, "{in_spin} of {all}");
        match it.unwinding {
            Unwinding::User => assert!(health.unwound_from_copies >= in_spin),
            _ => assert!(health.unwound_in_kernel > all / 2),
        }
        assert_eq!(it.summary.warnings, [""; 0]);
    }
}

#[test]
fn each_wait_has_its_stack_its_system_call_and_its_length() {
    for it in replay_each() {
        let [nap, futex, park] =
            ["nap", "await_flag", "park"].map(|name| it.only_wait_in(&format!("_start;{name}")));
        assert_eq!([nap.syscall, futex.syscall, park.syscall], [35, 202, 34].map(Some));
        for timed in [nap, futex] {
            assert!((SIXTY_MS * 9 / 10..SIXTY_MS * 2).contains(&timed.length_ns), "{timed:?}");
            assert_eq!(timed.waker.unwrap().kind(), WakerKind::Interrupt);
        }
        let in_kernel = it.frames(nap.stack, true);
        assert!(in_kernel.contains("nanosleep") && !in_kernel.contains("bpf"), "{in_kernel}");
        let variable = &it.capture.locations[futex.futex.unwrap().variable.unwrap() as usize];
        assert_eq!(it.workload.name_at(variable.address), "flag");
        assert!(park.is_open);
        assert_eq!(park.start_ns + park.length_ns, it.summary.elapsed_ns);
    }
}

#[test]
fn the_totals_and_the_waits_account_for_all_of_the_threads_time() {
    for Replayed { capture, summary, .. } in replay_each() {
        let last = capture.totals.last().unwrap();
        assert_eq!(capture.threads[last.thread as usize].thread_name, b"workload");
        let total_ns = last.running_ns + last.runnable_ns + last.blocked_ns;
        assert_eq!(total_ns, last.time_ns - last.from_ns);
        assert_eq!((summary.threads, summary.running_ns), (1, last.running_ns));
        let since_then_ns = summary.elapsed_ns - last.time_ns;
        let blocked = capture.waits.iter().filter(|it| !it.is_runnable);
        assert_eq!(blocked.map(|it| it.length_ns).sum::<u64>(), last.blocked_ns + since_then_ns);
        assert_eq!(capture.waits.iter().map(|it| it.length_ns).sum::<u64>(), summary.wait_ns);
    }
}

#[test]
fn each_page_that_is_touched_is_one_fault() {
    for it in replay_each() {
        let faults = it.capture.measured.faults.iter();
        let in_touch = faults.filter(|fault| it.frames(fault.stack, false) == "_start;touch");
        assert_eq!(in_touch.map(|fault| fault.pages).sum::<u64>(), 16);
    }
}

#[test]
fn a_tape_of_other_layouts_is_refused() {
    let text = fs::read_to_string(fixture(TAPES[0].0)).unwrap().replace("layouts ", "layouts 1");
    let refusal = format::read(&text, &Workload::build()).err().unwrap();
    assert!(refusal.contains("record_the_tapes"));
}
