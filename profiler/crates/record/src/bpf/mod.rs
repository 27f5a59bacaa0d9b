//! BPF and perf events, and so all of the recorder's unsafe code.

pub mod btf;
pub mod clock;
mod config;
pub mod counters;
mod errors;
mod features;
pub mod hooks;
mod kernel;
mod load;
mod multi;
mod object;
pub mod offsets;
mod perf;
pub mod probes;
pub mod requirements;
pub mod rows;
pub mod shared;
pub mod sideband;
pub mod socket_query;
mod statistics;
mod syscall;
pub mod uprobes;
