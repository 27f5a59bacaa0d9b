//! Guests under QEMU: Debian's kernels with an initramfs for the end-to-end tests, and a whole Debian.

pub mod arm64;
mod guest;
pub mod selection;
pub mod systemd;
pub mod too_old;
pub mod x86_64;

/// The series of the supported kernels that are tested.
pub const OLDEST: &str = "6.1";
pub const NEWEST: &str = "6.12";
