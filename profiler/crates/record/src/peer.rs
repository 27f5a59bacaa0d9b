//! The names of sockets' ends.

use hotwait_common::socket::{AF_INET, AF_INET6, AF_UNIX, Peer};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub fn address_of(peer: &Peer) -> Option<SocketAddr> {
    let address = match peer.family {
        AF_INET => IpAddr::from(Ipv4Addr::from(*peer.address.first_chunk()?)),
        AF_INET6 => Ipv6Addr::from(*peer.address.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be(peer.port)))
}

pub fn name_of(peer: &Peer, has_port: bool) -> Option<String> {
    if peer.family == AF_UNIX {
        return path_of(peer.address.get(..peer.bytes as usize)?);
    }
    address_of(peer).map(|it| if has_port { it.to_string() } else { it.ip().to_string() })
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
}
