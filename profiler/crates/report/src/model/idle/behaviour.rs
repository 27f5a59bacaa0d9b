//! The verdict on a place, from how threads came and went there, and where else they waited.
//!
//! A thread's *home* is the place at which it waits between jobs.

use super::places::{PathId, Place, PlaceId, Places};
use super::verdict::Verdict;
use super::visits::{ThreadVisits, Threads, Visits, length};
use crate::model::arithmetic::add_to;
use crate::model::profile::Profile;
use crate::model::rules::Action;
use crate::model::wait_kind::WaitKind;
use hotwait_capture::sum;
use rustc_hash::FxHashMap;

/// A thread's places are compared with only its likeliest homes, which keeps the work linear.
const MAX_HOMES: usize = 8;
/// What lasts less than this part of its process's time is passing, such as a thread for one request.
const LASTING_PART: u64 = 4;

pub struct Behaviour {
    verdict: Verdict,
    /// The event loop that a thread has left while it waits here.
    left_loop: Option<PlaceId>,
}

impl Behaviour {
    pub fn verdict_on(&self, direct: Option<Verdict>) -> Verdict {
        match (direct, self.left_loop) {
            // One slow client holds up all the others.
            (Some(Verdict::Accepted | Verdict::Owing), Some(home)) => Verdict::InJob(home),
            _ => direct.unwrap_or(self.verdict),
        }
    }
}

/// How well a kind of wait suits a home, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// Others hand it work.
    Event,
    /// As likely a wait for an answer as for work.
    Stream,
    Sleep,
    /// For another thread or process to end.
    Delegation,
    Unknown,
}

fn class(place: &Place, visits: &Visits) -> Class {
    use WaitKind::*;
    match place.kind {
        _ if place.action() == Some(Action::Unsure) => Class::Stream,
        Net if visits.has_client => Class::Event,
        Condvar | Semaphore | Futex | Poll => Class::Event,
        Pipe | Net => Class::Stream,
        Sleep => Class::Sleep,
        Join | Child => Class::Delegation,
        _ => Class::Unknown,
    }
}

/// One thread at one place.
struct Stay<'a> {
    id: PlaceId,
    place: &'a Place<'a>,
    visits: &'a Visits,
    class: Class,
}

/// All threads at one place.
#[derive(Default)]
struct Tally {
    weight_ns: u64,
    /// The weight of the threads that rest here, and don't merely pass.
    resting_ns: u64,
    unended_ns: u64,
    /// The weight of the processes that left the place by themselves, and exited.
    finished_ns: u64,
    by_timer_ns: u64,
    by_network_ns: u64,
    by_threads_ns: u64,
    by_waiters_ns: u64,
    /// The least of each is kept, so that the order of the threads doesn't matter.
    home: Option<PlaceId>,
    siblings_home: Option<PlaceId>,
    left_loop: Option<PlaceId>,
    rival: Option<PlaceId>,
    class: Option<Class>,
}

impl Tally {
    fn is_most(&self, ns: u64) -> bool {
        ns > self.weight_ns / 2
    }

    fn is_pool(&self, place: &Place) -> bool {
        matches!(place.kind, WaitKind::Condvar | WaitKind::Semaphore | WaitKind::Futex)
            && place.action() != Some(Action::Idle)
            && self.is_most(self.by_waiters_ns)
    }

