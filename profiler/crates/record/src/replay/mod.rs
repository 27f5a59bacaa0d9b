//! Tests of the recorder that need no privileges: a tape stands in for the kernel, and the real
//! decoding, unwinding and collectors turn it into a capture.

mod edge_cases;
mod player;
// The recorded tapes hold x86-64's registers and system calls.
#[cfg(target_arch = "x86_64")]
mod recorded;
