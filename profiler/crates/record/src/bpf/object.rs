//! The compiled probes.

#[cfg(target_arch = "aarch64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/aarch64.o");
#[cfg(not(target_arch = "aarch64"))]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");
