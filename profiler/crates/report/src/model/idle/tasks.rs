//! The verdicts on tasks' waits. Their sums don't say which task came and went, so the recorder has noted
//! what `visits` works out for threads.

use super::places::{PathId, Place, PlaceId, Places};
use super::verdict::Verdict;
use crate::model::arithmetic::add_to;
use crate::model::profile::Profile;
use crate::model::rules::Action;
use crate::model::wait_kind::{Architecture, WaitKind};
use hotwait_capture::schema::{SocketRole, TaskWaits, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

/// A place lies inside a critical section if this part of its time was seen to.
const HOLDING_PART: u64 = 4;
/// Waits that last half of their process's time, or this long, are a task's rest however they end.
const LONG_NS: u64 = 60_000_000_000;

/// All tasks at one place.
#[derive(Default)]
struct Tally {
    weight_ns: u64,
    holding_ns: u64,
    /// The weight and the count of the waits whose tasks had been there before.
    returning_ns: u64,
    returns: u64,
    ended: u64,
    /// Of those that have ended, the ones that were long.
    long: u64,
    is_sure_home: bool,
}

impl Tally {
    fn keeps_returning(&self) -> bool {
        self.returns > 0 && 2 * self.returns >= self.ended || self.returning_ns > self.weight_ns / 2
    }

    fn stays(&self) -> bool {
        2 * self.long >= self.ended
    }

    fn rests(&self, place: &Place) -> bool {
        place.action() != Some(Action::Unsure) && (self.keeps_returning() || self.stays())
    }

    /// Others hand it work there.
    fn is_home(&self, place: &Place) -> bool {
        use WaitKind::*;
        let is_event =
            matches!(place.kind, Channel | Select | Await | Condvar) && place.rule.is_none();
        self.is_sure_home || is_event && self.rests(place)
    }
}

/// Gives each wait of tasks that has no verdict of its own that of its place.
pub fn judge(
    profile: &Profile,
    places: &Places,
    direct: &[Option<Verdict>],
    verdicts: &mut [Verdict],
) {
    let tallies = gather(profile, places, direct);
    let mut homes = FxHashMap::<(&str, PathId), PlaceId>::default();
    for (id, place) in tallies.keys().map(|id| (*id, &places[*id])) {
        let is_home = place.is_complete
            && Some(place.depth()) >= place.root_depth
            && tallies[&id].is_home(place);
        if let Some(path) = place.paths.last().filter(|_| is_home) {
            homes.entry((&place.process, *path)).and_modify(|it| *it = id.min(*it)).or_insert(id);
        }
    }
    for (((wait, id), direct), verdict) in places.waits(profile).zip(direct).zip(verdicts) {
        let (Some(task), None, place) = (wait.task, direct, &places[id]) else { continue };
        // A job's sleep may be in the very function that takes the jobs.
        let outer = place.paths.iter().rev().skip(usize::from(place.kind != WaitKind::Sleep));
        let home = outer.filter_map(|path| homes.get(&(&*place.process, *path))).next_back();
        *verdict = of_place(wait, task, place, &tallies[&id], home.copied());
    }
}

fn of_place(
    wait: &Wait,
    task: TaskWaits,
    place: &Place,
    tally: &Tally,
    home: Option<PlaceId>,
) -> Verdict {
    let is_connected = wait.socket.is_some_and(|it| it.role() == SocketRole::Connected);
    match home {
        _ if tally.holding_ns > tally.weight_ns / HOLDING_PART => Verdict::HoldsLock,
        _ if place.kind == WaitKind::Join => Verdict::Delegated,
        _ if is_connected && (task.has_client || home.is_some() || !tally.stays()) => {
            Verdict::Connected
        }
        _ if task.has_client => Verdict::InRequest,
        Some(home) => Verdict::InJob(home),
        None if !tally.rests(place) || place.kind == WaitKind::Other => Verdict::NoEvidence,
        None if !tally.keeps_returning() => Verdict::NeverEnded,
        None if place.kind == WaitKind::Sleep => Verdict::OwnTimer,
        None => Verdict::BetweenJobs,
    }
}

/// Its pid, in its own recording. An agent's files are one recording.
fn process_of(profile: &Profile, wait: &Wait) -> (Option<usize>, u32) {
    let (capture, thread) = (&profile.capture, wait.thread_id());
    let is_summed = capture.span_of(thread).recording.is_summed;
    ((!is_summed).then(|| capture.span_index_of(thread)), profile.thread(thread).pid)
}

fn gather(
    profile: &Profile,
    places: &Places,
    direct: &[Option<Verdict>],
) -> FxHashMap<PlaceId, Tally> {
    let waits = || {
        places
            .waits(profile)
            .zip(direct)
            .filter_map(|((wait, id), it)| Some((wait, wait.task?, id, *it)))
    };
    let mut processes = FxHashMap::<_, (u64, u64)>::default();
    for (wait, ..) in waits() {
        let (start_ns, end_ns) =
            processes.entry(process_of(profile, wait)).or_insert((u64::MAX, 0));
        (*start_ns, *end_ns) = (wait.start_ns.min(*start_ns), wait.times().end.max(*end_ns));
    }
    let mut tallies = FxHashMap::<PlaceId, Tally>::default();
    for (wait, task, id, direct) in waits() {
        let (start_ns, end_ns) = processes[&process_of(profile, wait)];
        let (tally, ns) = (tallies.entry(id).or_default(), wait.weight_ns());
        let ended = if wait.is_open { 0 } else { task.count.into() };
        add_to(&mut tally.weight_ns, ns);
        add_to(&mut tally.holding_ns, if task.holds_lock { ns } else { 0 });
        add_to(&mut tally.returning_ns, if task.is_return { ns } else { 0 });
        add_to(&mut tally.returns, if task.is_return { task.count.into() } else { 0 });
        add_to(&mut tally.ended, ended);
        add_to(
            &mut tally.long,
            if wait.length_ns >= LONG_NS.min((end_ns - start_ns) / 2) { ended } else { 0 },
        );
        tally.is_sure_home |= matches!(direct, Some(Verdict::Listening | Verdict::Accepted));
    }
    tallies
}

/// An event loop's poll waits for a peer only on behalf of its tasks. Where those are seen to, it is idle.
///
/// Returns, for each wait, whether it is that of a thread which has nothing to do until a task has.
pub fn excuse_pollers(profile: &Profile, places: &Places, verdicts: &mut [Verdict]) -> Vec<bool> {
    let mut stalled = FxHashMap::<_, FxHashSet<_>>::default();
    for ((wait, _), verdict) in places.waits(profile).zip(&*verdicts) {
        if wait.is_of_tasks() && !verdict.is_idle() {
            stalled.entry(process_of(profile, wait)).or_default().extend(profile.peer_of(wait));
        }
    }
    let excuse = |((wait, id), verdict): ((&Wait, PlaceId), &mut Verdict)| {
        let Some(peers) = stalled.get(&process_of(profile, wait)).filter(|_| !wait.is_of_tasks())
        else {
            return false;
        };
        let architecture =
            Architecture::named(&profile.capture.span_of(wait.thread_id()).recording.architecture);
        let is_loop = wait.syscall.is_some_and(|it| architecture.is_epoll(it));
        let is_shown = match *verdict {
            Verdict::Asking | Verdict::Connected | Verdict::Full => {
                profile.peer_of(wait).is_some_and(|it| peers.contains(&it))
            }
            other => other == Verdict::Owing,
        };
        if is_loop && is_shown {
            *verdict = Verdict::ForTasks;
        }
        verdict.is_idle() && (is_loop || places[id].rule.is_some_and(|it| it.is_built_in))
    };
    places.waits(profile).zip(verdicts).map(excuse).collect()
}
