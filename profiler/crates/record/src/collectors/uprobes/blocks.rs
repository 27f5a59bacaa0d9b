//! Allocations, and which of them each release ends.

use crate::collectors::events::Event;
use hotwait_capture::schema::{Allocation, Measured, Release};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::event::{Block, BlockKey, role};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct LiveBlock {
    number: u64,
    pid: u32,
    /// 0 once it is no longer tracked.
    weight: u64,
}

impl LiveBlock {
    fn release(self, time_ns: u64, is_unseen: bool) -> Option<Release> {
        let Self { number: allocation, weight, .. } = self;
        (weight > 0).then_some(Release { allocation, time_ns, weight, is_unseen })
    }
}

#[derive(Default)]
pub struct Blocks {
    defined: u64,
    on_heap: BTreeMap<BlockKey, LiveBlock>,
    /// Each weighs its own length.
    mapped: BTreeMap<BlockKey, LiveBlock>,
    pub untracked: u64,
}

impl Blocks {
    pub fn define(&mut self, allocation: Allocation, into: &mut Measured) -> u64 {
        into.allocations.push(allocation);
        self.defined += 1;
        self.defined - 1
    }

    pub fn allocate(&mut self, event: Event, block: Block, period: u64, into: &mut Measured) {
        let Event { thread: ThreadId(thread), stack: StackId(stack), time_ns, pid } = event;
        let is_mapping = block.role >= role::MMAP;
        if block.role == role::MREMAP {
            let from = BlockKey { address: block.moved_from, ..block.key };
            // Otherwise it is a file's, an allocator's own, or older than the recording.
            let Some(moved) = self.mapped.get(&from).copied() else { return };
            self.unmap(from, moved.weight, time_ns, into);
        }
        let (bytes, is_unfollowed) = (block.bytes, block.is_untracked != 0);
        let weight = if is_mapping { in_whole_pages(bytes) } else { block.weight };
        let is_sampled = !is_mapping && bytes < period;
        let number = self.define(
            Allocation { thread, stack, time_ns, bytes, weight, is_unfollowed, is_sampled },
            into,
        );
        let live = LiveBlock { number, pid, weight };
        if is_mapping {
            self.unmap(block.key, weight, time_ns, into);
            self.mapped.insert(block.key, live);
        } else if is_unfollowed {
            self.untracked += 1;
        } else {
            // An address that is given again has been freed, though that went unseen.
            let earlier = self.on_heap.insert(block.key, live);
            into.releases.extend(earlier.and_then(|it| it.release(time_ns, false)));
        }
    }

    pub fn release(&mut self, time_ns: u64, block: Block, into: &mut Measured) {
        if block.role == role::MUNMAP {
            return self.unmap(block.key, in_whole_pages(block.bytes), time_ns, into);
        }
        let freed = self.on_heap.remove(&block.key);
        into.releases.extend(freed.and_then(|it| it.release(time_ns, false)));
    }

    fn unmap(&mut self, from: BlockKey, bytes: u64, time_ns: u64, into: &mut Measured) {
        let to = BlockKey { address: from.address.saturating_add(bytes), ..from };
        let before_end = self.mapped.range(..to).rev().map(|(key, live)| (*key, *live));
        let covered = before_end.take_while(|(key, live)| {
            key.space == from.space && key.address + live.weight > from.address
        });
        for (key, live) in covered.collect::<Vec<_>>() {
            let (head, tail) = (
                from.address.saturating_sub(key.address),
                (key.address + live.weight).saturating_sub(to.address),
            );
            self.mapped.remove(&key);
            let kept = [(key, head), (to, tail)].into_iter().filter(|(_, weight)| *weight > 0);
            self.mapped.extend(kept.map(|(key, weight)| (key, LiveBlock { weight, ..live })));
            into.releases.push(Release {
                allocation: live.number,
                time_ns,
                weight: live.weight - head - tail,
                is_unseen: false,
            });
        }
    }

    /// For processes whose releases are no longer seen.
    pub fn untrack_mapped(
        &mut self,
        is_affected: impl Fn(u32) -> bool,
        time_ns: u64,
        into: &mut Measured,
    ) {
        let mapped = self.mapped.extract_if(.., |_, live| is_affected(live.pid));
        into.releases.extend(mapped.filter_map(|(_, it)| it.release(time_ns, true)));
    }

    /// They are kept, as the probes may still watch for them.
    pub fn untrack_on_heap(
        &mut self,
        is_affected: impl Fn(u32, &BlockKey) -> bool,
        time_ns: u64,
        into: &mut Measured,
    ) {
        for (_, live) in self.on_heap.iter_mut().filter(|(key, live)| is_affected(live.pid, key)) {
            into.releases.extend(live.release(time_ns, true));
            live.weight = 0;
        }
    }

    /// The blocks of processes that are gone stay unfreed. Returns those that the probes still watch for.
    pub fn forget(&mut self, is_gone: impl Fn(u32) -> bool) -> Vec<BlockKey> {
        self.mapped.retain(|_, live| !is_gone(live.pid));
        self.on_heap.extract_if(.., |_, live| is_gone(live.pid)).map(|(key, _)| key).collect()
    }
}

fn in_whole_pages(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(hotwait_sys::memory::page_bytes() as u64).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    #[test]
    fn a_mapping_is_given_back_in_parts() {
        const MB: u64 = 1 << 20;
        let (mut blocks, mut out) = (Blocks::default(), Measured::default());
        let block = |role, first: u64, length: u64| Block {
            key: BlockKey { space: 1, address: first * MB },
            bytes: length * MB,
            role,
            ..Block::zeroed()
        };
        blocks.allocate(Event::default(), block(role::MMAP, 10, 10), 1, &mut out);
        for (first, length) in [(0, 10), (12, 3), (8, 9), (19, 50), (12, 3)] {
            blocks.release(0, block(role::MUNMAP, first, length), &mut out);
        }
        assert_eq!(out.releases.iter().map(|it| it.weight / MB).collect::<Vec<_>>(), [3, 2, 2, 1]);
    }
}
