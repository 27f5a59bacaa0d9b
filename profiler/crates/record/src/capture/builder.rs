//! The capture that is being written: the interner, and the caches in front of it.

use super::files::FileLocations;
use super::in_use::InUse;
use super::kernel::KernelLocations;
use super::threads::Threads;
use hotwait_capture::schema::{Chunk, Location, LocationKind, Measured};
use hotwait_capture::{Interner, LocationId, StackId, ThreadId};
use hotwait_common::account::Window;
use hotwait_common::frame::Incomplete;
use hotwait_common::message::ThreadInfo;
use hotwait_symbolize::KernelSymbols;
use rustc_hash::FxHashSet;

pub struct CaptureBuilder {
    pub interner: Interner,
    /// The time that is recorded, by the probes' clock.
    pub window: Window,
    pub threads: Threads,
    pub files: FileLocations,
    pub kernel: KernelLocations,
    /// The locations that say why a stack is incomplete.
    incomplete_roots: FxHashSet<LocationId>,
}

impl CaptureBuilder {
    pub fn new(kernel: KernelSymbols) -> Self {
        Self {
            interner: Interner::default(),
            window: Window::NOT_STARTED,
            threads: Threads::default(),
            files: FileLocations::default(),
            kernel: KernelLocations::new(kernel),
            incomplete_roots: FxHashSet::default(),
        }
    }

    /// From the probes' clock to the capture's.
    pub fn time(&self, time_ns: u64) -> u64 {
        self.window.clip(0, time_ns).length()
    }

    pub fn thread(&mut self, thread: &ThreadInfo) -> ThreadId {
        self.threads.intern(thread, &mut self.interner)
    }

    pub fn stack(&mut self, leaf_first: &[LocationId], incomplete: Option<Incomplete>) -> StackId {
        let root = incomplete.map(|reason| {
            let (kind, name) = (LocationKind::Incomplete.into(), reason.label().to_owned());
            self.interner.location(Location { kind, name, ..Location::default() })
        });
        self.incomplete_roots.extend(root);
        self.interner.stack(root.iter().chain(leaf_first.iter().rev()).copied())
    }

    pub fn is_incomplete_root(&self, location: LocationId) -> bool {
        self.incomplete_roots.contains(&location)
    }

    /// The next chunk, to which collectors add their rows.
    pub fn chunk(&mut self) -> &mut Chunk {
        &mut self.interner.chunk
    }

    pub fn measured(&mut self) -> &mut Measured {
        self.chunk().measured.get_or_insert_default()
    }

    /// Adds the ids that it holds itself, and forgets the locations that are not among them.
    pub fn keep_only(&mut self, in_use: &mut InUse) {
        in_use.stacks_from = self.interner.stacks().kept().start;
        in_use.locations.extend(self.interner.stacks().leaves());
        in_use.locations.extend(&self.incomplete_roots);
        self.threads.keep_recent(in_use, &mut self.interner);
        self.files.keep_only(in_use);
        self.kernel.keep_only(in_use);
        self.interner.retain_locations(|it| in_use.locations.contains(&it));
    }

    pub fn take_chunk(&mut self) -> Chunk {
        self.threads.evict(&self.interner);
        self.interner.take_chunk()
    }
}
