//! Unwinding a copy of a parked goroutine's stack, and what its frames say of the wait.

use super::functions::Functions;
use super::header::Header;
use super::roles::{Argument, Role};
use crate::managed::AddressSpace;
use crate::tasks::{Kind, MAX_FRAMES};
use hotwait_binary::bytes::at;
use hotwait_common::frame::Incomplete;

/// A lock's own functions lie within this many frames of the leaf.
const NEAR_FRAMES: usize = 6;
/// The place of the readers' word in a `sync.RWMutex`.
const READERS_AT: u8 = 12;

pub struct Frame {
    /// In the process, inside the instruction that runs or calls.
    pub address: u64,
    pub role: Role,
    /// A function that needs its first argument after a call saves it right behind its return address.
    argument: u64,
}

pub struct Stack {
    /// Leaf first, without the one that ends the goroutine.
    pub frames: Vec<Frame>,
    pub incomplete: Option<Incomplete>,
}

impl Stack {
    /// `copy` begins at the goroutine's stack pointer.
    pub fn unwind(
        header: &Header,
        copy: &[u8],
        functions: &mut Functions,
        space: &dyn AddressSpace,
    ) -> Self {
        let (mut frames, mut pc, mut offset) = (Vec::<Frame>::new(), header.pc, 0usize);
        let incomplete = loop {
            let Some(function) = functions.at(space, pc) else { break Some(Incomplete::BadFrame) };
            if function.is_top {
                break None;
            }
            let is_exact =
                function.is_at_start || frames.last().is_some_and(|it| it.role.interrupts);
            offset = offset.saturating_add(function.frame_bytes as usize).saturating_add(8);
            let argument = at(copy, offset).unwrap_or(0);
            frames.push(Frame {
                address: pc.wrapping_sub((!is_exact).into()),
                role: function.role,
                argument,
            });
            match at(copy, offset - 8) {
                Some(caller) if frames.len() < MAX_FRAMES => pc = caller,
                None if copy.len() as u64 == header.stack_bytes => {
                    break Some(Incomplete::BadFrame);
                }
                _ => break Some(Incomplete::TooDeep),
            }
        };
        Self { frames, incomplete }
    }

    /// That of the innermost frame which has such a one.
    pub fn argument(&self, wanted: Argument) -> Option<u64> {
        let frame = self.frames.iter().find(|it| it.role.argument == Some(wanted));
        frame.map(|it| it.argument).filter(|it| *it != 0)
    }

    /// For a goroutine that is blocked. With it, the address of its lock.
    pub fn kind(&self) -> (Kind, Option<u64>) {
        let near = || self.frames.iter().take(NEAR_FRAMES).map(|it| it.role);
        let semaphore = self.argument(Argument::Semaphore);
        let lock = |offset: u8| semaphore.map(|it| it.wrapping_sub(offset.into()));
        let Some((role, kind)) = near().find_map(|it| Some((it, it.kind?))) else {
            let mut callers =
                near().skip_while(|it| it.argument != Some(Argument::Semaphore)).skip(1);
            let is_reader = callers.next().is_some_and(|it| it.is_plumbing);
            return if is_reader { (Kind::Rwlock, lock(READERS_AT)) } else { (Kind::Other, None) };
        };
        match kind {
            // Writers first queue at a mutex, with which their lock begins.
            Kind::Mutex if near().any(|it| it.kind == Some(Kind::Rwlock)) => {
                (Kind::Rwlock, lock(role.semaphore_at))
            }
            Kind::Mutex | Kind::Rwlock => (kind, lock(role.semaphore_at)),
            _ => (kind, None),
        }
    }

    pub fn is_sending(&self) -> bool {
        self.frames.iter().take(NEAR_FRAMES + 2).any(|it| it.role.is_sending)
    }
}
