//! From the probes' threads, frames and times to the capture's.

mod builder;
mod cgroups;
mod files;
mod in_use;
mod kernel;
mod threads;

pub use builder::CaptureBuilder;
pub use in_use::InUse;
pub use kernel::{Delivery, KernelLocations};
