//! From the probes' threads, frames and times to the capture's.

mod builder;
mod cgroups;
mod files;
mod kernel;
mod threads;

pub use builder::CaptureBuilder;
pub use kernel::{Delivery, KernelLocations};
