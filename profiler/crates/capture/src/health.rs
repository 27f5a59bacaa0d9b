//! Sums and differences of how recordings have fared.

use crate::capture::HealthSnapshot;
use crate::schema::{Health, Loss};

impl Health {
    /// What has happened since an earlier state of the same recording.
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, how: fn(u64, u64) -> u64) -> Self {
        let both = |field: fn(&Self) -> u64| how(field(self), field(other));
        let known = |field: fn(&Self) -> Option<u64>| Some(how(field(self)?, field(other)?));
        let losses = |field: fn(&Self) -> &[Loss]| {
            let mut losses = field(self).to_vec();
            for loss in field(other) {
                match losses.iter_mut().find(|known| known.cause == loss.cause) {
                    Some(known) => known.amount = how(known.amount, loss.amount),
                    None => losses.push(Loss { amount: how(0, loss.amount), ..loss.clone() }),
                }
            }
            losses.retain(|loss| loss.amount > 0);
            losses
        };
        Self {
            sampled: both(|it| it.sampled),
            unwound_in_kernel: both(|it| it.unwound_in_kernel),
            unwound_from_copies: both(|it| it.unwound_from_copies),
            lost_samples: losses(|it| &it.lost_samples),
            lost_wait_ns: losses(|it| &it.lost_wait_ns),
            lost_events: losses(|it| &it.lost_events),
            lost_task_ns: losses(|it| &it.lost_task_ns),
            own_samples: both(|it| it.own_samples),
            ticks_due: both(|it| it.ticks_due),
            ticks_missed: both(|it| it.ticks_missed),
            recorder_cpu_ns: both(|it| it.recorder_cpu_ns),
            bpf_cpu_ns: known(|it| it.bpf_cpu_ns),
            steal_ns: known(|it| it.steal_ns),
            wait_threshold_ns: self.wait_threshold_ns,
        }
    }
}

/// At each snapshot of any recording, the sum of the latest of each. Each comes with its time and its
/// recording's number.
pub(crate) fn summed(
    mut snapshots: Vec<(u64, usize, Health)>,
    spans: usize,
) -> Vec<HealthSnapshot> {
    snapshots.sort_by_key(|(end_ns, span, _)| (*end_ns, *span));
    let mut latest: Vec<Option<Health>> = vec![None; spans];
    let snapshot = |(end_ns, span, health): (u64, usize, Health)| {
        latest[span] = None;
        let add = |sum: Health, it: &Health| sum.combine(it, u64::saturating_add);
        let sum = latest.iter().flatten().fold(health.clone(), add);
        latest[span] = Some(health);
        HealthSnapshot { end_ns, health: sum }
    };
    snapshots.into_iter().map(snapshot).collect()
}
