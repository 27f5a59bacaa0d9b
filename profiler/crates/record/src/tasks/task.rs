//! What is remembered of the task at one address, from one reading to the next.

use super::pace::{SECOND, Tick};
use super::schedule::Stratum;
use super::sighting::{File, SharedPlace, Sighting};
use super::tally::{Sum, SumKey, Tally};
use hotwait_common::frame::ModuleId;
use hotwait_runtimes::tasks::{Awaited, Parked};
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::ops::Range;

/// A task stays in a stratum for this long after it has last given cause.
const RECENT: Tick = 2 * SECOND;
/// A younger task may be there for one request, even if it comes to the same place again.
const LASTING: Tick = SECOND / 2;
/// A shorter wait is booked whole, so that it has its own length.
const LONGEST_UNBOOKED: Tick = SECOND;

pub struct Task {
    pub address: u64,
    pub serial: u64,
    pub fingerprint: u64,
    /// The one whose reading is to come.
    pub window: Range<Tick>,
    /// `None` unless it was last seen parked, and its stack was read.
    pub wait: Option<Box<Wait>>,
    /// The other end of the connection that it serves, if that has an address.
    pub client: Option<Box<Option<SocketAddr>>>,
    pub stratum: Stratum,
    pub readings: u8,
    /// Between its last two readings.
    pub has_changed: bool,
    pub lacks_stack: bool,
    /// A bit for each place that it has waited at.
    places: u32,
    lasting_from: Tick,
    active_until: Tick,
    suspect_until: Tick,
}

pub struct Wait {
    pub key: SumKey,
    pub awaited: Awaited,
    pub held_lock: u64,
    pub first_seen_ns: u64,
    /// The most that one sighting has stood for.
    pub heaviest_ns: f64,
    pub unbooked: Sum,
}

impl Task {
    /// Its first window begins at `from`. `born` is `None` for one of a crowd, or one that was there before.
    pub fn new(address: u64, from: Tick, born: Option<Tick>) -> Self {
        Self {
            address,
            serial: 0,
            fingerprint: 0,
            window: from..from,
            wait: None,
            client: None,
            stratum: if born.is_some() { Stratum::Active } else { Stratum::Still },
            readings: 0,
            has_changed: false,
            lacks_stack: true,
            places: 0,
            lasting_from: born.map_or(0, |it| it + LASTING),
            active_until: born.map_or(0, |it| it + RECENT),
            suspect_until: 0,
        }
    }

    pub fn note_reading(&mut self, serial: u64, fingerprint: u64, now: Tick) {
        self.has_changed = self.readings > 0 && fingerprint != self.fingerprint;
        if self.has_changed {
            self.active_until = now + RECENT;
        }
        if self.readings > 0 && serial != self.serial {
            (self.client, self.places, self.lasting_from) = (None, 0, now + LASTING);
        }
        (self.serial, self.fingerprint, self.readings) =
            (serial, fingerprint, self.readings.saturating_add(1));
    }

    pub fn begin_wait(&mut self, parked: Parked, module: ModuleId, now: Tick, time_ns: u64) {
        let place = SharedPlace(parked.place);
        let bit = 1 << (rustc_hash::FxBuildHasher.hash_one(&place) % 32);
        let lock = if let Awaited::Lock(address) = parked.awaited { address } else { 0 };
        let key = SumKey {
            sighting: Sighting { place, module, lock, file: File::Unknown },
            is_open: false,
            is_return: self.places & bit != 0 && now >= self.lasting_from,
            has_client: self.client.is_some(),
            holds_lock: false,
        };
        self.places |= bit;
        let Parked { awaited, held_lock, .. } = parked;
        self.wait = Some(Box::new(Wait {
            key,
            awaited,
            held_lock,
            first_seen_ns: time_ns,
            heaviest_ns: 0.0,
            unbooked: Sum::default(),
        }));
    }

    /// With `is_open`, it is the recording or the process that ends.
    pub fn end_wait(&mut self, is_open: bool, tally: &mut Tally) {
        if let Some(wait) = self.wait.take() {
            tally.book(SumKey { is_open, ..wait.key }, &Sum { count: 1, ..wait.unbooked });
        }
    }

    pub fn book_if_due(&mut self, tally: &mut Tally) {
        let is_due = |it: &&mut Box<Wait>| {
            [&it.unbooked.ticks, &self.window]
                .iter()
                .any(|it| it.end - it.start >= LONGEST_UNBOOKED)
        };
        if let Some(wait) = self.wait.as_mut().filter(is_due) {
            tally.book(SumKey { is_open: true, ..wait.key.clone() }, &wait.unbooked);
            let Sum { ticks: Range { end, .. }, length_ns, .. } = wait.unbooked;
            wait.unbooked = Sum { ticks: end..end, length_ns, ..Sum::default() };
        }
    }

    /// None while it waits for that client, as Go's helper that watches for a hang-up always does.
    pub fn client_served(&self) -> Option<SocketAddr> {
        (**self.client.as_ref()?).filter(|_| self.wait.as_ref().is_none_or(|it| it.key.has_client))
    }

    pub fn is_active(&self, now: Tick) -> bool {
        now < self.active_until
    }

    pub fn suspect(&mut self, now: Tick) {
        self.suspect_until = now + RECENT;
    }

    pub fn next_stratum(&self, has_ended: bool, now: Tick) -> Stratum {
        match (now < self.suspect_until, self.is_active(now), has_ended) {
            (true, ..) => Stratum::Suspect,
            (_, true, _) => Stratum::Active,
            (.., true) => Stratum::Free,
            _ => Stratum::Still,
        }
    }
}
