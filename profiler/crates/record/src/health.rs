//! What was lost and why, and what the recording has cost.

use crate::bpf::clock::Clock;
use crate::bpf::probes::Probes;
use crate::collectors::samples::SampleCollector;
use crate::collectors::waits::WaitCollector;
use anyhow::Result;
use hotwait_capture::schema::{Health, Loss};
use hotwait_common::counter::Counter;
use hotwait_sys::clock::own_cpu_ns;
use hotwait_sys::procfs;
use hotwait_text::{counted, duration, percent};

const RING_FULL: &str = "ring full";
const NESTED: &str = "probes nested";
const NO_STACK: &str = "stack never arrived";
/// Fewer missed ticks than one in this many are usual in a virtual machine.
const MISSED_TICKS_WORTH_A_WARNING: u64 = 20;

#[derive(Default)]
pub struct Monitor {
    pub has_seen_threads: bool,
    pub cpus_brought_online: u64,
    cpu_at_start_ns: u64,
    cpu_at_stop_ns: Option<u64>,
    bpf_at_start_ns: u64,
    steal_at_start_ns: u64,
}

impl Monitor {
    pub fn start(&mut self, probes: &Probes) {
        self.bpf_at_start_ns = probes.run_statistics().run_ns.unwrap_or(0);
        self.steal_at_start_ns = procfs::steal_ns().unwrap_or(0);
        self.cpu_at_start_ns = own_cpu_ns();
    }

    pub fn stop(&mut self) {
        self.cpu_at_stop_ns = Some(own_cpu_ns());
    }

    pub fn health(
        &self,
        probes: &Probes,
        samples: &SampleCollector,
        waits: &WaitCollector,
    ) -> Result<Health> {
        let ticks_due = probes.clock.as_ref().map_or(0, Clock::ticks_due);
        let counters = probes.counters()?;
        let losses = |causes: &[(&str, u64)]| {
            let happened = causes.iter().filter(|(_, amount)| *amount > 0);
            happened
                .map(|(cause, amount)| Loss { cause: (*cause).to_owned(), amount: *amount })
                .collect()
        };
        let period_ns = probes.clock.as_ref().map_or(u64::MAX, |clock| clock.period_ns);
        // The kernel skips those that fall in a counter's probe.
        let unseen = ticks_due.saturating_sub(counters[Counter::Ticks]);
        let skipped = unseen.min(counters[Counter::OverflowNs] / period_ns);
        Ok(Health {
            sampled: counters[Counter::Samples].saturating_sub(samples.own),
            unwound_in_kernel: samples.in_kernel,
            unwound_from_copies: samples.from_copies,
            lost_samples: losses(&[
                (RING_FULL, counters[Counter::SamplesLostToRing]),
                ("counts full", counters[Counter::SamplesLostToCounts]),
                (NESTED, counters[Counter::SamplesLostToNesting]),
                (NO_STACK, samples.without_stack),
            ]),
            lost_wait_ns: losses(&[
                (RING_FULL, counters[Counter::WaitNsLostToRing].saturating_sub(waits.rescued_ns)),
                (NESTED, counters[Counter::WaitNsLostToNesting]),
                (NO_STACK, waits.without_stack_ns),
            ]),
            own_samples: counters[Counter::OwnSamples] + samples.own + skipped,
            ticks_due,
            ticks_missed: unseen - skipped,
            recorder_cpu_ns: self
                .cpu_at_stop_ns
                .unwrap_or_else(own_cpu_ns)
                .saturating_sub(self.cpu_at_start_ns),
            bpf_cpu_ns: probes
                .run_statistics()
                .run_ns
                .map(|ns| ns.saturating_sub(self.bpf_at_start_ns)),
            steal_ns: procfs::steal_ns().map(|ns| ns.saturating_sub(self.steal_at_start_ns)),
            ..Health::default()
        })
    }

    pub fn warnings(&self, health: &Health, probes: &Probes) -> Result<Vec<String>> {
        let counters = probes.counters()?;
        let mut warnings = Vec::new();
        for Loss { cause, amount } in &health.lost_samples {
            let lost = counted(*amount, "clock sample");
            warnings
                .push(format!("lost {lost} ({cause}): give the recorder more CPU, or a lower -F"));
        }
        for Loss { cause, amount } in &health.lost_wait_ns {
            let lost = duration(*amount);
            warnings.push(format!(
                "lost the stacks of {lost} of waits ({cause}): raise --wait-threshold, in `hotwait record`"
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
                "ended while the ring was full, with up to a second uncounted",
            ),
            (
                self.cpus_brought_online,
                "CPU",
                "came online, and went unsampled for up to half a second",
            ),
            (counters[Counter::RunsLost], "long run", "on a CPU found the ring full"),
            (
                probes.run_statistics().skipped,
                "event",
                "came while the same probe was running, and went unseen",
            ),
        ];
        let happened = counts.into_iter().filter(|(count, ..)| *count > 0);
        warnings
            .extend(happened.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))));
        if !probes.sees_interrupts {
            warnings.push(
                "on this kernel the probes can't tell interrupts from threads, so no waker is named \
                 and there is no [irq]: it needs CONFIG_FAIR_GROUP_SCHED"
                    .to_owned(),
            );
        }
        Ok(warnings)
    }
}
