//! Goroutines, read from outside.
//!
//! ```text
//! allglen, allgptr ─> every g that there has ever been ─> g: status, id, saved sp and pc, `go` statement
//! ```
//!
//! A dead `g` stays in the list, and is used again. A stack is believed only if its `g` is the same before
//! and after the copy.

mod functions;
mod header;
mod layout;
mod roles;
mod stack;

use crate::managed::{AddressSpace, Loaded};
use crate::tasks::{
    Awaited, Batch, Bounded, CHECKS, Client, Kind, Parked, Place, Places, Reading, Recognized,
    Request, Scheduler, State, TaskFrame, TaskList, Traits, bytes, value,
};
use functions::Functions;
use header::{Header, Status};
use hotwait_binary::elf::Elf;
use layout::Layout;
use roles::Argument;
use rustc_hash::FxHashMap;
use stack::Stack;
use std::sync::Arc;

const ATTEMPTS: usize = 3;
const MAX_STACK_BYTES: u64 = 64 << 10;
const RARE: u8 = 32;
const MAX_SHAPES: usize = 1 << 12;
const MAX_READERS: usize = 1 << 16;
/// In the poller's record of a file.
const DESCRIPTOR_AT: u64 = 8;
/// In a server's connection: the client's address, as text.
const CLIENT_AT: u64 = 32;
const MAX_ADDRESS_BYTES: u64 = 64;

pub fn recognize<'a>(elf: &'a Elf<'a>) -> Recognized {
    Ok(Arc::new(Layout::of(elf)?))
}

impl Scheduler for Layout {
    fn name(&self) -> &'static str {
        "goroutines"
    }

    fn attach(&self, Loaded { load_bias, .. }: Loaded, is_fork: bool) -> Option<Box<dyn TaskList>> {
        let goroutines = Goroutines {
            layout: *self,
            load_bias,
            listed: 0,
            failed_checks: 0,
            functions: Functions::new(self.table, load_bias),
            places: Places::default(),
            shapes: FxHashMap::default(),
            readers: FxHashMap::default(),
        };
        (!is_fork).then(|| Box::new(goroutines) as _)
    }
}

/// The goroutine that reads the answers on a client's connection.
#[derive(Clone, Copy)]
struct Reader {
    address: u64,
    id: u64,
    descriptor: u32,
}

struct Goroutines {
    layout: Layout,
    load_bias: u64,
    listed: usize,
    failed_checks: u32,
    functions: Functions,
    places: Places,
    /// For [`Self::is_rare`].
    shapes: FxHashMap<(u64, u64), u8>,
    /// By connection.
    readers: FxHashMap<u64, Reader>,
}

impl TaskList for Goroutines {
    fn traits(&self) -> Traits {
        Traits { lists_once: true, has_cheap_checks: true, hands_over_locks: true }
    }

    fn list(&mut self, memory: &dyn AddressSpace, most: usize) -> Result<Vec<u64>, String> {
        let new = self.new_addresses(memory, most).unwrap_or_default();
        if let Some(first) = new.first().filter(|_| self.listed == 0)
            && !self.is_sound(memory, *first)
        {
            self.failed_checks += 1;
            let version = self.layout.minor_version;
            return match self.failed_checks {
                ..CHECKS => Ok(Vec::new()),
                _ => Err(format!(
                    "its goroutines are not laid out as those of Go 1.{version} should be"
                )),
            };
        }
        self.listed += new.len();
        Ok(new)
    }

