//! Following a task's wait at one instant: to the task that holds its lock, or that serves its connection.

use super::sighting::{Connection, Sighting, SocketKey};
use hotwait_runtimes::tasks::Kind;
use rustc_hash::FxHashMap;
use std::net::SocketAddr;

const MAX_TASKS_IN_CHAIN: usize = 8;

/// A task that was read at this instant, and may be part of a chain.
pub struct Seen {
    pub pid: u32,
    /// `None` while it runs.
    pub sighting: Option<Sighting>,
    pub weight_ns: u64,
    /// When its wait was first seen.
    pub since_ns: u64,
    /// The one that it waits for.
    pub connection: Option<Connection>,
    /// The other end of the one that it serves.
    pub client: Option<SocketAddr>,
    /// The task that holds its lock.
    pub holder: Option<usize>,
}

pub struct Moment {
    pub time_ns: u64,
    pub weight_ns: u64,
    /// The waiter, and then the tasks that it waits for: each with its pid.
    pub tasks: Vec<(u32, Option<Sighting>)>,
    pub next: Next,
}

/// What follows the last task.
#[derive(Clone, Copy)]
pub enum Next {
    Nothing,
    /// A task that was not found.
    Unseen,
    /// The thread that will answer this request, which was under way from that time on.
    Answer(SocketKey, u64),
}

pub fn follow(seen: &[Seen], time_ns: u64) -> impl Iterator<Item = Moment> {
    let mut servers = FxHashMap::<SocketAddr, usize>::default();
    for (at, task) in seen.iter().enumerate() {
        // One that waits for its own tasks leaves the work to those.
        let is_joining = task.sighting.as_ref().is_some_and(|it| it.kind() == Kind::Join);
        if let Some(client) = task.client.filter(|it| !is_joining || !servers.contains_key(it)) {
            servers.insert(client, at);
        }
    }
    let leads_on = |it: &Seen| {
        it.connection.is_some() || it.sighting.as_ref().is_some_and(Sighting::is_for_lock)
    };
    (0..seen.len()).filter(move |at| leads_on(&seen[*at])).map(move |first| {
        let next =
            |task: &Seen| task.holder.or_else(|| servers.get(&task.connection?.client?).copied());
        let mut chain = vec![first];
        while let Some(at) = chain.last().and_then(|it| next(&seen[*it]))
            && chain.len() < MAX_TASKS_IN_CHAIN
            && !chain.contains(&at)
        {
            chain.push(at);
        }
        // The thread that runs a server's task has a stack, which the task lacks.
        if let [.., asker, server] = chain[..]
            && seen[server].sighting.is_none()
            && seen[asker].connection.is_some()
        {
            chain.pop();
        }
        let last = &seen[*chain.last().unwrap_or(&first)];
        Moment {
            time_ns,
            weight_ns: seen[first].weight_ns,
            tasks: chain.iter().map(|at| (seen[*at].pid, seen[*at].sighting.clone())).collect(),
            next: match last.connection {
                Some(connection) => Next::Answer(connection.key, last.since_ns),
                None if leads_on(last) => Next::Unseen,
                None => Next::Nothing,
            },
        }
    })
}
