//! The socket that a wait was for, and the name of its other end.

use crate::generational::GenerationalMap;
use crate::peer::name_of;
use hotwait_capture::Interner;
use hotwait_capture::schema::{Location, LocationKind, Socket, SocketRole};
use hotwait_common::socket::WatchedSocket;

const SOCKETS_IN_GENERATION: usize = 1 << 12;

#[derive(Default)]
pub struct Sockets {
    /// A recording that is left running would gather a name for each client's port.
    pub omits_client_ports: bool,
    /// How many segments each had sent when it was last seen to receive, and when. A new socket soon has
    /// an old one's id.
    answered: GenerationalMap<u64, [u32; 2]>,
}

impl Sockets {
    pub fn describe(&mut self, found: &WatchedSocket, interner: &mut Interner) -> Option<Socket> {
        let mut role = SocketRole::try_from(found.role as i32).ok().filter(|_| found.rank != 0)?;
        let is_ready = found.state.is_ready();
        if role == SocketRole::Asking && is_ready && !self.has_sent_again(found) {
            role = SocketRole::Connected;
        }
        let has_port = !(self.omits_client_ports && found.state.is_server != 0);
        let peer = name_of(&found.peer, has_port).map(|name| {
            let kind = LocationKind::Peer.into();
            interner.location(Location { kind, name, ..Location::default() }).0
        });
        let is_among_others = found.is_among_others != 0;
        Some(Socket { role: role.into(), peer, is_ready, is_among_others })
    }

    fn has_sent_again(&mut self, found: &WatchedSocket) -> bool {
        if self.answered.count() > SOCKETS_IN_GENERATION {
            self.answered.rotate();
        }
        let (before, sent) =
            (self.answered.get(&found.id), [found.state.sent, found.state.last_sent]);
        self.answered.insert(found.id, sent);
        before != Some(sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;
    use hotwait_common::socket::Role;

    #[test]
    fn a_second_message_after_one_request_answers_nothing() {
        let (mut sockets, mut interner) = (Sockets::default(), Interner::default());
        let roles = [(1, 5), (1, 5), (2, 5), (2, 9)].map(|(sent, jiffies)| {
            let mut found = WatchedSocket::zeroed();
            (found.rank, found.role) = (1, Role::Asking as u32);
            (found.state.queued, found.state.sent, found.state.last_sent) = (1, sent, jiffies);
            sockets.describe(&found, &mut interner).unwrap().role()
        });
        use SocketRole::{Asking, Connected};
        assert_eq!(roles, [Asking, Connected, Asking, Asking]);
    }
}
