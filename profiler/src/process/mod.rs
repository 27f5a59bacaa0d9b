//! The target's processes, and what each had mapped at any recent moment.

mod backlog;
mod executable;
mod held;
mod layout;
pub mod needed;
mod open;
pub mod procfs;
mod program;

pub use executable::{Executable, Executables};
pub use held::Held;
pub use layout::Layout;
pub use open::{VDSO, own_vdso};
pub use program::{Birth, Program};

use crate::common::frame::ModuleId;
use crate::common::table::Mapping;
use backlog::Backlog;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

/// What the kernel says a mapped file is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    Inode { device: u64, number: u64 },
}

/// An executable range, as the kernel reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub identity: Identity,
    pub path: PathBuf,
}

impl Region {
    pub fn new(addresses: Range<u64>, file_offset: u64, identity: Identity, path: &[u8]) -> Self {
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        Self { addresses, file_offset, identity, path }
    }
}

#[derive(Debug)]
pub enum Change {
    Fork { parent: u32 },
    Exec,
    Map(Region),
}

/// A process's layout now, and the time of its last change.
pub type Current = (u64, Rc<Layout>);

/// From one moment on. The layout is unknown after side-band records were lost.
struct Version {
    from_ns: u64,
    layout: Option<Rc<Layout>>,
}

/// Which new processes belong to the target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    Descendants,
    NamedOnly,
    /// Descendants, and any process that the probes report later.
    Joining,
}

pub struct Processes {
    pub executables: Executables,
    pub scope: Scope,
    backlog: Backlog,
    /// Oldest first, and never empty.
    histories: FxHashMap<u32, Vec<Version>>,
    changed: FxHashSet<u32>,
}

impl Processes {
    pub fn new(scope: Scope) -> Self {
        let (backlog, histories, changed) = Default::default();
        Self { executables: Executables::default(), scope, backlog, histories, changed }
    }

    /// Follows a process whose mappings will all come from an `exec`.
    pub fn expect(&mut self, pid: u32) {
        self.histories.insert(pid, vec![Version { from_ns: 0, layout: None }]);
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.histories.contains_key(&pid)
    }

    /// Reads the process's mappings from /proc.
    pub fn scan(&mut self, pid: u32, now_ns: u64) {
        self.add_scan(pid, now_ns, procfs::regions(pid));
    }

    /// Follows a process that has joined, if all that it has mapped is in the backlog.
    pub fn replay(&mut self, pid: u32) -> bool {
        let changes = self.backlog.take_since_exec(pid);
        if !changes.is_empty() {
            self.expect(pid);
        }
        changes.into_iter().for_each(|(time_ns, change)| _ = self.apply(pid, time_ns, change));
        self.knows(pid)
    }

    /// Follows a process that has joined, by what /proc said at `read_ns`. That holds from its last
    /// change on, so the side-band must have been applied since.
    pub fn adopt(&mut self, pid: u32, read_ns: u64, found: procfs::Regions, now_ns: u64) {
        match self.backlog.unchanged_since(pid) {
            since_ns if since_ns < read_ns => self.add_scan(pid, since_ns, found),
            _ => self.scan(pid, now_ns),
        }
    }

    fn add_scan(&mut self, pid: u32, from_ns: u64, found: procfs::Regions) {
        let layout = match found {
            Ok((reader, regions)) => {
                let mut layout = Layout::born(Birth { pid, time_ns: from_ns });
                for region in regions {
                    layout.map(reader, &region, &mut self.executables);
                }
                if let Some(known) = self.last_layout(pid).filter(|known| layout.includes(known)) {
                    layout.program.birth = known.program.birth;
                }
                Some(Rc::new(layout))
            }
            Err(error) => {
                self.executables.note_unreadable_process(pid, &error);
                None
            }
        };
        self.push(pid, from_ns, layout);
    }

