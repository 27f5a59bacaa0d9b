//! What one wait shows by itself: its rule, its kind, its socket and its waker.

use super::places::Place;
use super::verdict::Verdict;
use crate::model::profile::Profile;
use crate::model::rules::Action;
use crate::model::wait_kind::WaitKind;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Socket, SocketRole, Wait};

pub fn verdict(profile: &Profile, wait: &Wait, place: &Place) -> Option<Verdict> {
    let by_rule = match place.action() {
        Some(Action::Idle) => Some(Verdict::IdleByRule),
        Some(Action::Stall | Action::Lock) => Some(Verdict::StallByRule),
        _ => None,
    };
    if place.rule.is_some_and(|rule| !rule.is_built_in) && by_rule.is_some() {
        return by_rule;
    }
    // A task may have nothing else to do than to read what a peer sends now and then.
    let by_socket = wait
        .socket
        .and_then(of_socket)
        .filter(|it| *it != Verdict::Connected || !wait.is_of_tasks());
    // A runtime's rule knows where its threads park, but not what their sockets await.
    let awaits_peer = by_socket.filter(|it| !it.is_idle() && !it.is_unsure());
    let by_lock_rule = by_rule.filter(|_| place.is_lock_by_rule);
    // Without a runtime's symbols, no rule can tell where it stops its threads. A pause also wakes
    // the collector's own, which run no managed code.
    let is_paused = matches!(place.kind, WaitKind::Condvar | WaitKind::Futex)
        && wait.waker.is_some_and(|it| profile.is_in_pause(StackId(it.stack)))
        && profile.has_managed_code(wait.stack_id());
    let by_waker = is_paused.then_some(Verdict::Paused);
    by_lock_rule.or(of_kind(place.kind)).or(awaits_peer).or(by_rule).or(by_socket).or(by_waker)
}

fn of_kind(kind: WaitKind) -> Option<Verdict> {
    match kind {
        WaitKind::Disk | WaitKind::PageFault => Some(Verdict::Storage),
        WaitKind::Gc => Some(Verdict::Paused),
        _ if kind.wants_cpu() => Some(Verdict::WantsCpu),
        _ => kind.is_lock().then_some(Verdict::Lock),
    }
}

fn of_socket(socket: Socket) -> Option<Verdict> {
    match socket.role() {
        SocketRole::Asking => Some(Verdict::Asking),
        SocketRole::Full => Some(Verdict::Full),
        // An event loop also watches the spare connections of its pools.
        SocketRole::Connected => {
            (socket.is_ready || !socket.is_among_others).then_some(Verdict::Connected)
        }
        SocketRole::Listening => Some(Verdict::Listening),
        SocketRole::Accepted => Some(Verdict::Accepted),
        SocketRole::Owing => Some(Verdict::Owing),
        SocketRole::Other => None,
    }
}
