//! What a chain of coroutines awaits, whom it serves, and which lock it holds.

use super::chain::{Frame, TASK, Walk};
use super::objects::Objects;
use crate::managed::AddressSpace;
use crate::tasks::{Awaited, Client, Kind, value};

/// The attributes that lead from a stream, a protocol or a transport towards its socket.
const TO_SOCKET: [&str; 5] = ["_sock", "_transport", "transport", "_protocol", "_ssl_protocol"];
/// No more objects than this are looked at on the way.
const MAX_VISITED: usize = 8;
/// In a cell, a socket and a bound method, with a GIL.
const FIRST_FIELD: u64 = 16;
/// In one of uvloop's transports: libuv's handle. In that: its owner, and its descriptor.
const UVLOOP_HANDLE: u64 = 24;
const LIBUV_DESCRIPTOR: u64 = 184;
/// A frame has one for each `with` that it is in.
const MAX_CONTEXTS: usize = 16;

pub struct Inspection<'a> {
    pub space: &'a dyn AddressSpace,
    pub objects: &'a mut Objects,
}

/// The name of a frame's file, if that is one of asyncio's own.
fn asyncio_file(frame: &Frame) -> Option<&[u8]> {
    let mut parts = frame.function.code.file.rsplit(|it| *it == b'/');
    parts.next().filter(|_| parts.next() == Some(b"asyncio"))
}

fn name_of(frame: &Frame) -> &str {
    frame.function.code.name.as_deref().unwrap_or_default()
}

impl Inspection<'_> {
    pub fn awaited(&mut self, walk: &Walk) -> (Kind, Awaited) {
        let leaf = walk.frames.last();
        let is_for_tasks =
            walk.awaited.as_ref().is_some_and(|it| it.is_a(TASK) || it.is_a("_GatheringFuture"));
        let kind = match leaf.and_then(|it| Some((asyncio_file(it)?, name_of(it)))) {
            _ if walk.is_runnable => Kind::Runnable,
            Some((b"locks.py", "Lock.acquire")) => {
                let lock = leaf.and_then(|it| it.words.first());
                return (Kind::Mutex, lock.map_or(Awaited::Other, |it| Awaited::Lock(*it)));
            }
            Some((b"locks.py", "Semaphore.acquire")) => Kind::Semaphore,
            Some((b"locks.py", "Condition.wait")) => Kind::Condvar,
            Some((b"tasks.py", "sleep")) => Kind::Sleep,
            Some((b"queues.py", "Queue.get" | "Queue.put")) => Kind::Channel,
            Some((b"tasks.py", "_wait") | (b"taskgroups.py", _)) => Kind::Join,
            _ if is_for_tasks => Kind::Join,
            _ => {
                return self
                    .socket(walk)
                    .map_or((Kind::Await, Awaited::Other), |it| (Kind::File, it));
            }
        };
        (kind, Awaited::Other)
    }

    /// A server's task begins in a method of its connection, or is handed its stream.
    pub fn client(&mut self, walk: &Walk) -> Option<Client> {
        self.descriptor(*walk.frames.first()?.words.first()?).map(Client::Descriptor)
    }

    /// `async with` leaves the lock's `__aexit__` on the frame's stack: bound, or since 3.14 beside the lock.
    pub fn held_lock(&mut self, walk: &Walk, awaited: Awaited) -> Option<u64> {
        let below_top = 1 + usize::from(self.objects.layout.version() >= 15);
        let contexts = walk.frames.iter().rev().flat_map(|it| {
            it.words.get(it.function.variables..).unwrap_or_default().iter().rev().skip(below_top)
        });
        contexts.filter(|it| **it != 0).take(MAX_CONTEXTS).find_map(|object| {
            let object = match self.objects.class_of(self.space, *object)?.name() {
                "method" => value(self.space, self.objects.layout.field(*object, FIRST_FIELD + 8))?,
                _ => *object,
            };
            let is_lock = self.objects.class_of(self.space, object)?.is_a("Lock");
            // One that has been woken has not taken it yet, but is the next to.
            (is_lock && awaited != Awaited::Lock(object)).then_some(object)
        })
    }

    /// That of the object in whose method the wait is.
    fn socket(&mut self, walk: &Walk) -> Option<Awaited> {
        let is_helper = |it: &&Frame| {
            matches!(asyncio_file(it), Some(b"locks.py" | b"tasks.py" | b"futures.py"))
        };
        let frame = walk.frames.iter().rev().find(|it| !is_helper(it))?;
        let (_, method) = name_of(frame).rsplit_once('.')?;
        // A loop's own methods are handed the socket.
        let object = frame.words.get(usize::from(method.starts_with("sock_")))?;
        let is_sending = ["drain", "sendall", "sock_connect"].iter().any(|it| method.contains(it));
        Some(Awaited::File { descriptor: self.descriptor(*object)?, is_sending })
    }

    fn descriptor(&mut self, object: u64) -> Option<u32> {
        let (space, mut ahead) = (self.space, vec![object]);
        let layout = self.objects.layout;
        let field = |object: u64, offset: u64| value::<u64>(space, layout.field(object, offset));
        for nth in 0..MAX_VISITED {
            let object = *ahead.get(nth)?;
            let Some(class) = self.objects.class_of(space, object) else { continue };
            let descriptor = if class.is_a("_socket.socket") {
                field(object, FIRST_FIELD)
            } else if class.is_a("uvloop.loop.UVStream") {
                let handle =
                    field(object, UVLOOP_HANDLE).filter(|it| value(space, *it) == Some(object));
                handle.and_then(|it| value(space, it.wrapping_add(LIBUV_DESCRIPTOR)))
            } else if class.name() == "cell" {
                ahead.extend(field(object, FIRST_FIELD));
                continue;
            } else {
                let next = self.objects.attributes(space, object, &class, &TO_SOCKET);
                ahead.extend(Vec::from_iter(next.into_iter().filter(|it| !ahead.contains(it))));
                continue;
            };
            return (descriptor? as i32).try_into().ok();
        }
        None
    }
}