    fn read(&mut self, memory: &dyn AddressSpace, requests: &[Request]) -> Vec<Reading> {
        let memory = &Bounded::new(memory, requests.len() * ATTEMPTS * MAX_STACK_BYTES as usize);
        let mut readings = Vec::from_iter(requests.iter().map(|_| Reading::of(State::Lost)));
        let (mut stacks, mut left) = (Vec::new(), Vec::from_iter(0..requests.len()));
        let mut headers = self.headers(memory, requests.iter().map(|it| it.address));
        for _ in 0..ATTEMPTS {
            let mut wanted = Vec::new();
            for (nth, header) in left.drain(..).zip(headers) {
                let Some(header) = header else { continue };
                let (state, is_by_chance) =
                    self.state_without_stack(memory, &header, &requests[nth]);
                wanted.extend(state.is_none().then_some((nth, header)));
                let (serial, fingerprint) = (header.id, header.fingerprint);
                readings[nth] = Reading {
                    serial,
                    fingerprint,
                    state: state.unwrap_or(State::Lost),
                    is_by_chance,
                };
            }
            let pieces =
                wanted.iter().map(|(_, it)| (it.sp, it.stack_bytes.min(MAX_STACK_BYTES) as usize));
            let copies = Batch::read(memory, pieces);
            let afterwards = self.headers(memory, wanted.iter().map(|it| requests[it.0].address));
            headers = Vec::new();
            for (at, ((nth, header), afterwards)) in wanted.into_iter().zip(afterwards).enumerate()
            {
                if let Some(copy) = copies.get(at).filter(|_| afterwards == Some(header)) {
                    stacks.push((
                        nth,
                        header,
                        Stack::unwind(&header, copy, &mut self.functions, memory),
                    ));
                } else {
                    left.push(nth);
                    headers.push(afterwards);
                }
            }
        }
        // A request may have come in the same batch as its connection's reader.
        stacks.sort_by_key(|(.., stack)| stack.argument(Argument::Answers).is_none());
        for (nth, header, stack) in stacks {
            readings[nth].state =
                State::Parked(self.describe(memory, requests[nth].address, &header, &stack));
        }
        readings
    }
}

impl Goroutines {
    fn new_addresses(&self, memory: &dyn AddressSpace, most: usize) -> Option<Vec<u64>> {
        // The runtime writes the length last.
        let variable = |address: u64| value::<u64>(memory, address.wrapping_add(self.load_bias));
        let count = (variable(self.layout.count)? as usize).min(most).checked_sub(self.listed)?;
        let list = variable(Some(self.layout.list).filter(|_| count > 0)?)?;
        let mut addresses = vec![0u64; count];
        let start = list.wrapping_add(8 * self.listed as u64);
        memory.read(start, bytemuck::cast_slice_mut(&mut addresses)).then_some(addresses)
    }

    /// Whether the fields lead where they should.
    fn is_sound(&mut self, memory: &dyn AddressSpace, address: u64) -> bool {
        let Some(header) = self.headers(memory, [address]).pop().flatten() else { return false };
        self.functions.at(memory, header.entry_point).is_some_and(|it| it.is_at_start)
            && self.functions.at(memory, header.creator).is_some_and(|it| !it.is_at_start)
            && (1..1 << 48).contains(&header.id)
    }

    fn headers(
        &self,
        memory: &dyn AddressSpace,
        addresses: impl IntoIterator<Item = u64>,
    ) -> Vec<Option<Header>> {
        let (fields, addresses) = (self.layout.fields, Vec::from_iter(addresses));
        let batch = Batch::read(memory, addresses.iter().map(|it| (*it, fields.bytes())));
        (0..addresses.len()).map(|nth| Header::parse(batch.get(nth)?, fields)).collect()
    }

    /// `None` if its stack is to be read; with whether that is by chance.
    fn state_without_stack(
        &mut self,
        memory: &dyn AddressSpace,
        header: &Header,
        request: &Request,
    ) -> (Option<State>, bool) {
        let has_moved = ![0, header.fingerprint].contains(&request.fingerprint);
        let state = match header.status {
            Status::Dead => State::Ended,
            Status::OnThread => State::Elsewhere,
            _ if request.is_known && !has_moved => State::Unread,
            _ if self.is_runtimes(memory, header) => State::Elsewhere,
            _ if has_moved || self.is_rare(header) => return (None, false),
            _ => return ((!request.is_drawn).then_some(State::Unread), true),
        };
        (Some(state), false)
    }

