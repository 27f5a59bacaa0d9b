//! Where a wait leads by itself: to a thread that is recorded, or to the end of its chain.

use super::chains::Ending;
use crate::model::profile::Profile;
use crate::model::wait_kind::WaitKind;
use crate::model::wakers::InterruptSource;
use hotwait_capture::LocationId;
use hotwait_capture::schema::{LinkState, SocketRole, Wait, WakerKind};
use std::net::SocketAddr;

pub const STILL_WAITING: Ending = Ending::Unknown("still waiting");
pub const BUSY_LOOP: Ending = Ending::Unknown("busy event loop");
pub const HOLDER_NOT_SEEN: Ending = Ending::Unknown("holder not seen");
pub const NOT_SAMPLED: Ending = Ending::Unknown("not sampled");

#[derive(Clone, Copy, PartialEq)]
pub enum Lead {
    Thread,
    /// No thread ends it, as for a sleep or a disk.
    Nowhere,
    To(Ending),
}

/// For a link that is no thread's state.
pub fn of_link(state: LinkState, step: u32) -> Option<Ending> {
    match state {
        LinkState::Waiting | LinkState::Running => None,
        LinkState::Deadlock => Some(Ending::Deadlock(step)),
        LinkState::TooDeep => Some(Ending::Unknown("chain too long")),
        LinkState::BusyLoop => Some(BUSY_LOOP),
        LinkState::Unseen => Some(NOT_SAMPLED),
        LinkState::ShortWaits => Some(Ending::Unknown("under --wait-threshold")),
    }
}

/// Whichever kernel thread completes it is only the messenger.
pub fn is_for_disk(wait: &Wait, kind: WaitKind) -> bool {
    wait.in_iowait && matches!(kind, WaitKind::Disk | WaitKind::PageFault)
}

/// The peer whose answer it awaited, if something else has ended it.
pub fn unanswered(wait: &Wait) -> Option<LocationId> {
    let socket = wait
        .socket
        .filter(|it| it.role() == SocketRole::Asking && !it.is_ready && !wait.is_open)?;
    socket.peer_id().filter(|_| !wait.is_runnable)
}

pub fn lead(profile: &Profile, wait: &Wait, kind: WaitKind, is_idle: bool) -> Lead {
    if wait.is_runnable || is_for_disk(wait, kind) {
        return Lead::Nowhere;
    }
    let role = wait.socket.map(|it| it.role());
    let is_client =
        matches!(role, Some(SocketRole::Listening | SocketRole::Accepted | SocketRole::Owing));
    let peer = wait
        .socket
        .and_then(|it| it.peer_id())
        .map(|name| Lead::To(Ending::Peer { name, is_client }));
    if wait.is_of_tasks() {
        return peer
            .or(kind.is_lock().then_some(Lead::To(HOLDER_NOT_SEEN)))
            .unwrap_or(Lead::Nowhere);
    }
    let address = profile.peer_of(wait).and_then(|it| it.parse::<SocketAddr>().ok());
    let awaited_peer = peer.filter(|_| {
        matches!(role, Some(SocketRole::Asking | SocketRole::Full))
            && address.is_some_and(|it| !it.ip().is_loopback())
    });
    // A poll's socket is the one that says the most, which need not be the one that has ended it.
    let is_source = wait.socket.is_some_and(|it| it.is_ready || !it.is_among_others);
    let peer = peer.filter(|_| is_source).or(awaited_peer);
    let needs_no_thread = matches!(kind, WaitKind::Sleep | WaitKind::Disk | WaitKind::PageFault);
    let unended = match awaited_peer {
        _ if needs_no_thread || is_idle => Lead::Nowhere,
        Some(peer) => peer,
        None => Lead::To(STILL_WAITING),
    };
    let Some(waker) = wait.waker else {
        let is_unseen = !wait.is_open && !needs_no_thread;
        return if is_unseen { Lead::To(Ending::Unknown("waker not seen")) } else { unended };
    };
    match (waker.kind(), waker.thread_id()) {
        (WakerKind::Interrupt, _)
            if profile.interrupt_source(wait) != Some(InterruptSource::Network) =>
        {
            awaited_peer.unwrap_or(Lead::Nowhere)
        }
        (WakerKind::Interrupt, _)
            if !profile.capture.span_of(wait.thread_id()).recording.has_causes =>
        {
            Lead::To(Ending::OlderCapture)
        }
        (WakerKind::Interrupt, _) => peer.unwrap_or(Lead::To(Ending::Unknown("unnamed peer"))),
        _ if profile.is_ended_by_exit(wait) => unended,
        (_, Some(thread)) if profile.thread(thread).serial != 0 => Lead::Thread,
        _ if profile.is_ended_by_kernel_thread(wait) => Lead::Nowhere,
        (_, Some(thread)) => Lead::To(Ending::Unrecorded(thread)),
        _ => peer
            .filter(|_| address.is_some())
            .unwrap_or(Lead::To(Ending::Unknown("outside the PID namespace"))),
    }
}
