//! What a socket's state says of a wait for it: whether the thread awaits work, or an answer.

use bytemuck::{Pod, Zeroable};

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;

const SOCK_DGRAM: u16 = 2;
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const LISTEN: u8 = 10;
const RCV_SHUTDOWN: u8 = 1;
/// An acknowledgement in a protocol above TCP follows what it answers at once, and asks for nothing.
const JIFFIES_OF_A_REFLEX: i32 = 1;
/// More segments than this in one direction and none in the other are a stream, and no request.
const SEGMENTS_OF_A_REQUEST: u32 = 8;

/// Numbered as captures have them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Other,
    Listening,
    Accepted,
    /// Accepted, and it has received since it last sent.
    Owing,
    /// By this side.
    Connected,
    /// Connected by this side, and it has sent since it last received.
    Asking,
    /// It lacks room to send.
    Full,
}

/// The kernel's fields of one socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SocketState {
    pub family: u16,
    pub kind: u16,
    pub state: u8,
    pub shutdown: u8,
    /// An accepted socket has its listener's backlog, or its path. A datagram socket was bound.
    pub is_server: u8,
    /// A Unix socket's other end has a path.
    pub has_named_peer: u8,
    /// What the thread waits for: room to send, or for `connect`.
    pub is_sending: u16,
    pub is_connecting: u16,
    pub queued: u32,
    /// TCP's alone: segments with data, and the jiffies of the last ones.
    pub sent: u32,
    pub received: u32,
    pub last_sent: u32,
    pub last_received: u32,
}

impl SocketState {
    pub const fn is_ready(&self) -> bool {
        self.queued != 0 || self.shutdown & RCV_SHUTDOWN != 0
    }

    #[inline(always)]
    pub fn role(&self) -> Role {
        let is_known = matches!(self.family, AF_UNIX | AF_INET | AF_INET6);
        let is_unconnected = self.kind == SOCK_DGRAM && self.state != ESTABLISHED;
        if !is_known || self.family == AF_UNIX && self.is_server | self.has_named_peer == 0 {
            Role::Other
        } else if self.is_connecting != 0 || self.state == SYN_SENT {
            Role::Asking
        } else if self.is_sending != 0 {
            Role::Full
        } else if self.state == LISTEN || is_unconnected && self.is_server != 0 {
            Role::Listening
        } else if self.is_server != 0 && self.kind != SOCK_DGRAM {
            let has_heard = self.last_received.wrapping_sub(self.last_sent);
            let owes = !self.is_ready() && is_unanswered(self.received, self.sent, has_heard);
            if owes { Role::Owing } else { Role::Accepted }
        } else if self.is_ready() {
            // What has just come hides when it received before.
            if self.sent != 0 { Role::Asking } else { Role::Connected }
        } else {
            let has_spoken = self.last_sent.wrapping_sub(self.last_received);
            let asks = is_unanswered(self.sent, self.received, has_spoken);
            if asks { Role::Asking } else { Role::Connected }
        }
    }
}

#[inline(always)]
fn is_unanswered(segments: u32, answers: u32, jiffies_since_answer: u32) -> bool {
    if answers == 0 {
        (1..=SEGMENTS_OF_A_REQUEST).contains(&segments)
    } else {
        jiffies_since_answer as i32 > JIFFIES_OF_A_REFLEX
    }
}

impl Role {
    /// No other socket of a poll can say more than one of this rank.
    pub const HIGHEST_RANK: u32 = 8;

    /// How much it says of a poll that watches it among others.
    #[inline(always)]
    pub const fn rank(self, is_ready: bool) -> u32 {
        match (self, is_ready) {
            (Self::Asking | Self::Connected, true) => Self::HIGHEST_RANK,
            (Self::Asking | Self::Full, _) => 7,
            (Self::Accepted | Self::Listening, true) => 6,
            (Self::Owing, _) => 5,
            (Self::Accepted, _) => 4,
            (Self::Listening, _) => 3,
            (Self::Connected, _) => 2,
            (Self::Other, _) => 1,
        }
    }
}

/// Of the sockets that a wait watched, the one that says the most.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WatchedSocket {
    /// 0 if there was none.
    pub rank: u32,
    /// A [`Role`].
    pub role: u32,
    /// Tells it from other sockets.
    pub id: u64,
    pub state: SocketState,
    /// The wait watched files too that are no sockets, or that this side had not connected.
    pub is_among_others: u64,
    pub peer: Peer,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Peer {
    /// 0 if it has no name.
    pub family: u16,
    /// In the network's byte order.
    pub port: u16,
    /// Of a path.
    pub bytes: u32,
    pub address: [u8; 112],
}

/// The answer to the recorder's question about one descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketAnswer {
    /// 0 if the process has ended.
    pub is_answered: u64,
    pub socket: WatchedSocket,
    /// For TCP and UDP: its own address.
    pub own_end: Peer,
}
