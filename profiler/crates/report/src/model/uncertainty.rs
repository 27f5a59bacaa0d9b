//! What a profile can't know exactly: the margins of its sums, and the times of its older samples.

use super::margin::{Sampling, SumError};
use super::profile::Profile;
use super::waits::ClassifiedWait;
use hotwait_capture::schema::{Samples, Wait};
use hotwait_text::duration;

impl Profile {
    pub(crate) fn sampling_of(&self, wait: &Wait) -> Sampling {
        Sampling::of_wait(wait, self.capture.span_index_of(wait.thread_id()))
    }

    /// Whether the filters may keep some of a site's stacks and not others.
    pub(crate) fn splits_sites(&self) -> bool {
        self.focus.has_patterns()
            || self.filter.wait_kinds.iter().any(|kind| !kind.wants_cpu())
            || self.filter.shows_idle == Some(false)
    }

    /// Each site's borrowed weight, over the selected threads and the range.
    pub(crate) fn site_totals(&self) -> &SumError {
        self.site_totals.get_or_init(|| {
            let mut totals = SumError::default();
            let waits = self.capture.waits.iter();
            for wait in waits.filter(|it| it.borrowed_ns > 0 && self.is_selected(it.thread_id())) {
                let ns = self.weight_in_range(wait);
                totals.add(self.sampling_of(wait), ns);
            }
            totals
        })
    }

    /// The error of the time of some waits that were picked by their stacks, sockets or wakers.
    pub(crate) fn error_of(&self, waits: &[ClassifiedWait]) -> SumError {
        let mut error = SumError::default();
        waits.iter().for_each(|it| error.add(self.sampling_of(it.wait), it.weight_ns));
        error
    }

    /// For a sum to which a wait for a CPU counts whatever its stack, such as all stalled time.
    pub(crate) fn sampling_in_stalled(&self, wait: &Wait) -> Sampling {
        let sampling = self.sampling_of(wait);
        if wait.is_runnable && !self.focus.has_patterns() { sampling.unsplit() } else { sampling }
    }

    pub(crate) fn error_of_stalled(&self, waits: &[ClassifiedWait]) -> SumError {
        let mut error = SumError::default();
        waits.iter().for_each(|it| error.add(self.sampling_in_stalled(it.wait), it.weight_ns));
        error
    }

    /// Where these times fall among samples that an older recorder wrote without their own.
    pub fn untimed_samples_warning(&self, cuts: &[u64]) -> Option<String> {
        let is_cut = |batch: &&Samples| {
            let next = cuts.get(cuts.partition_point(|cut| *cut <= batch.start_ns));
            let span = batch.rows().next().map(|(thread, ..)| self.capture.span_of(thread));
            batch.gaps_us.is_empty()
                && next.is_some_and(|cut| *cut < batch.end_ns.min(self.capture.end_ns))
                && span.is_some_and(|span| !span.recording.is_summed)
        };
        let batch = self.capture.samples.iter().find(is_cut)?;
        Some(format!(
            "an older hotwait made this capture, so each CPU sample's time is known only to {}",
            duration(batch.end_ns - batch.start_ns)
        ))
    }

    /// Whether an older recorder wrote some of the waits, without their sockets.
    pub(crate) fn lacks_sockets(&self) -> bool {
        self.capture.spans.iter().any(|it| it.recording.has_waits && !it.recording.has_sockets)
    }
}
