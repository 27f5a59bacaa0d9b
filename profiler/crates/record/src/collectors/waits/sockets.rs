//! The socket that a wait was for, and the name of its other end.

use crate::generational::GenerationalMap;
use hotwait_capture::Interner;
use hotwait_capture::schema::{Location, LocationKind, Socket, SocketRole};
use hotwait_common::socket::{AF_INET, AF_INET6, AF_UNIX, Peer, WatchedSocket};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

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

fn name_of(peer: &Peer, has_port: bool) -> Option<String> {
    let address = match peer.family {
        AF_INET => IpAddr::from(Ipv4Addr::from(*peer.address.first_chunk()?)),
        AF_INET6 => Ipv6Addr::from(*peer.address.first_chunk::<16>()?).to_canonical(),
        AF_UNIX => return path_of(peer.address.get(..peer.bytes as usize)?),
        _ => return None,
    };
    let whole = SocketAddr::new(address, u16::from_be(peer.port));
    Some(if has_port { whole.to_string() } else { address.to_string() })
}

/// An abstract name opens with a NUL, which `ss` shows as `@`. Some programs pad it with more.
fn path_of(bytes: &[u8]) -> Option<String> {
    let (mark, name) = bytes.strip_prefix(&[0]).map_or(("", bytes), |name| ("@", name));
    let name = name.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
    Some(format!("{mark}{}", hotwait_text::decode(name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;
    use hotwait_common::socket::Role;

    fn peer(family: u16, address: &[u8]) -> Peer {
        let (port, bytes) = (5432u16.to_be(), address.len() as u32);
        let mut peer = Peer { family, port, bytes, address: [0xaa; _] };
        peer.address[..address.len()].copy_from_slice(address);
        peer
    }

    #[test]
    fn peers_read_as_people_write_them() {
        let mapped = Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
        for (family, address, name) in [
            (AF_INET, &[192, 0, 2, 7][..], Some("192.0.2.7:5432")),
            (AF_INET6, &Ipv6Addr::LOCALHOST.octets(), Some("[::1]:5432")),
            (AF_INET6, &mapped, Some("127.0.0.1:5432")),
            (AF_UNIX, b"/run/db.sock\0", Some("/run/db.sock")),
            (AF_UNIX, b"\0bus\0\0", Some("@bus")),
            (AF_UNIX, b"", None),
            (0, b"left over", None),
        ] {
            assert_eq!(name_of(&peer(family, address), true).as_deref(), name);
        }
    }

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
