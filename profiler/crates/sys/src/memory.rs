//! This process's own memory.

/// Call this before any thread starts. glibc would give each a heap of its own, whose top it never trims.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// glibc keeps what is freed in the midst of its heap.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub fn page_bytes() -> usize {
    rustix::param::page_size()
}
