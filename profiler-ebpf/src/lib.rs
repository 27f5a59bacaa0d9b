//! hotwait's probes: small programs in front of one unwinder. On any target but BPF this crate is
//! empty.
//!
//! Each layer uses only those after it: [`probes`], [`event`] and [`sched`], [`sockets`] and [`unwind`], [`runtimes`],
//! [`maps`], [`kernel`].
//!
//! A BPF stack has 512 bytes, and the verifier follows every value on it. So whatever is large, or
//! changes in a loop, lives in a [`maps::scratch`] slot.
//!
//! On 6.1, a flag that is worked out before a call and tested after it can be taken for a constant.
//! So test it first, or keep it in a map.

#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "BPF's atomic instructions have no stable interface")]
#![expect(unsafe_code, reason = "every helper call is unsafe")]

mod event;
mod interpreter;
mod kernel;
mod maps;
mod probes;
mod sched;
mod sockets;
mod unwind;

/// The kernel lends its tracing helpers only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never reached: the verifier would refuse the loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
