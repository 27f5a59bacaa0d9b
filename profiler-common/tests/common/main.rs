//! The pure code that the probes run, tested without a kernel.

mod account;
mod futex;
mod prologue;
mod quota;
mod sampler;
mod site;
mod socket;
mod unwind;

fn random_from(mut state: u64) -> impl FnMut() -> u32 {
    move || {
        state = hotwait_common::frame::mix(state, 0x9e37_79b9);
        (state >> 32) as u32
    }
}
