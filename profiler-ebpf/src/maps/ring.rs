//! The ring buffer to the recorder.

use crate::kernel::constants::setting;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_ringbuf_output, bpf_ringbuf_reserve, bpf_ringbuf_submit};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, RingBuf};
use hotwait_common::frame::StackKey;

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

/// The stacks whose frames the recorder has, and the code whose names it has.
#[map]
pub static SENT: LruHashMap<StackKey, u8> = LruHashMap::with_max_entries(1, 0);

/// Sends a whole message, and says whether there was room.
#[inline(always)]
pub fn send<T>(message: &T) -> bool {
    send_start_of(message, size_of::<T>())
}

/// The recorder looks at the ring on a timer, so it is woken only when the ring fills.
#[inline(always)]
pub fn send_start_of<T>(message: &T, bytes: usize) -> bool {
    output(message, bytes, is_filling())
}

/// For a small message that comes by the thousand: only some of them look at how full the ring is.
#[inline(always)]
pub fn send_often<T>(message: &T, bytes: usize, now_ns: u64) -> bool {
    output(message, bytes, (now_ns >> 10).is_multiple_of(32) && is_filling())
}

/// For a message that can't always wait.
#[inline(always)]
pub fn send_and_wake_if<T>(message: &T, is_urgent: bool) -> bool {
    output(message, size_of::<T>(), is_urgent | is_filling())
}

/// Sends a message that is only a tag, and can't wait.
#[inline(never)]
pub fn wake_recorder(tag: u32) {
    output(&tag, size_of::<u32>(), true);
}

#[inline(always)]
fn is_filling() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= setting!(wake_at_bytes)
}

#[inline(always)]
fn output<T>(message: &T, bytes: usize, is_filling: bool) -> bool {
    let flags = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let ring = (&raw const EVENTS).cast_mut().cast();
    let data = core::ptr::from_ref(message).cast_mut().cast();
    let bytes = bytes.min(size_of::<T>()) as u64;
    // SAFETY: `RingBuf` is its map's definition, and no more than the message is read.
    unsafe { bpf_ringbuf_output(ring, data, bytes, flags.into()) == 0 }
}

/// Sends a message that is too large for the stack. `fill` must set all that is read of it.
#[inline(always)]
pub fn send_in_place<T: bytemuck::Pod>(fill: impl FnOnce(&mut T)) -> bool {
    let ring = (&raw const EVENTS).cast_mut().cast();
    // SAFETY: a reservation is aligned, any bytes are a valid `T`, and it is submitted once.
    unsafe {
        let place = bpf_ringbuf_reserve(ring, size_of::<T>() as u64, 0);
        let Some(message) = place.cast::<T>().as_mut() else { return false };
        fill(message);
        bpf_ringbuf_submit(place, BPF_RB_FORCE_WAKEUP.into());
    }
    true
}
