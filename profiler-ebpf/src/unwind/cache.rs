//! The rules of the frames that a CPU has met, and a window of the stack that it is walking.

use crate::kernel::source::StackSource;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::frame::Frame;
use hotwait_common::message::PAGE_BYTES;
use hotwait_common::table::CompactRule;

const CACHE_BITS: u32 = 12;
const WINDOW_WORDS: usize = 128;
/// A window starts this far below the word that is asked for, where saved registers lie.
const BYTES_BEFORE: u64 = 48;

/// The sweep's, one for each CPU, and one for each CPU's uprobes.
#[map]
static MEMOS: Array<UnwindCache> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct CachedFrame {
    /// The address, mixed with the digest of the mappings in which it has this meaning.
    pub key: u64,
    pub frame: Frame,
    pub rule: CompactRule,
    /// A managed frame that the recorder has, at any address with this place. Most code has only one,
    /// and this is at hand where `SENT` would have to be fetched from memory.
    pub sent: Frame,
}

#[repr(C)]
pub struct UnwindCache {
    window_base: u64,
    pub window_words: u64,
    window: [u64; WINDOW_WORDS],
    frames: [CachedFrame; 1 << CACHE_BITS],
}

impl UnwindCache {
    #[inline(always)]
    pub fn get(number: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program, and goes with a claimed slot.
        MEMOS.get_ptr_mut(number).map(|cache| unsafe { &mut *cache })
    }

    #[inline(always)]
    fn place_of(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_BITS)) as usize
    }

    /// It is another key's unless it has this one.
    #[inline(always)]
    pub fn entry(&self, key: u64) -> &CachedFrame {
        &self.frames[Self::place_of(key)]
    }

    #[inline(always)]
    pub fn entry_mut(&mut self, key: u64) -> &mut CachedFrame {
        &mut self.frames[Self::place_of(key)]
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        // An address that is not aligned lands far outside.
        let index = address.wrapping_sub(self.window_base).rotate_right(3);
        (index < self.window_words).then(|| self.window[index as usize % WINDOW_WORDS])
    }

    /// A read is all or nothing, so it stays inside the word's page.
    #[inline(always)]
    pub fn read_around(&mut self, address: u64, source: impl StackSource) -> bool {
        let in_page = address % PAGE_BYTES as u64;
        let before = in_page.min(BYTES_BEFORE);
        let bytes = (PAGE_BYTES as u64 - in_page + before).min(size_of_val(&self.window) as u64);
        self.window_base = address - before;
        let is_read = address.is_multiple_of(8)
            && source.read_user(self.window.as_mut_ptr().cast(), bytes as u32, self.window_base);
        self.window_words = if is_read { bytes / 8 } else { 0 };
        is_read
    }
}

#[inline(always)]
pub fn cache_frame(cache: u32, key: u64, frame: Frame, rule: CompactRule) {
    if let Some(cache) = UnwindCache::get(cache) {
        let entry = cache.entry_mut(key);
        (entry.key, entry.frame, entry.rule) = (key, frame, rule);
    }
}
