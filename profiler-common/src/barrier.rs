//! Keeping the order of what one CPU writes and another reads without a lock.

/// No load or store of `shared` moves across this, as another CPU sees them.
///
/// x86-64 keeps loads in order, and stores, so only the compiler must be held back. On arm64, BPF has
/// no fence before Linux 6.15, but the kernel compiles an exchange to one.
#[inline(always)]
pub fn barrier<T>(shared: *const T) {
    core::hint::black_box(shared);
    #[cfg(all(target_arch = "bpf", bpf_target_arch = "aarch64"))]
    #[expect(unsafe_code, reason = "BPF's atomic instructions have no stable interface")]
    {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xchg};
        let mut word = 0u64;
        // SAFETY: the word is valid and aligned.
        unsafe { atomic_xchg::<u64, { SeqCst }>(core::hint::black_box(&raw mut word), 0) };
    }
}
