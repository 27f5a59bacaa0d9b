//! A collected heap, whose objects never pass through malloc.

use super::Function;
use crate::process_root::ProcessRoot;
use anyhow::Result;
use std::sync::Arc;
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
        /// Leaf first.
        frames: Vec<Arc<Function>>,
    },
    /// A collection has looked at this generation, and at the younger ones.
    Collected { generation: u32, survived_bytes: [u64; 3] },
    /// This many events found no room in the runtime's buffers.
    Lost(u64),
}

pub trait Heap: Send {
    /// Gives each event with its time, until the process ends or `stops` is set.
    fn watch(
        &self,
        process: &ProcessRoot,
        load_bias: u64,
        stops: &AtomicBool,
        take: &mut dyn FnMut(u64, HeapEvent),
    ) -> Result<()>;
}