    fn is_runtimes(&mut self, memory: &dyn AddressSpace, header: &Header) -> bool {
        self.functions
            .at(memory, header.entry_point)
            .is_some_and(|it| it.role.is_runtimes && !it.role.is_main)
    }

    /// Whether it is among the first few to be parked at this depth, under this `go` statement.
    fn is_rare(&mut self, header: &Header) -> bool {
        if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
        }
        let count = self.shapes.entry((header.creator, header.stack_bytes)).or_default();
        *count = count.saturating_add(1);
        *count <= RARE
    }

    fn describe(
        &mut self,
        memory: &dyn AddressSpace,
        address: u64,
        header: &Header,
        stack: &Stack,
    ) -> Parked {
        let (kind, lock) =
            if header.status == Status::Runnable { (Kind::Runnable, None) } else { stack.kind() };
        let descriptor = match kind {
            Kind::File => self.polled_file(memory, address, header, stack),
            Kind::Select => {
                stack.argument(Argument::Request).and_then(|it| self.descriptor_of(memory, it))
            }
            _ => None,
        };
        let file = descriptor
            .map(|descriptor| Awaited::File { descriptor, is_sending: stack.is_sending() });
        let has_creator =
            stack.incomplete.is_none() && stack.frames.last().is_some_and(|it| !it.role.is_main);
        let own =
            stack.frames.iter().skip_while(|it| it.role.is_plumbing).filter(|it| !it.role.is_main);
        let addresses =
            own.map(|it| it.address).chain(has_creator.then(|| header.creator.wrapping_sub(1)));
        let frames =
            addresses.map(|it| TaskFrame::Native(it.wrapping_sub(self.load_bias))).collect();
        Parked {
            place: self.places.intern(Place { frames, incomplete: stack.incomplete, kind }),
            awaited: lock.map(Awaited::Lock).or(file).unwrap_or(Awaited::Other),
            client: stack
                .argument(Argument::Client)
                .map(|it| Client::Address(client_of(memory, it))),
            held_lock: 0,
        }
    }

    /// `None` for a connection's reader, whose wait is that of the requests.
    fn polled_file(
        &mut self,
        memory: &dyn AddressSpace,
        address: u64,
        header: &Header,
        stack: &Stack,
    ) -> Option<u32> {
        let file = stack.argument(Argument::PolledFile)?;
        let descriptor = value::<u64>(memory, file.wrapping_add(DESCRIPTOR_AT))?.try_into().ok()?;
        let Some(connection) = stack.argument(Argument::Answers) else { return Some(descriptor) };
        if self.readers.len() >= MAX_READERS {
            self.readers.clear();
        }
        self.readers.insert(connection, Reader { address, id: header.id, descriptor });
        None
    }

    /// A connection's address goes to another only after its reader has ended.
    fn descriptor_of(&self, memory: &dyn AddressSpace, connection: u64) -> Option<u32> {
        let reader = self.readers.get(&connection)?;
        let header = self.headers(memory, [reader.address]).pop()??;
        (header.id == reader.id && header.status != Status::Dead).then_some(reader.descriptor)
    }
}

fn client_of(memory: &dyn AddressSpace, connection: u64) -> Option<std::net::SocketAddr> {
    let [text, length]: [u64; 2] = value(memory, connection.wrapping_add(CLIENT_AT))?;
    str::from_utf8(&bytes(memory, text, length.min(MAX_ADDRESS_BYTES) as usize)?).ok()?.parse().ok()
}

/// For the fuzzer: one whose addresses are small numbers.
#[cfg(any(test, fuzzing))]
pub fn arbitrary(number: &mut dyn FnMut() -> u16) -> Option<Box<dyn TaskList>> {
    let minor_version = 19 + u32::from(number() % 8);
    let [header, text, count, list] = [(); 4].map(|()| u64::from(number()));
    let table = super::table::Outline { header, text, flags: 9 + usize::from(number() % 2) };
    Layout { minor_version, table, count, list, fields: layout::Fields::of(minor_version)? }
        .attach(Loaded::default(), false)
}
