//! A perf event's ring buffer.

use crate::bpf::shared::Mmap;
use hotwait_sys::memory::page_bytes;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

pub struct Ring {
    /// A page of control words, and then the data.
    memory: Mmap,
    data_bytes: usize,
}

impl Ring {
    pub fn new(event: &File, data_bytes: usize) -> io::Result<Self> {
        Ok(Self { memory: Mmap::new(event.as_fd(), page_bytes() + data_bytes)?, data_bytes })
    }

    pub fn take_all(&self) -> Vec<u8> {
        let tail = self.memory.word(offset_of!(perf_event_mmap_page, data_tail));
        let head =
            self.memory.word(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let first = tail.load(Ordering::Relaxed);
        let (start, length) = (first as usize % self.data_bytes, head.wrapping_sub(first) as usize);
        let before_wrap = length.min(self.data_bytes - start);
        // SAFETY: the kernel leaves the bytes between the tail and the head alone.
        let bytes = unsafe {
            [
                self.memory.bytes(page_bytes() + start, before_wrap),
                self.memory.bytes(page_bytes(), length - before_wrap),
            ]
        };
        let bytes = bytes.concat();
        tail.store(head, Ordering::Release);
        bytes
    }
}
