//! A collected heap, whose objects never pass through malloc.

use super::process_root::ProcessRoot;
use anyhow::Result;
use std::sync::atomic::AtomicBool;

#[derive(Debug, PartialEq, Eq)]
pub enum HeapEvent {
    /// The runtime's own sample.
    Allocated {
        /// In the process's own PID namespace.
        tid: u32,
        kind: String,
        /// The bytes that it stands for.
        weight: u64,
        /// Return addresses, leaf first.
        frames: Vec<u64>,
    },
    /// A collection has looked at this generation, and at the younger ones.
    Collected { generation: u32, survived_bytes: [u64; 3] },
    /// This many events found no room in the runtime's buffers.
    Lost(u64),
}

pub trait Heap: Sync {
    /// Gives each event with its time, until the process ends or `stops` is set.
    fn watch(
        &self,
        process: &ProcessRoot,
        stops: &AtomicBool,
        take: &mut dyn FnMut(u64, HeapEvent),
    ) -> Result<()>;
}
