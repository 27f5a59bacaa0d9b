//! Attaching the probes that find the senders of packets, while they are of use.
//!
//! Loopback and veth mostly deliver a packet inside its sender's system call, which names the sender for
//! nothing. `ksoftirqd` and receive packet steering deliver it elsewhere.

use super::SECOND_NS;
use super::collector::{Collector, Context, Input, Resolved};
use crate::bpf::hooks::OnDemand;
use crate::capture::Delivery;
use crate::options::Options;
use anyhow::Result;
use hotwait_common::handover::wakeup_kind;

/// They are attached once one delivery in this many is deferred.
const DEFERRED_PART: u64 = 30;
/// They are detached after this long without a sender, or with too few that needed them.
const TRIAL_NS: u64 = 10 * SECOND_NS;
/// Steering also defers the packets of other hosts, which have no sender to find.
const PAUSE_NS: u64 = 50 * SECOND_NS;

#[derive(Default)]
pub struct DeliveryCollector {
    /// Of the waits with stacks since the trial began.
    direct: u64,
    deferred: u64,
    found: u64,
    trial_end_ns: u64,
    is_attached: bool,
    paused_until_ns: u64,
}

impl Collector for DeliveryCollector {
    fn new(options: &Options, _: &mut Context) -> Result<Option<Self>> {
        Ok(options.threshold.map(|_| Self::default()))
    }

    fn receive(&mut self, input: Input, cx: &mut Context) {
        let Input::Resolved(Resolved::Wait(wait)) = input else { return };
        self.direct += u64::from(wait.delivery == Some(Delivery::InSend));
        if wait.delivery != Some(Delivery::Deferred) {
            return;
        }
        self.deferred += 1;
        self.found += u64::from(wait.handover.wakeup.kind == wakeup_kind::SENT);
        let now_ns = cx.backend.now_ns();
        if !self.is_attached
            && self.deferred * DEFERRED_PART > self.direct
            && now_ns >= self.paused_until_ns
        {
            self.is_attached =
                cx.backend.probes().is_some_and(|it| it.demand(OnDemand::Packets, true));
            self.paused_until_ns = if self.is_attached { 0 } else { u64::MAX };
            self.trial_end_ns = now_ns + TRIAL_NS;
        }
    }

    fn switch_waits(&mut self, cx: &mut Context) {
        cx.backend.probes().into_iter().for_each(|it| _ = it.demand(OnDemand::Packets, false));
        *self = Self::default();
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        let now_ns = cx.backend.now_ns();
        if now_ns < self.trial_end_ns {
            return Ok(());
        }
        if self.is_attached && self.found * DEFERRED_PART <= self.direct {
            cx.backend.probes().into_iter().for_each(|it| _ = it.demand(OnDemand::Packets, false));
            self.is_attached = false;
            self.paused_until_ns =
                if self.deferred > 2 * self.found { now_ns + PAUSE_NS } else { 0 };
        }
        (self.direct, self.deferred, self.found) = (0, 0, 0);
        self.trial_end_ns = now_ns + TRIAL_NS;
        Ok(())
    }
}
