//! Following an allocator's functions. A block is chosen as its function is entered, and sent as
//! that returns. What an allocator calls meanwhile, such as `mmap`, is its own business.

use crate::event;
use crate::kernel::constants::setting;
use crate::kernel::helpers::random;
use crate::kernel::source::{Current, StackSource};
use crate::maps::threads::{AllocatorCall, Thread};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use hotwait_common::arch::MAP_ANONYMOUS;
use hotwait_common::arch::{ARGUMENTS, LINK, RESULT};
use hotwait_common::event::{Block, BlockKey, Site, role, source};
use hotwait_common::frame::StackKey;

/// A call that seems to have lasted longer was left by an exception or a jump.
const LONGEST_CALL_NS: u64 = 1_000_000_000;

/// The sampled blocks that have not been freed.
#[map]
static BLOCKS: HashMap<BlockKey, u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Returns whether the block needs a stack.
#[inline(never)]
pub fn enter(current: Current, role: u32, thread: &mut Thread) -> bool {
    let argument = |nth: usize| current.context_word(ARGUMENTS[nth]);
    let [first, second, third, fourth] = [argument(0), argument(1), argument(2), argument(3)];
    if role == role::FREE || role == role::REALLOC {
        // Another thread may be given the address before this call returns.
        release(first, thread);
    }
    if role == role::FREE || is_inner(current, thread) {
        return false;
    }
    let (call, trap) = (&mut thread.allocator_call, &thread.trap);
    call.forget();
    if role == role::MUNMAP {
        send_release(role, first, second, thread);
        return false;
    }
    (call.sp, call.pc, call.since_ns) = (trap.sp, trap.pc, trap.started_ns);
    (call.role, call.first_argument, call.return_address) =
        (role.into(), first, trap.return_address);
    call.bytes = match role {
        role::MALLOC => first,
        role::CALLOC => first.wrapping_mul(second),
        role::POSIX_MEMALIGN | role::MREMAP => third,
        // Files, and addresses that are only reserved, are no allocations.
        role::MMAP if fourth & MAP_ANONYMOUS == 0 || third as u32 == 0 => 0,
        _ => second,
    };
    weigh(call);
    call.weight != 0
}

/// Whether the outermost call still goes on.
#[inline(never)]
fn is_inner(current: Current, thread: &Thread) -> bool {
    let (call, trap) = (&thread.allocator_call, &thread.trap);
    if trap.sp > call.sp || trap.started_ns.wrapping_sub(call.since_ns) > LONGEST_CALL_NS {
        false
    } else if trap.sp == call.sp {
        trap.pc != call.pc && trap.return_address == call.return_address
    } else {
        LINK.is_some() || current.word(call.sp, 0) == call.return_address
    }
}

/// A mapping is never sampled, as any part of it can be given back.
#[inline(never)]
fn weigh(call: &mut AllocatorCall) {
    let period = setting!(allocation_period);
    call.weight = if call.bytes >= period || call.role >= role::MMAP.into() {
        call.bytes
    } else {
        call.sampler.weigh(call.bytes, period, random)
    };
}

#[inline(never)]
pub fn leave(current: Current, site: Site, thread: &mut Thread) {
    let [result, first] = [RESULT.0.into(), ARGUMENTS[0]].map(|place| current.context_word(place));
    let mut address = if site.has_any(Site::CLEARS_BLOCK) { first } else { result };
    let call = &mut thread.allocator_call;
    if call.sp != thread.trap.sp {
        return;
    }
    call.forget();
    if call.weight == 0 || call.return_address != thread.trap.return_address {
        return;
    }
    if call.role == role::POSIX_MEMALIGN.into() {
        address = if address as u32 == 0 { current.word(call.first_argument, 0) } else { 0 };
    }
    // Null, or `MAP_FAILED`.
    if address as i64 <= 0 {
        return;
    }
    let key = key_of(address, thread);
    let call = &thread.allocator_call;
    let block: &mut Block = bytemuck::cast_mut(&mut thread.event.detail);
    (block.key, block.bytes, block.weight) = (key, call.bytes, call.weight);
    (block.role, block.moved_from) = (call.role as u32, call.first_argument);
    block.is_untracked = u32::from(block.role < role::MMAP && BLOCKS.insert(key, 1, 0).is_err());
    thread.event.stack = call.stack;
    event::send_own(source::ALLOCATION, thread);
}

#[inline(always)]
fn release(address: u64, thread: &mut Thread) {
    let key = key_of(address, thread);
    // A look takes no lock.
    if BLOCKS.get_ptr(key).is_some() && BLOCKS.remove(key).is_ok() {
        send_release(role::FREE, address, 0, thread);
    }
}

#[inline(never)]
fn send_release(role: u32, address: u64, bytes: u64, thread: &mut Thread) {
    let key = key_of(address, thread);
    let block: &mut Block = bytemuck::cast_mut(&mut thread.event.detail);
    (block.key, block.bytes, block.role) = (key, bytes, role);
    thread.event.stack = StackKey::NONE;
    event::send_own(source::RELEASE, thread);
}

/// The address of an address space's own struct is used again by later processes.
#[inline(always)]
fn key_of(address: u64, thread: &Thread) -> BlockKey {
    BlockKey { space: thread.mm ^ u64::from(thread.pid) << 40, address }
}
