//! The verdicts on a wait, each named for its evidence.

use super::places::{Place, PlaceId, Places};
use Verdict::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    StallByRule,
    WantsCpu,
    Lock,
    Storage,
    Asking,
    Full,
    Connected,
    Paused,
    Pool,
    /// With the place at which the thread waits between jobs.
    InJob(PlaceId),
    /// With the place at which other threads do.
    InJobOfSibling(PlaceId),
    Blamed,
    InRequest,
    HoldsLock,

    IdleByRule,
    Listening,
    Accepted,
    BetweenJobs,
    OwnTimer,
    NeverEnded,
    Delegated,
    ForTasks,

    Owing,
    /// With another place at which the thread may as well be idle.
    Ambiguous(PlaceId),
    MaybeBlamed,
    Retrying,
    NoSockets,
    NoEvidence,
}

impl Verdict {
    pub fn is_idle(self) -> bool {
        matches!(self, IdleByRule | Listening | Accepted | ForTasks) || self.is_idle_by_behaviour()
    }

    pub fn is_idle_by_behaviour(self) -> bool {
        matches!(self, BetweenJobs | OwnTimer | NeverEnded | Delegated)
    }

    pub fn is_unsure(self) -> bool {
        matches!(self, Owing | Ambiguous(_) | MaybeBlamed | Retrying | NoSockets | NoEvidence)
    }

    pub fn reason(self, place: &Place, places: &Places) -> String {
        let at = |id: PlaceId| &places[id].call_site;
        let is_of_tasks = place.root_depth.is_some();
        let evidence = match self {
            Lock if is_of_tasks => "another task holds the lock",
            BetweenJobs if is_of_tasks => {
                "it is the task's outermost wait, to which it returns between jobs"
            }
            NeverEnded if is_of_tasks => {
                "it is the task's outermost wait, and nothing came to end it"
            }
            Delegated if is_of_tasks => "it waits for other tasks, whose own waits are shown",
            InRequest => "it serves a client's connection, and waits for something else",
            HoldsLock => "it holds a lock that other tasks wait for",
            ForTasks => "it polls for tasks, whose own waits are shown",
            StallByRule | IdleByRule => place.rule.map_or("", |rule| &rule.reason),
            WantsCpu => "it was ready to run",
            Lock => "another thread holds the lock",
            Storage => "it waits for a disk, or for a page",
            Asking => "it has asked its peer, and awaits the answer",
            Full => "its peer doesn't take what it sends",
            Connected => "it waits for a peer that it connected to",
            Paused => "a garbage collection has stopped it",
            Pool => "the threads that wait here wake each other, as at a pool or a lock",
            InJob(home) => &format!("it is inside a job: between jobs it waits in {}", at(home)),
            InJobOfSibling(home) => {
                &format!("it is inside a job: threads that have none wait in {}", at(home))
            }
            Blamed => "another thread's stall leads to it",
            Listening => "it waits for a client, on a socket that listens",
            Accepted => "it waits for a client's next request",
            BetweenJobs => "it is the thread's outermost wait, to which it returns between jobs",
            OwnTimer => "only its own timer ends it, again and again, and no stall leads to it",
            NeverEnded => "it is the thread's outermost wait, and nothing came to end it",
            Delegated => "it waits for a thread or a child, whose own time is shown",
            Owing => "it has not answered a client, but may be waiting for more from it",
            Ambiguous(other) => &format!("it may be idle here, or else in {}", at(other)),
            MaybeBlamed => "other threads stall on this one, perhaps while it sleeps",
            Retrying => "it slept again and again, then went on to exit, as after retries",
            NoSockets => "the network ended it, and this capture doesn't say on which socket",
            NoEvidence => {
                place.rule.map_or("nothing shows that it had no work", |rule| &rule.reason)
            }
        };
        format!("{}{evidence}", if self.is_unsure() { "unsure: " } else { "" })
    }
}
