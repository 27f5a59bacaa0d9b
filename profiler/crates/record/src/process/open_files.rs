//! The executables that are kept open, so that their names survive their deletion.

use hotwait_common::frame::ModuleId;
use hotwait_sys::descriptors;
use hotwait_sys::files;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

const MAX_FILES: u64 = 8192;
/// For the recorder's own work, beside those that it has open once the probes are attached.
const SPARE_DESCRIPTORS: u64 = 64;
/// An open file keeps its mount busy, so it is closed once no process has had it mapped for this long,
/// and for two sweeps.
const UNMAPPED: Duration = Duration::from_secs(10);
/// The containers in which a file is looked for when its process has gone.
const RECENT_ROOTS: usize = 32;

#[derive(Clone)]
pub struct OpenFile {
    pub file: Arc<File>,
    /// The root of its process, where that is not ours.
    pub root: Option<Arc<File>>,
}

/// What a sweep has closed.
#[derive(Default)]
pub struct Released {
    /// Their container may have ended, while another has the same build.
    pub in_use: Vec<ModuleId>,
    /// Nothing can map these again.
    pub deleted: Vec<ModuleId>,
}

struct Entry {
    held: OpenFile,
    last_use: u64,
    sweeps_unmapped: u32,
    /// For a container's file: the process through which it was opened, and the sweeps since that ended.
    opener: Option<(u32, u32)>,
    awaits_names: bool,
    /// Found out only when it is about to be closed.
    is_deleted: bool,
}

pub struct OpenFiles {
    pub capacity: usize,
    pub sweep_length: Duration,
    entries: FxHashMap<ModuleId, Entry>,
    uses: u64,
    /// Those that were released before their frames had names.
    released: Vec<(ModuleId, OpenFile)>,
    /// The latest last.
    roots: Vec<Weak<File>>,
}

impl Default for OpenFiles {
    fn default() -> Self {
        let limit = descriptors::limit();
        let spare =
            descriptors::open_now() + SPARE_DESCRIPTORS + u64::from(hotwait_sys::cpus::count());
        // Each may come with a root, and as many again may be on their way to being named.
        let capacity = (limit.saturating_sub(spare) / 4).clamp(8, MAX_FILES) as usize;
        let (entries, released, roots) = Default::default();
        Self { capacity, sweep_length: Duration::ZERO, entries, uses: 0, released, roots }
    }
}

impl OpenFiles {
    pub fn get(&self, module: ModuleId) -> Option<&OpenFile> {
        self.entries.get(&module).map(|entry| &entry.held)
    }

    pub fn insert(&mut self, module: ModuleId, held: OpenFile, opener: Option<u32>) {
        let opener = opener.filter(|_| held.root.is_some()).map(|pid| (pid, 0));
        if self.entries.len() >= self.capacity
            && let Some(eviction_candidate) = self.eviction_candidate()
        {
            self.release(eviction_candidate);
        }
        if let Some(root) = held.root.as_ref().map(Arc::downgrade) {
            self.roots.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&root));
            self.roots.push(root);
        }
        self.entries.insert(
            module,
            Entry {
                held,
                last_use: 0,
                sweeps_unmapped: 0,
                opener,
                awaits_names: false,
                is_deleted: false,
            },
        );
        self.touch(module, false);
    }

    /// The one unused for longest. A deleted file can't be opened again once its process has ended,
    /// so those go only while they take more than half of the room.
    fn eviction_candidate(&mut self) -> Option<ModuleId> {
        let mut deleted = self.entries.values().filter(|entry| entry.is_deleted).count();
        loop {
            let takes_deleted = deleted > self.capacity / 2;
            let candidates =
                self.entries.iter_mut().filter(|(_, it)| it.is_deleted == takes_deleted);
            let (module, oldest) = candidates.min_by_key(|(_, entry)| entry.last_use)?;
            if takes_deleted || !files::is_deleted(&oldest.held.file) {
                return Some(*module);
            }
            oldest.is_deleted = true;
            deleted += 1;
        }
    }

    pub fn touch(&mut self, module: ModuleId, awaits_names: bool) {
        if let Some(entry) = self.entries.get_mut(&module) {
            self.uses += 1;
            (entry.last_use, entry.sweeps_unmapped) = (self.uses, 0);
            entry.awaits_names |= awaits_names;
        }
    }

    pub fn recent_roots(&self) -> Vec<Arc<File>> {
        self.roots.iter().rev().filter_map(Weak::upgrade).take(RECENT_ROOTS).collect()
    }

    pub fn end_sweep(
        &mut self,
        is_mapped: impl Fn(ModuleId) -> bool,
        is_alive: impl Fn(u32) -> bool,
    ) -> Released {
        let (mut stale, mut released) = (Vec::new(), Released::default());
        for (module, entry) in &mut self.entries {
            entry.sweeps_unmapped = if is_mapped(*module) { 0 } else { entry.sweeps_unmapped + 1 };
            entry.opener =
                entry.opener.map(|(pid, sweeps)| (pid, sweeps + u32::from(!is_alive(pid))));
            let sweeps = entry.opener.map_or(0, |(_, sweeps)| sweeps).max(entry.sweeps_unmapped);
            if sweeps < 2 || self.sweep_length * sweeps < UNMAPPED {
                continue;
            }
            stale.push(*module);
            if is_mapped(*module) {
                released.in_use.push(*module);
            } else if entry.sweeps_unmapped == sweeps && files::is_deleted(&entry.held.file) {
                released.deleted.push(*module);
            }
        }
        stale.into_iter().for_each(|module| self.release(module));
        released
    }

    pub fn release_all(&mut self) {
        self.entries
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.release(it));
    }

    pub fn take_released(&mut self) -> Vec<(ModuleId, OpenFile)> {
        std::mem::take(&mut self.released)
    }

    fn release(&mut self, module: ModuleId) {
        if let Some(entry) = self.entries.remove(&module).filter(|entry| entry.awaits_names) {
            self.released.push((module, entry.held));
        }
    }
}
