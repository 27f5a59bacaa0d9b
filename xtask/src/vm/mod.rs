//! The end-to-end tests on other kernels: Debian's, booted under QEMU from an initramfs.

pub mod arm64;
mod debian;
mod guest;
pub mod selection;
pub mod too_old;
pub mod x86_64;

/// The series of the supported kernels that are tested.
pub const OLDEST: &str = "6.1";
pub const NEWEST: &str = "6.12";
