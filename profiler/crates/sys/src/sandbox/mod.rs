//! A worker: this program run again, with no privileges and no access but to what its parent hands it.
//!
//! The parent starts it with [`Worker::spawn`], and the worker calls [`enter`] before it reads any
//! input. None of this needs a privilege, a namespace or a mount, so it works wherever hotwait does.

mod channel;
mod confine;
mod filter;
mod opens;
mod worker;

pub use channel::Channel;
pub use confine::{MEMORY_BYTES, enter};
pub use worker::{Worker, cpu_with_workers_ns, workers_cpu_ns, workers_memory_bytes};

#[cfg(test)]
mod tests;
