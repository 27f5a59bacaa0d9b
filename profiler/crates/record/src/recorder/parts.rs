//! Cutting an agent's recording into parts, and changing its detail between them. The probes stay loaded.

use super::Recorder;
use crate::bpf::clock::Clock;
use crate::collectors::SweepKind;
use crate::options::Options;
use crate::sink::Detail;
use anyhow::Result;
use hotwait_capture::schema::{Chunk, Health};

pub struct Part {
    detail: Detail,
    /// Since the recording's start: at the end of the part before, and at the last chunk's.
    health_before: Option<Health>,
    health: Health,
}

impl Part {
    pub fn first(options: &Options) -> Self {
        let (frequency, has_waits) = (options.frequency.unwrap_or(0), options.threshold.is_some());
        let detail = Detail { frequency, has_waits, follows_mappings: true };
        Self { detail, health_before: None, health: Health::default() }
    }

    /// Of the whole recording's.
    pub fn own_health(&mut self, health: Health) -> Health {
        self.health = health.clone();
        self.health_before.as_ref().map_or(health, |before| self.health.since(before))
    }
}

impl Recorder {
    pub fn has_new_detail(&mut self) -> bool {
        self.cx.sink.endless().is_some_and(|it| it.detail() != self.part.detail)
    }

    /// It ends after its sweep, so that every thread's totals and open wait are known up to there.
    pub(super) fn write_last_of_part(&mut self) -> Result<()> {
        self.sweep(SweepKind::EndOfPart)?;
        let end_ns = self.cx.backend.now_ns();
        // Naming may take a while, and the samples meanwhile are the next part's.
        self.change_frequency()?;
        let has_rotated = self.evict_stacks();
        self.poll_and_symbolize();
        let mut chunk = self.close_chunk(end_ns)?;
        chunk.warnings = self.take_warnings(&chunk.health.clone().unwrap_or_default());
        chunk.warnings.extend(self.symbolizer.take_warnings());
        let end_ns = chunk.end_ns;
        self.cx.sink.append(Chunk { is_last: true, ..chunk })?;
        self.part.health_before = Some(self.part.health.clone());
        if has_rotated {
            self.forget_unused()?;
        }
        self.begin_part(end_ns)
    }

    pub(super) fn begin_part(&mut self, start_ns: u64) -> Result<()> {
        if let Some(detail) = self.cx.sink.endless().map(|it| it.detail()) {
            self.change_detail(detail)?;
        }
        let recording = Some(self.cx.recording.clone());
        self.cx.sink.append(Chunk { recording, end_ns: start_ns, ..Chunk::default() })
    }

    fn change_frequency(&mut self) -> Result<()> {
        let Some(frequency) = self.cx.sink.endless().map(|it| it.detail().frequency) else {
            return Ok(());
        };
        self.cx.recording.period_ns = Clock::period_ns(frequency);
        let clock = self.cx.backend.probes().and_then(|it| it.clock.as_mut());
        clock
            .filter(|it| it.period_ns != Clock::period_ns(frequency))
            .map_or(Ok(()), |it| it.set_frequency(frequency))
    }

    fn change_detail(&mut self, detail: Detail) -> Result<()> {
        let before = std::mem::replace(&mut self.part.detail, detail);
        self.change_frequency()?;
        if let Some(live) = self.cx.backend.live()
            && detail.follows_mappings != before.follows_mappings
        {
            live.follow_mappings(detail.follows_mappings)?;
        }
        match (before.has_waits, detail.has_waits) {
            (true, false) => {
                self.cx.backend.probes().into_iter().for_each(|it| it.pause_waits());
                self.switch_waits(false);
                Ok(())
            }
            (false, true) => self.resume_waits(),
            _ => Ok(()),
        }
    }

    fn resume_waits(&mut self) -> Result<()> {
        self.cx.backend.control(|it| it.let_sweeps_reset(true));
        self.sweep(SweepKind::Discovery)?;
        self.cx.backend.control(|it| it.let_sweeps_reset(false));
        self.cx.backend.probes().map_or(Ok(()), |it| it.resume_waits())?;
        // Until here, a thread's account may still have been the old one.
        self.poll();
        self.switch_waits(true);
        // This reads again the states that have changed unseen since the reset.
        self.needs_adoption = true;
        self.adopt_if_needed()
    }

    fn switch_waits(&mut self, has_waits: bool) {
        self.cx.recording.has_waits = has_waits;
        self.each(|it, cx| it.switch_waits(cx));
    }
}
