//! Reading the kernel's `struct sock`.

use crate::kernel::constants::offset;
use crate::kernel::task::{field, read_into};
use hotwait_common::settings::ABSENT;
use hotwait_common::socket::{
    AF_INET, AF_INET6, AF_UNIX, Peer, SocketAnswer, SocketState, WatchedSocket,
};

const SOCK_STREAM: u16 = 1;
/// Of `sk_userlocks`: to an address, or to a port.
const BOUND: u8 = 4 | 8;
/// Of a `struct socket`'s flags.
const NO_SPACE: u64 = 1 << 2;
/// Where the source's address lies in an IP header.
const IPV4_SOURCE: u64 = 12;
const IPV6_SOURCE: u64 = 8;

/// Returns the address of the file's `struct sock`, or 0 if it is no socket.
#[inline(never)]
pub fn read(file: u64, into: &mut SocketState) -> u64 {
    let socket: u64 = field(file, offset!(socket.file_data));
    if socket == 0 || field::<u64>(socket, offset!(socket.socket_file)) != file {
        return 0;
    }
    let sock: u64 = field(socket, offset!(socket.socket_sock));
    into.family = field(sock, offset!(socket.family));
    into.kind = field(sock, offset!(socket.kind));
    into.state = field(sock, offset!(socket.state));
    into.shutdown = field(sock, offset!(socket.shutdown));
    into.queued = field(sock, offset!(socket.queued));
    (into.sent, into.received, into.has_named_peer) = (0, 0, 0);
    (into.last_sent, into.last_received) = (0, 0);
    if into.family == AF_UNIX {
        into.is_server = u8::from(unix_name(sock) != 0);
        into.has_named_peer = u8::from(unix_name(field(sock, offset!(socket.unix_peer))) != 0);
        // A client may bind its own end too, and an accepted socket's client mostly doesn't.
        into.is_server &= !into.has_named_peer;
    } else if into.kind == SOCK_STREAM {
        into.is_server = u8::from(field::<u32>(sock, offset!(socket.backlog)) != 0);
        into.is_sending |=
            u16::from(field::<u64>(socket, offset!(socket.socket_flags)) & NO_SPACE != 0);
        into.sent = field(sock, offset!(socket.sent));
        into.received = field(sock, offset!(socket.received));
        into.last_sent = field(sock, offset!(socket.last_sent));
        into.last_received = field(sock, offset!(socket.last_received));
        // Room to send is also how a poll learns that `connect` has ended.
        into.is_connecting |= into.is_sending & u16::from(into.sent == 0);
    } else {
        into.is_server = u8::from(field::<u8>(sock, offset!(socket.locks)) & BOUND != 0);
    }
    sock
}

#[inline(always)]
fn unix_name(sock: u64) -> u64 {
    field(sock, offset!(socket.unix_name))
}

#[inline(never)]
pub fn read_peer(socket: &mut WatchedSocket) {
    let (sock, peer) = (socket.id, &mut socket.peer);
    peer.family = 0;
    if socket.rank == 0 {
        return;
    }
    if socket.state.family == AF_UNIX {
        let named =
            if socket.state.is_server != 0 { sock } else { field(sock, offset!(socket.unix_peer)) };
        let name = unix_name(named);
        // Its length counts the family's two bytes.
        peer.bytes = field::<u32>(name, offset!(socket.name_length)).saturating_sub(2);
        read_into(&mut peer.address, name.wrapping_add(offset!(socket.name_path).into()));
        peer.family = AF_UNIX;
        return;
    }
    peer.port = field(sock, offset!(socket.port));
    if peer.port != 0 {
        let is_v6 = socket.state.family == AF_INET6 && offset!(socket.address_v6) != ABSENT;
        let place = if is_v6 { offset!(socket.address_v6) } else { offset!(socket.address_v4) };
        read_address(peer, socket.state.family, sock.wrapping_add(place.into()));
    } else if socket.state.queued != 0 {
        read_sender(field(sock, offset!(socket.first_packet)), peer);
    }
}

/// The kernel keeps each of its parts right behind the peer's, and the port in the host's byte order.
#[inline(never)]
pub fn read_own_end(SocketAnswer { socket, own_end, .. }: &mut SocketAnswer) {
    let (sock, family) = (socket.id, socket.state.family);
    let is_v6 = family == AF_INET6 && offset!(socket.address_v6) != ABSENT;
    let place = match is_v6 {
        true => offset!(socket.address_v6).wrapping_add(16),
        false => offset!(socket.address_v4).wrapping_add(4),
    };
    own_end.port = field::<u16>(sock, offset!(socket.port).wrapping_add(2)).to_be();
    read_address(own_end, family, sock.wrapping_add(place.into()));
}

/// A datagram socket that is not connected knows only who sent what it has got.
#[inline(always)]
fn read_sender(packet: u64, peer: &mut Peer) {
    let head: u64 = field(packet, offset!(socket.packet_head));
    let header = |place| head.wrapping_add(field::<u16>(packet, place).into());
    peer.port = field(header(offset!(socket.packet_transport)), 0);
    let ip = header(offset!(socket.packet_network));
    match field::<u8>(ip, 0) >> 4 {
        4 => read_address(peer, AF_INET, ip.wrapping_add(IPV4_SOURCE)),
        6 => read_address(peer, AF_INET6, ip.wrapping_add(IPV6_SOURCE)),
        _ => {}
    }
}

#[inline(always)]
fn read_address(peer: &mut Peer, family: u16, address: u64) {
    peer.family = family;
    if let Some(into) = peer.address.first_chunk_mut::<16>() {
        read_into(into, address);
    }
}
