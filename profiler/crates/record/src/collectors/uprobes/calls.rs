//! `--time-calls`: the functions that are timed, and their calls.

use super::call_stacks::{CallStacks, Callee};
use crate::capture::CaptureBuilder;
use crate::collectors::events::Event;
use crate::collectors::threads::ThreadKey;
use crate::instrument::{Instruments, Timer};
use crate::options::Options;
use hotwait_capture::{LocationId, StackId, schema};
use hotwait_common::event::{Call, EventMessage};

pub struct TimedCalls {
    is_enabled: bool,
    /// In the capture's order.
    timers: Vec<Timer>,
    pub stacks: CallStacks,
}

impl TimedCalls {
    pub fn new(options: &Options) -> Self {
        Self {
            is_enabled: !options.events.timed.is_empty(),
            timers: Vec::new(),
            stacks: CallStacks::new(options.threshold.is_some()),
        }
    }

    pub fn add(
        &mut self,
        message: &EventMessage,
        event: Event,
        instruments: Option<&Instruments>,
        capture: &mut CaptureBuilder,
    ) {
        let call: Call = bytemuck::cast(message.detail);
        if call.site.timer().is_some_and(|timer| timer as usize >= self.timers.len()) {
            self.define_new_timers(instruments, capture);
        }
        let callees = Callees { timers: &self.timers, capture };
        self.stacks.add(ThreadKey::of(&message.thread), event, call, &callees);
    }

    /// Writes the calls that have ended.
    pub fn write(&mut self, instruments: Option<&Instruments>, capture: &mut CaptureBuilder) {
        if self.is_enabled {
            self.define_new_timers(instruments, capture);
            self.stacks.flush(capture.measured());
        }
    }

    fn define_new_timers(&mut self, from: Option<&Instruments>, capture: &mut CaptureBuilder) {
        for timer in from.map(|it| it.timers_from(self.timers.len())).unwrap_or_default() {
            let file = timer.path.as_os_str().as_encoded_bytes().to_vec();
            capture.measured().timers.push(schema::Timer { name: timer.name.clone(), file });
            self.timers.push(timer);
        }
    }
}

struct Callees<'a> {
    timers: &'a [Timer],
    capture: &'a CaptureBuilder,
}

impl Callee for Callees<'_> {
    fn reenters(&self, timer: u32) -> bool {
        self.timers.get(timer as usize).is_some_and(|it| it.reenters)
    }

    fn may_be_in(&self, timer: u32, stack: StackId) -> bool {
        let Some(timer) = self.timers.get(timer as usize) else { return false };
        let is_inside = |location: &LocationId| {
            self.capture.files.get(*location).is_some_and(|found| {
                found.module == timer.module
                    && timer.pieces.iter().any(|it| it.contains(&found.address))
            })
        };
        let locations: Vec<_> = self.capture.interner.stacks().locations(stack).collect();
        locations.last().is_none_or(|root| self.capture.is_incomplete_root(*root))
            || locations[1..].iter().any(is_inside)
    }
}
