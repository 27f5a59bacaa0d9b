//! From a task's reading to its wait, and to the time that this adds.

use super::{Instant, Process};
use crate::tasks::pace::{SECOND, Tick};
use crate::tasks::sighting::{self, Connection};
use crate::tasks::tally::Sum;
use hotwait_common::socket::Role;
use hotwait_runtimes::tasks::{Awaited, Client, Kind, Parked, Reading, State};
use std::sync::Arc;

/// A wait on a socket that awaits no answer is followed only until it is this old.
const YOUNG_NS: u64 = 5_000_000_000;
/// The rest of a window is still to come, so spreading a sighting over all of its past would make time early.
const MOST_BACKDATED: Tick = SECOND / 4;

impl Process {
    /// Returns whether it is in a new wait.
    pub(super) fn follow_state(
        &mut self,
        number: u32,
        Reading { serial, fingerprint, state, .. }: Reading,
        instant: &Instant,
    ) -> bool {
        let task = &mut self.tasks[number as usize];
        task.note_reading(serial, fingerprint, instant.ticks.start);
        let is_same = !task.has_changed
            && match (&state, &task.wait) {
                (State::Parked(now), Some(before)) => {
                    Arc::ptr_eq(&now.place, &before.key.sighting.place.0)
                }
                (State::Unread, Some(_)) => true,
                _ => false,
            };
        if !is_same {
            task.end_wait(false, &mut self.tally);
        }
        task.lacks_stack = !is_same && matches!(state, State::Unread);
        match (state, &mut task.wait) {
            (State::Parked(parked), Some(wait)) => wait.awaited = parked.awaited,
            (State::Parked(parked), None) => {
                self.begin_wait(number, parked, instant);
                return true;
            }
            _ => {}
        }
        false
    }

    fn begin_wait(&mut self, number: u32, parked: Parked, instant: &Instant) {
        let client = match parked.client {
            Some(Client::Address(address)) => Some(address),
            Some(Client::Descriptor(descriptor)) => self
                .ask(descriptor, false, instant)
                .1
                .filter(|it| it.is_accepted)
                .map(|it| it.client),
            _ => None,
        };
        let task = &mut self.tasks[number as usize];
        task.client = client.map(Box::new).or(task.client.take());
        task.begin_wait(parked, self.module, instant.ticks.start, instant.time_ns);
    }

    /// Returns the connection whose answer it awaits.
    pub(super) fn add_sighting(
        &mut self,
        number: u32,
        weight_ns: f64,
        is_new: bool,
        instant: &Instant,
    ) -> Option<Connection> {
        let socket = match self.tasks[number as usize].wait.as_ref()?.awaited {
            Awaited::File { descriptor, is_sending } => {
                Some(self.ask(descriptor, is_sending, instant))
            }
            _ => None,
        };
        let (task, now) = (&mut self.tasks[number as usize], instant.ticks.start);
        let (is_active, group) =
            (task.is_active(now), self.schedule.group_of(task.stratum, task.address));
        let (wait, mut connection) = (task.wait.as_mut()?, None);
        if let Some((file, found)) = socket {
            (wait.key.sighting.file, connection) = (file, found);
        }
        // It will serve that client, whatever it waits for next.
        if let Some(accepted) = connection.take_if(|it| it.is_accepted) {
            (task.client, wait.key.has_client) = (Some(Box::new(accepted.client)), false);
        }
        let (sighting, length_ns) = (&wait.key.sighting, instant.time_ns - wait.first_seen_ns);
        let variance = if group == 0 {
            self.tally.variance_by_change(&sighting.place, &task.window, is_new)
        } else if is_active || weight_ns > wait.heaviest_ns {
            self.tally.variance(&sighting.place, group, weight_ns, instant.stride(), is_new)
        } else {
            // Of a lasting wait only the two ends are unsure, each by one window at most.
            0.0
        };
        wait.heaviest_ns = wait.heaviest_ns.max(weight_ns);
        let ticks = task.window.start.max(now.saturating_sub(MOST_BACKDATED))..instant.ticks.end;
        wait.unbooked.add(&Sum { ticks, weight_ns, variance, length_ns, count: 0 });
        let is_asking = sighting.is_for_peer()
            && (sighting.role() != Some(Role::Connected) || is_active && length_ns < YOUNG_NS);
        let is_busy = is_active && (wait.key.has_client || sighting.kind() == Kind::Runnable);
        if is_asking
            || is_busy
            || sighting.is_for_lock()
            || wait.key.holds_lock
            || wait.held_lock != 0
        {
            task.suspect(now);
        }
        task.book_if_due(&mut self.tally);
        connection.filter(|_| is_asking)
    }

    fn ask(
        &self,
        descriptor: u32,
        is_sending: bool,
        instant: &Instant,
    ) -> (sighting::File, Option<Connection>) {
        sighting::describe(
            instant
                .sockets
                .and_then(|it| it.ask((self.memory.0, self.leader), descriptor, is_sending)),
        )
    }
}
