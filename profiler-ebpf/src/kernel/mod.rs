//! Safe wrappers around the kernel's helpers and structs. Nothing here uses a map.

pub mod atomic;
pub mod constants;
pub mod helpers;
pub mod source;
pub mod task;