    /// Returns whether the change concerns the target.
    pub fn apply(&mut self, pid: u32, time_ns: u64, change: Change) -> bool {
        // A scan has seen it already, but holds only from its own time on.
        let is_scanned = self.latest(pid).is_some_and(|latest| latest.from_ns > time_ns);
        let is_followed = match (self.scope, &change) {
            (Scope::Everything, _) => true,
            (Scope::NamedOnly, Change::Fork { .. }) => false,
            (_, Change::Fork { parent }) => self.knows(*parent),
            _ => self.knows(pid),
        };
        if !is_followed && is_scanned {
            return false;
        }
        if !is_followed {
            // The pid may have been a target's before.
            self.forget(pid);
            if self.scope == Scope::Joining {
                self.backlog.add(pid, time_ns, change);
            }
            return false;
        }
        let layout = match change {
            Change::Fork { parent } => self.layout_at(parent, time_ns),
            Change::Exec => Some(Rc::new(Layout::born(Birth { pid, time_ns }))),
            Change::Map(region) => {
                let Some(before) = self.layout_at(pid, time_ns) else { return false };
                let mut layout = Layout::clone(&before);
                layout.map(pid, &region, &mut self.executables);
                // A JIT may change its code's protection all the time, and nothing else.
                Some(if layout == *before { before } else { Rc::new(layout) })
            }
        };
        self.push(pid, time_ns, layout);
        true
    }

    /// Nothing that happened after this time can be trusted; /proc says how things stand now.
    pub fn recover_from_loss(&mut self, after_ns: u64, now_ns: impl Fn() -> u64) {
        self.backlog = Backlog::default();
        self.backlog.forget_before(now_ns());
        for pid in self.histories.keys().copied().collect::<Vec<_>>() {
            let history = self.histories.entry(pid).or_default();
            history.retain(|version| version.from_ns <= after_ns);
            history.push(Version { from_ns: after_ns, layout: None });
            self.scan(pid, now_ns());
        }
    }

    pub fn layout_at(&self, pid: u32, time_ns: u64) -> Option<Rc<Layout>> {
        let history = self.histories.get(&pid)?;
        history[..history.partition_point(|version| version.from_ns <= time_ns)]
            .last()?
            .layout
            .clone()
    }

    /// The latest that is known.
    pub fn last_layout(&self, pid: u32) -> Option<Rc<Layout>> {
        self.histories.get(&pid)?.iter().rev().find_map(|version| version.layout.clone())
    }

    /// The time of the last change that is known.
    pub fn known_as_of(&self, pid: u32) -> Option<u64> {
        Some(self.latest(pid)?.from_ns)
    }

