//! What was lost and why, and what the recording has cost.

use crate::backend::Backend;
use crate::bpf::probes::Probes;
use hotwait_capture::schema::{Health, Loss};
use hotwait_common::counter::Counter;
use hotwait_sys::procfs;
use hotwait_sys::sandbox::cpu_with_workers_ns;
use hotwait_text::{counted, duration, percent, thousands};

pub const RING_FULL: &str = "ring full";
pub const NESTED: &str = "probes nested";
pub const NO_STACK: &str = "stack never arrived";
/// Fewer missed ticks than one in this many are usual in a virtual machine.
const MISSED_TICKS_WORTH_A_WARNING: u64 = 20;

/// The causes that have cost anything.
pub fn losses(causes: &[(&str, u64)]) -> Vec<Loss> {
    let happened = causes.iter().filter(|(_, amount)| *amount > 0);
    happened.map(|(cause, amount)| Loss { cause: (*cause).to_owned(), amount: *amount }).collect()
}

#[derive(Default)]
pub struct HealthMonitor {
    pub cpus_brought_online: u64,
    cpu_at_start_ns: u64,
    cpu_at_stop_ns: Option<u64>,
    steal_at_start_ns: u64,
    /// Of what is only warned of, as it was at the last warnings.
    counts_before: [u64; 5],
}

impl HealthMonitor {
    pub fn start(&mut self, backend: &mut dyn Backend) {
        backend.probes().into_iter().for_each(Probes::start_statistics);
        self.steal_at_start_ns = procfs::steal_ns().unwrap_or(0);
        self.cpu_at_start_ns = cpu_with_workers_ns();
    }

    pub fn stop(&mut self) {
        self.cpu_at_stop_ns = Some(cpu_with_workers_ns());
    }

    /// Collectors add their own counts to this.
    pub fn cost(&self, backend: &mut dyn Backend) -> Health {
        let own_ns = self.cpu_at_stop_ns.unwrap_or_else(cpu_with_workers_ns);
        Health {
            recorder_cpu_ns: own_ns.saturating_sub(self.cpu_at_start_ns),
            bpf_cpu_ns: backend.probes().and_then(|it| it.run_ns()),
            steal_ns: procfs::steal_ns().map(|ns| ns.saturating_sub(self.steal_at_start_ns)),
            ..Health::default()
        }
    }

    /// Of what has happened since the last call.
    pub fn take_warnings(&mut self, health: &Health, backend: &mut dyn Backend) -> Vec<String> {
        let counters = backend.counters();
        let probes = backend.probes().map(|it| &*it);
        let mut warnings = Vec::new();
        for Loss { cause, amount } in &health.lost_samples {
            let lost = counted(*amount, "CPU sample");
            warnings
                .push(format!("lost {lost} ({cause}): give the recorder more CPU, or a lower -F"));
        }
        for Loss { cause, amount } in &health.lost_wait_ns {
            let lost = duration(*amount);
            warnings.push(format!(
                "lost the stacks of {lost} of waits ({cause}): give the recorder more CPU, or a higher --wait-threshold"
            ));
        }
        if health.ticks_missed > 10
            && health.ticks_missed > health.ticks_due / MISSED_TICKS_WORTH_A_WARNING
        {
            warnings.push(format!(
                "{} of the clock's ticks, on busy and idle CPUs alike, never arrived: the hypervisor \
                 held the CPU, interrupts were off, or -F is too high for this machine",
                percent(health.ticks_missed, health.ticks_due)
            ));
        }
        let counts = [
            (
                counters[Counter::ThreadsLost],
                "thread",
                "could not be followed: the limit is 131,072 at once",
            ),
            (
                counters[Counter::TotalsLost],
                "thread",
                "ended while the ring buffer was full, so up to a second of their time is missing",
            ),
            (
                self.cpus_brought_online,
                "CPU",
                "came online, and had no samples for up to half a second",
            ),
            (
                counters[Counter::RunsLost],
                "long run",
                "on a CPU went unrecorded, as the ring buffer was full",
            ),
            (
                probes.map_or(0, |it| it.skipped_runs()),
                "event",
                "came while the same probe was running, and could not be recorded",
            ),
        ];
        let gains =
            counts.into_iter().zip(&mut self.counts_before).map(|((count, noun, what), before)| {
                (count.saturating_sub(std::mem::replace(before, count)), noun, what)
            });
        let happened = gains.filter(|(count, ..)| *count > 0);
        warnings
            .extend(happened.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))));
        if probes.is_some_and(|it| !it.sees_interrupts) {
            warnings.push(
                "on this kernel the probes can't tell interrupts from threads, so no waker is named \
                 and there is no [irq]: it needs CONFIG_FAIR_GROUP_SCHED"
                    .to_owned(),
            );
        }
        for Loss { cause: view, amount } in &health.lost_events {
            let harm =
                if view == "unfreed" { "may have mappings that were freed" } else { "lacks them" };
            warnings.push(format!(
                "lost {} events because a buffer was full, so --view {view} {harm}: give the recorder more \
                 CPU, or record less",
                thousands(*amount)
            ));
        }
        warnings
    }
}
