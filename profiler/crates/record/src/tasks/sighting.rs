//! What a parked task was seen to wait for.

use crate::peer;
use hotwait_common::frame::ModuleId;
use hotwait_common::socket::{Role, SocketAnswer};
use hotwait_runtimes::tasks::{Kind, Place};
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;

/// Equal places of a process share one allocation, so their addresses are compared.
#[derive(Clone)]
pub struct SharedPlace(pub Arc<Place>);

impl PartialEq for SharedPlace {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedPlace {}

impl Hash for SharedPlace {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// What waits that are summed have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sighting {
    pub place: SharedPlace,
    /// The file that has its native frames.
    pub module: ModuleId,
    /// Its address, or 0.
    pub lock: u64,
    pub file: File,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum File {
    Unknown,
    NoSocket,
    /// With the name of its other end. A client's has no port.
    Socket(Role, Option<Arc<str>>),
}

impl Sighting {
    pub fn kind(&self) -> Kind {
        self.place.0.kind
    }

    pub fn role(&self) -> Option<Role> {
        if let File::Socket(role, _) = self.file { Some(role) } else { None }
    }

    pub fn is_for_peer(&self) -> bool {
        matches!(self.role(), Some(Role::Asking | Role::Connected | Role::Full))
    }

    pub fn is_for_lock(&self) -> bool {
        matches!(self.kind(), Kind::Mutex | Kind::Rwlock)
    }
}

/// One request on one socket: the socket's id, and how many segments it had sent by then.
pub type SocketKey = (u64, u32);

#[derive(Clone, Copy)]
pub struct Connection {
    pub key: SocketKey,
    /// The end that has connected, whichever side this is.
    pub client: Option<SocketAddr>,
    pub is_accepted: bool,
}

pub fn describe(answer: Option<SocketAnswer>) -> (File, Option<Connection>) {
    let Some(SocketAnswer { socket, own_end, .. }) = answer else { return (File::Unknown, None) };
    if socket.rank == 0 {
        return (File::NoSocket, None);
    }
    let (role, is_server) = (socket.state.role(), socket.state.is_server != 0);
    let connection = Connection {
        key: (socket.id, socket.state.sent),
        client: peer::address_of(if is_server { &socket.peer } else { &own_end }),
        is_accepted: is_server && role != Role::Listening,
    };
    (File::Socket(role, peer::name_of(&socket.peer, !is_server).map(Arc::from)), Some(connection))
}