    /// The processes that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<(u32, Option<Current>)> {
        let current = |latest: &Version| Some((latest.from_ns, latest.layout.clone()?));
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|pid| (pid, self.latest(pid).and_then(current))).collect()
    }

    /// Drops what no message can refer to any more: processes that were gone, and versions that
    /// were outdated, by `before_ns`.
    pub fn prune(&mut self, before_ns: u64, is_alive: impl Fn(u32) -> bool) {
        self.backlog.forget_before(before_ns);
        self.histories.retain(|pid, history| {
            let outdated = history.partition_point(|version| version.from_ns <= before_ns);
            let is_gone = outdated == history.len() && !is_alive(*pid);
            history.drain(..outdated.saturating_sub(1));
            if is_gone {
                self.changed.insert(*pid);
            }
            !is_gone
        });
    }

    /// The executables that any process has mapped, or had at a moment that is still remembered; each
    /// with a living process that has it, if there is one.
    pub fn mapped_modules(
        &self,
        is_alive: impl Fn(u32) -> bool,
    ) -> FxHashMap<ModuleId, Option<(u32, Mapping)>> {
        let mut mapped = FxHashMap::default();
        for (pid, history) in &self.histories {
            for (age, version) in history.iter().rev().enumerate() {
                let is_current = age == 0 && is_alive(*pid);
                for mapping in version.layout.iter().flat_map(|layout| layout.mappings()) {
                    let user: &mut Option<_> = mapped.entry(mapping.module).or_default();
                    *user = user.or(is_current.then_some((*pid, *mapping)));
                }
            }
        }
        mapped
    }

    fn forget(&mut self, pid: u32) {
        if self.histories.remove(&pid).is_some() {
            self.changed.insert(pid);
        }
    }

    fn latest(&self, pid: u32) -> Option<&Version> {
        self.histories.get(&pid)?.last()
    }

    fn push(&mut self, pid: u32, from_ns: u64, layout: Option<Rc<Layout>>) {
        let history = self.histories.entry(pid).or_default();
        let place = history.partition_point(|version| version.from_ns <= from_ns);
        history.insert(place, Version { from_ns, layout });
        self.changed.insert(pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anonymous(addresses: Range<u64>) -> Change {
        Change::Map(Region::new(addresses, 0, Identity::Inode { device: 0, number: 0 }, b"//anon"))
    }

    fn starts(processes: &Processes, pid: u32, time_ns: u64) -> Option<Vec<u64>> {
        Some(processes.layout_at(pid, time_ns)?.mappings().iter().map(|it| it.start.0).collect())
    }

    #[test]
    fn a_sample_sees_the_mappings_of_its_own_time() {
        let mut processes = Processes::new(Scope::Descendants);
        processes.expect(7);
        processes.apply(7, 10, Change::Exec);
        processes.apply(7, 20, anonymous(0x1000..0x2000));
        processes.apply(8, 30, Change::Fork { parent: 7 });
        processes.apply(8, 40, Change::Exec);
        processes.apply(8, 50, anonymous(0x5000..0x6000));
        assert!(!processes.apply(9, 60, Change::Fork { parent: 1 }));
        assert_eq!(starts(&processes, 7, 5), None);
        assert_eq!(starts(&processes, 8, 35), Some(vec![0x1000]));
        assert_eq!(starts(&processes, 8, 55), Some(vec![0x5000]));
        assert_eq!(starts(&processes, 7, 55), Some(vec![0x1000]));
        assert!(!processes.knows(9));
    }

    #[test]
    fn a_process_that_joins_brings_what_it_mapped_since_its_exec() {
        let mut processes = Processes::new(Scope::Joining);
        processes.apply(7, 10, anonymous(0x1000..0x2000));
        assert!(!processes.replay(7));
        processes.apply(7, 20, Change::Exec);
        processes.apply(7, 30, anonymous(0x5000..0x6000));
        assert!(!processes.knows(7) && processes.replay(7));
        assert_eq!([15, 35].map(|time| starts(&processes, 7, time)), [None, Some(vec![0x5000])]);
    }

    #[test]
    fn a_pid_that_is_used_again_starts_from_its_new_parent() {
        let mut processes = Processes::new(Scope::Everything);
        for (pid, code) in [(7, 0x1000), (8, 0x5000)] {
            processes.apply(pid, 10, Change::Exec);
            processes.apply(pid, 20, anonymous(code..code + 0x1000));
        }
        processes.apply(8, 30, Change::Fork { parent: 7 });
        assert_eq!(
            [25, 35].map(|time| starts(&processes, 8, time)),
            [Some(vec![0x5000]), Some(vec![0x1000])]
        );
    }

    #[test]
    fn a_scan_hides_no_change_from_before_it() {
        let mut processes = Processes::new(Scope::Descendants);
        processes.expect(7);
        processes.apply(7, 10, Change::Exec);
        processes.apply(7, 20, anonymous(0x1000..0x2000));
        processes.add_scan(7, 50, Ok((7, Vec::new())));
        processes.apply(7, 30, Change::Exec);
        processes.apply(7, 40, anonymous(0x5000..0x6000));
        assert_eq!(
            [25, 45, 55].map(|time| starts(&processes, 7, time)),
            [Some(vec![0x1000]), Some(vec![0x5000]), Some(vec![])]
        );
    }

    #[test]
    fn after_a_loss_nothing_is_assumed() {
        let no_such_pid = u32::MAX;
        let mut processes = Processes::new(Scope::Everything);
        processes.apply(no_such_pid, 10, Change::Exec);
        processes.apply(no_such_pid, 20, anonymous(0x1000..0x2000));
        processes.apply(no_such_pid, 40, anonymous(0x3000..0x4000));
        processes.recover_from_loss(30, || 50);
        assert_eq!(starts(&processes, no_such_pid, 25), Some(vec![0x1000]));
        assert_eq!(starts(&processes, no_such_pid, 45), None);
    }
}
