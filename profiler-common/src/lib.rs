//! What the probes and the recorder share. Everything here is pure, and fit for the BPF verifier:
//! no allocation, no panic, and only bounded loops.
//!
//! The `hotwait` package compiles these files as one of its modules, so paths start at `super`.

#![no_std]

pub mod account;
pub mod arch;
pub mod counter;
pub mod event;
pub mod frame;
pub mod message;
pub mod python;
pub mod quota;
pub mod sampler;
pub mod settings;
pub mod table;
pub mod unwind;
