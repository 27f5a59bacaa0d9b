//! System calls, `/proc`, other people's files, and the sandbox of the symbolizer's worker.

#![expect(unsafe_code, reason = "it makes raw system calls")]

pub mod clock;
pub mod cpus;
pub mod descriptors;
pub mod fd;
pub mod files;
mod group_monitor;
pub mod http;
pub mod inherited;
pub mod launch;
pub mod memory;
pub mod net;
pub mod priority;
pub mod procfs;
pub mod region;
mod relay;
pub mod remote;
pub mod sandbox;
pub mod signals;
#[cfg(test)]
mod testing;
pub mod users;
pub mod vdso;
