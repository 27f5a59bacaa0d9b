//! What the probes and the recorder share. Everything here is pure, and fit for the BPF verifier:
//! no allocation, no panic, and only bounded loops.

#![no_std]
#![cfg_attr(
    all(target_arch = "bpf", bpf_target_arch = "aarch64"),
    feature(core_intrinsics),
    expect(internal_features, reason = "BPF's atomic instructions have no stable interface")
)]

pub mod account;
pub mod arch;
pub mod barrier;
pub mod counter;
pub mod event;
pub mod frame;
pub mod futex;
pub mod handover;
pub mod instants;
pub mod interpreter;
pub mod managed;
mod memory;
pub mod message;
pub mod quota;
pub mod runtimes;
pub mod sampler;
pub mod settings;
pub mod site;
pub mod socket;
pub mod table;
pub mod unwind;