    fn verdict(&self, place: &Place, has_sockets: bool) -> Verdict {
        let is_timed = self.by_timer_ns > 0 && self.by_threads_ns == 0 && self.by_network_ns == 0;
        let rests = self.is_most(self.resting_ns);
        let alone = match self.class {
            Some(Class::Delegation) => Verdict::Delegated,
            Some(Class::Unknown) | None => Verdict::NoEvidence,
            _ if !rests => Verdict::NoEvidence,
            _ if !has_sockets && self.by_network_ns > 0 => Verdict::NoSockets,
            _ if self.unended_ns == self.weight_ns => Verdict::NeverEnded,
            Some(Class::Stream) => Verdict::NeverEnded,
            Some(Class::Sleep) if self.is_most(self.finished_ns) => Verdict::Retrying,
            Some(Class::Sleep) => Verdict::OwnTimer,
            Some(Class::Event) if is_timed => Verdict::OwnTimer,
            Some(Class::Event) => Verdict::BetweenJobs,
        };
        let siblings_home = self.siblings_home.filter(|_| alone != Verdict::OwnTimer);
        (self.is_pool(place).then_some(Verdict::Pool))
            .or(self.home.map(Verdict::InJob))
            .or(siblings_home.map(Verdict::InJobOfSibling))
            .or(self.rival.map(Verdict::Ambiguous))
            .unwrap_or(alone)
    }
}

/// By place.
pub fn of_places(profile: &Profile, places: &Places, threads: &Threads) -> Vec<Behaviour> {
    let mut tallies: Vec<Tally> = places.all().iter().map(|_| Tally::default()).collect();
    for thread in threads.values() {
        stays(places, thread)
            .for_each(|it| add_stay(&mut tallies[it.id.index()], &it, thread, threads));
    }
    let mut homes_by_path = FxHashMap::<(u32, PathId), Option<PlaceId>>::default();
    // The places of a group are those of many threads, which have nothing to do with each other.
    let single_threads = || threads.values().filter(|it| !it.is_group);
    for thread in single_threads() {
        let homes = homes(places, thread, &tallies);
        for stay in stays(places, thread) {
            homes.iter().for_each(|home| compare(home, &stay, &mut tallies[stay.id.index()]));
        }
        for home in homes.iter().filter(|it| it.class == Class::Event && it.place.is_named) {
            if let Some(path) = home.place.paths.last().filter(|_| home.place.is_complete) {
                keep_least(homes_by_path.entry((thread.pid, *path)).or_default(), home.id);
            }
        }
    }
    // A thread that is busy all through the recording is never seen at home, but its siblings are.
    for thread in single_threads() {
        for stay in stays(places, thread).filter(|it| it.class != Class::Delegation) {
            let mut callers = stay.place.paths.iter().rev().skip(1);
            if let Some(home) = callers.find_map(|path| *homes_by_path.get(&(thread.pid, *path))?)
                && !thread.places.contains_key(&home)
            {
                keep_least(&mut tallies[stay.id.index()].siblings_home, home);
            }
        }
    }
    let has_sockets = profile.capture.recording.has_sockets;
    let behaviour = |(tally, place): (&Tally, _)| Behaviour {
        verdict: tally.verdict(place, has_sockets),
        left_loop: tally.left_loop,
    };
    tallies.iter().zip(places.all()).map(behaviour).collect()
}

fn stays<'a>(places: &'a Places, thread: &'a ThreadVisits) -> impl Iterator<Item = Stay<'a>> {
    thread.places.iter().map(|(id, visits)| {
        let place = &places[*id];
        Stay { id: *id, place, visits, class: class(place, visits) }
    })
}

fn add_stay(tally: &mut Tally, stay: &Stay, thread: &ThreadVisits, threads: &Threads) {
    let visits = stay.visits;
    let waits_here = |waker| {
        threads.get(waker).is_some_and(|it| !it.is_group && it.places.contains_key(&stay.id))
    };
    let by_waiters = visits.by_threads.iter().filter(|(waker, _)| waits_here(waker));
    add_to(&mut tally.weight_ns, visits.weight_ns);
    add_to(&mut tally.resting_ns, if rests(stay, thread) { visits.weight_ns } else { 0 });
    add_to(&mut tally.unended_ns, visits.unended_ns);
    let has_finished = thread.has_ended_alone && visits.unended_ns == 0;
    add_to(&mut tally.finished_ns, if has_finished { visits.weight_ns } else { 0 });
    add_to(&mut tally.by_timer_ns, visits.by_timer_ns);
    add_to(&mut tally.by_network_ns, visits.by_network_ns);
    add_to(&mut tally.by_threads_ns, sum(visits.by_threads.values().copied()));
    add_to(&mut tally.by_waiters_ns, sum(by_waiters.map(|(_, ns)| *ns)));
    keep_least(&mut tally.class, stay.class);
}

/// Whether the thread keeps returning to the place, or stays there.
fn rests(Stay { visits, class, .. }: &Stay, thread: &ThreadVisits) -> bool {
    let is_long = |ns| ns >= thread.process_ns / 2;
    let is_lasting =
        length(&thread.times) >= thread.process_ns / LASTING_PART || visits.unended_ns > 0;
    let returns = visits.count >= 2.0 && is_lasting;
    match class {
        _ if thread.is_group => false,
        Class::Event => returns || is_long(visits.weight_ns) || visits.unended_ns > 0,
        Class::Sleep => returns || is_long(visits.unended_ns),
        Class::Stream => is_long(visits.unended_ns),
        Class::Delegation | Class::Unknown => false,
    }
}

/// The places that may be the thread's home, likeliest first.
fn homes<'a>(places: &'a Places, thread: &'a ThreadVisits, tallies: &[Tally]) -> Vec<Stay<'a>> {
    let may_be_home = |stay: &Stay| {
        let is_lasting = length(&stay.visits.times) >= thread.process_ns / LASTING_PART;
        let is_usual = match stay.class {
            _ if stay.place.rule.is_some() => false,
            Class::Stream => stay.visits.count >= 2.0,
            _ => rests(stay, thread),
        };
        stay.visits.is_sure_home
            || (is_usual && is_lasting && !tallies[stay.id.index()].is_pool(stay.place))
    };
    let mut homes: Vec<Stay> = stays(places, thread).filter(may_be_home).collect();
    homes.sort_by_key(|it| (!it.visits.is_sure_home, it.class, it.place.depth(), it.id));
    homes.truncate(MAX_HOMES);
    homes
}

/// Notes what a possible home of a thread says of another of its places.
fn compare(home: &Stay, stay: &Stay, tally: &mut Tally) {
    // What was over before the thread first came home is its start, or the same code before the
    // JIT compiler changed its frames.
    if home.id == stay.id || stay.visits.times.end <= home.visits.times.start {
        return;
    }
    let (outer, inner) = (home.place, stay.place);
    let is_deeper = inner.is_complete && outer.depth() < inner.depth();
    if home.visits.is_sure_home {
        // A pool's job may itself be a server's loop, and then the pool's wait is the outer one.
        let may_be_outer = stay.class == Class::Event && inner.is_complete;
        match (may_be_outer, inner.depth()) {
            (true, 0) => return,
            (true, _) if inner.encloses(outer) => return keep_least(&mut tally.rival, home.id),
            _ => keep_least(&mut tally.home, home.id),
        }
        if outer.kind == WaitKind::Poll && !stay.visits.is_sure_home {
            keep_least(&mut tally.left_loop, home.id);
        }
        return;
    }
    if !outer.is_complete || home.class > stay.class {
        return;
    }
    let (is_inner, is_rival) = match stay.class {
        // Shells and build tools poll for their terminals and jobservers.
        Class::Delegation => {
            let takes_jobs = outer.kind != WaitKind::Poll || home.visits.has_client;
            (is_deeper && home.class == Class::Event && takes_jobs, false)
        }
        _ if !inner.is_complete => (false, outer.call_site != inner.call_site),
        Class::Sleep if home.class == Class::Sleep => {
            (outer.encloses(inner), !inner.encloses(outer))
        }
        _ if home.class < stay.class => (is_deeper, true),
        _ => (is_deeper, outer.depth() == inner.depth() && outer.paths != inner.paths),
    };
    if is_inner {
        keep_least(&mut tally.home, home.id);
    } else if is_rival {
        keep_least(&mut tally.rival, home.id);
    }
}

fn keep_least<T: Ord + Copy>(least: &mut Option<T>, value: T) {
    *least = Some(least.map_or(value, |least| least.min(value)));
}
