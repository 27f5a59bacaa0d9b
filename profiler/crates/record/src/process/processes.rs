//! The target's processes, and what each had mapped at any recent moment.

use super::backlog::Backlog;
use super::executable::Executables;
use super::layout::{self, Layout};
use super::moved::{self, Candidate, Verdict};
use super::program::ExecId;
use crate::bpf::sideband::Change;
use hotwait_common::frame::{ModuleId, ProcessAddress};
use hotwait_common::table::Mapping;
use hotwait_sys::procfs;
use hotwait_sys::region::Region;

use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// A process's layout now, and the time of its last change.
pub type Current = (u64, Rc<Layout>);

/// From one moment on. The layout is unknown after side-band records were lost.
struct Version {
    from_ns: u64,
    layout: Option<Rc<Layout>>,
    /// Where it is the version before with one more mapping: that one's executable.
    added: Option<ModuleId>,
}

impl Version {
    fn whole(from_ns: u64, layout: Option<Rc<Layout>>) -> Self {
        Self { from_ns, layout, added: None }
    }

    fn current(&self) -> Option<Current> {
        Some((self.from_ns, self.layout.clone()?))
    }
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
    /// What processes ran before an `exec`, where that was over before the changes were taken.
    superseded: Vec<(u32, Current)>,
    moved_code: Vec<Candidate>,
}

impl Processes {
    pub fn new(scope: Scope) -> Self {
        let (executables, backlog, histories, changed, superseded, moved_code) = Default::default();
        Self { executables, scope, backlog, histories, changed, superseded, moved_code }
    }

    /// Follows a process whose mappings will all come from an `exec`.
    pub fn expect(&mut self, pid: u32) {
        self.histories.insert(pid, vec![Version::whole(0, None)]);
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
                let mut layout = Layout::after(ExecId { pid, time_ns: from_ns });
                for region in regions.iter().filter(|it| it.is_code) {
                    layout.map(reader, region, &mut self.executables);
                }
                for region in regions.iter().filter(|it| !it.is_code) {
                    self.add_moved_code(&mut layout, reader, region);
                }
                if let Some(known) = self.last_layout(pid).filter(|known| layout.continues(known)) {
                    layout.inherit_from(&known);
                }
                Some(Rc::new(layout))
            }
            Err(error) => {
                self.executables.note_unreadable_process(pid, &error);
                None
            }
        };
        self.push(pid, Version::whole(from_ns, layout));
    }

    /// Adds what a process has moved of the code of the file that `beside` is a part of.
    fn add_moved_code(&mut self, layout: &mut Layout, tid: u32, beside: &Region) {
        for code in moved::code_beside(tid, beside, &mut self.executables) {
            for part in layout.anonymous_parts(code) {
                if moved::is_copy(tid, part, &mut self.executables) == Some(true) {
                    layout.add_file(part, &self.executables);
                }
            }
        }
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
        let version = match change {
            Change::Fork { parent } => {
                let inherited = self.moved_code.iter().filter(|it| it.pid == parent);
                self.moved_code.extend(inherited.map(|it| it.in_fork(pid)).collect::<Vec<_>>());
                Version::whole(time_ns, self.layout_at(parent, time_ns))
            }
            Change::Exec => {
                let before = self.latest(pid).filter(|_| self.changed.contains(&pid));
                self.superseded.extend(before.and_then(Version::current).map(|it| (pid, it)));
                Version::whole(time_ns, Some(Rc::new(Layout::after(ExecId { pid, time_ns }))))
            }
            Change::Map(region) => {
                let Some(before) = self.layout_at(pid, time_ns) else { return false };
                self.map(pid, time_ns, before, &region)
            }
        };
        self.push(pid, version);
        true
    }

    fn map(&mut self, pid: u32, time_ns: u64, before: Rc<Layout>, region: &Region) -> Version {
        let mut layout = Layout::clone(&before);
        let module = layout.map(pid, region, &mut self.executables);
        if module == ModuleId::ANONYMOUS {
            let files =
                before.overlapping(region.addresses.clone()).filter(|it| it.module != module);
            let replaced = files.filter_map(|it| layout::part_of(*it, region.addresses.clone()));
            let exec_id = layout.program.exec_id;
            self.moved_code.extend(replaced.map(|it| Candidate::new(pid, exec_id, it, time_ns)));
        }
        let layout = if layout.is_same_as(&before) { before } else { Rc::new(layout) };
        Version { from_ns: time_ns, layout: Some(layout), added: Some(module) }
    }

    /// Gives code that has been moved back to its file, from the moment of the move.
    pub fn check_moved_code(&mut self, now_ns: u64) {
        for mut candidate in std::mem::take(&mut self.moved_code) {
            match candidate.check(now_ns, &mut self.executables) {
                Verdict::NotYet if self.moved_code.len() < moved::MAX_WAITING => {
                    self.moved_code.push(candidate);
                    continue;
                }
                Verdict::Same => self.restore(candidate),
                Verdict::NotYet | Verdict::Other => {}
            }
            self.changed.insert(candidate.pid);
        }
    }

    /// Whether some of its anonymous code may yet turn out to be a file's.
    pub fn may_be_moving_code(&self, pid: u32) -> bool {
        self.moved_code.iter().any(|it| it.pid == pid)
    }

    fn restore(&mut self, Candidate { pid, exec_id, mapping, since_ns, .. }: Candidate) {
        let history = self.histories.get_mut(&pid).into_iter().flatten();
        let layouts =
            history.filter(|it| it.from_ns >= since_ns).filter_map(|it| it.layout.as_mut());
        for layout in layouts.filter(|it| it.program.exec_id == exec_id) {
            if layout.overlapping(mapping.start.0..mapping.end.0).next().is_none() {
                Rc::make_mut(layout).add_file(mapping, &self.executables);
            }
        }
    }

    /// What the side-band brought after this time has gaps; /proc says how things stand now.
    pub fn recover_from_loss(&mut self, after_ns: u64, now_ns: impl Fn() -> u64) {
        self.backlog = Backlog::default();
        self.backlog.forget_before(now_ns());
        for pid in self.histories.keys().copied().collect::<Vec<_>>() {
            let history = self.histories.entry(pid).or_default();
            history.retain(|version| version.from_ns <= after_ns);
            let before = history.last().and_then(|version| version.layout.clone());
            self.scan(pid, now_ns());
            // A JIT can flood the side-band, and leave every file where it was.
            let now = self.layout_at(pid, u64::MAX);
            let is_unchanged =
                before.zip(now).is_some_and(|(a, b)| a.includes(&b) && b.includes(&a));
            if !is_unchanged {
                self.push(pid, Version::whole(after_ns, None));
            }
        }
    }

    pub fn layout_at(&self, pid: u32, time_ns: u64) -> Option<Rc<Layout>> {
        let history = self.histories.get(&pid)?;
        history[..history.partition_point(|version| version.from_ns <= time_ns)]
            .last()?
            .layout
            .clone()
    }

    /// That of the time, or else the latest that is known.
    pub fn layout_near(&self, pid: u32, time_ns: u64) -> Option<Rc<Layout>> {
        self.layout_at(pid, time_ns).or_else(|| self.last_layout(pid))
    }

    /// The executable in whose own data an address lies, and its ELF address there.
    pub fn variable_at(
        &self,
        pid: u32,
        time_ns: u64,
        address: ProcessAddress,
    ) -> Option<(ModuleId, u64)> {
        let layout = self.layout_at(pid, time_ns)?;
        let code = layout.near(address).filter(|code| address.0 - code.start.0 < 1 << 31)?;
        let image = &self.executables.get(code.module)?.image;
        let in_file = image.address_of(code.offset_of(address));
        image.segment_at(in_file).map(|_| (code.module, in_file))
    }

    /// The latest that is known.
    fn last_layout(&self, pid: u32) -> Option<Rc<Layout>> {
        self.histories.get(&pid)?.iter().rev().find_map(|version| version.layout.clone())
    }

    /// The time of the last change that is known.
    pub fn known_as_of(&self, pid: u32) -> Option<u64> {
        Some(self.latest(pid)?.from_ns)
    }

    pub fn mark_changed(&mut self, pid: u32) {
        self.changed.insert(pid);
    }

    /// The processes that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<(u32, Option<Current>)> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|pid| (pid, self.latest(pid).and_then(Version::current))).collect()
    }

    /// The programs that came and went since the last call.
    pub fn take_superseded(&mut self) -> Vec<(u32, Current)> {
        std::mem::take(&mut self.superseded)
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
                if let Some(added) = version.added.filter(|_| age != 0 && age + 1 != history.len())
                {
                    mapped.entry(added).or_default();
                    continue;
                }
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

    fn push(&mut self, pid: u32, new: Version) {
        let history = self.histories.entry(pid).or_default();
        let place = history.partition_point(|version| version.from_ns <= new.from_ns);
        history.insert(place, new);
        self.changed.insert(pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use hotwait_sys::region::FileId;
    use std::ops::Range;

    /// Of a file that is gone.
    fn region(addresses: Range<u64>) -> Region {
        Region::new(addresses, 0, FileId::BuildId(vec![1]), b"/no/such/file")
    }

    fn code(addresses: Range<u64>) -> Change {
        Change::Map(region(addresses))
    }

    fn starts(processes: &Processes, pid: u32, time_ns: u64) -> Option<Vec<u64>> {
        let layout = processes.layout_at(pid, time_ns)?;
        let pages = (0..0x8000).step_by(0x1000);
        Some(pages.filter(|it| layout.has_code_at(ProcessAddress(*it))).collect())
    }

    #[test]
    fn a_sample_sees_the_mappings_of_its_own_time() {
        let mut processes = Processes::new(Scope::Descendants);
        processes.expect(7);
        processes.apply(7, 10, Change::Exec);
        processes.apply(7, 20, code(0x1000..0x2000));
        processes.apply(8, 30, Change::Fork { parent: 7 });
        processes.apply(8, 40, Change::Exec);
        processes.apply(8, 50, code(0x5000..0x6000));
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
        processes.apply(7, 10, code(0x1000..0x2000));
        assert!(!processes.replay(7));
        processes.apply(7, 20, Change::Exec);
        processes.apply(7, 30, code(0x5000..0x6000));
        assert!(!processes.knows(7) && processes.replay(7));
        assert_eq!([15, 35].map(|time| starts(&processes, 7, time)), [None, Some(vec![0x5000])]);
    }

    #[test]
    fn a_pid_that_is_used_again_starts_from_its_new_parent() {
        let mut processes = Processes::new(Scope::Everything);
        for (pid, start) in [(7, 0x1000), (8, 0x5000)] {
            processes.apply(pid, 10, Change::Exec);
            processes.apply(pid, 20, code(start..start + 0x1000));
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
        processes.apply(7, 20, code(0x1000..0x2000));
        processes.add_scan(7, 50, Ok((7, Vec::new())));
        processes.apply(7, 30, Change::Exec);
        processes.apply(7, 40, code(0x5000..0x6000));
        assert_eq!(
            [25, 45, 55].map(|time| starts(&processes, 7, time)),
            [Some(vec![0x1000]), Some(vec![0x5000]), Some(vec![])]
        );
    }

    #[test]
    fn a_scan_that_misses_a_library_is_of_the_same_program() {
        let mut processes = Processes::new(Scope::Everything);
        let regions =
            |starts: &[u64]| Vec::from_iter(starts.iter().map(|it| region(*it..it + 0x1000)));
        processes.add_scan(7, 10, Ok((7, regions(&[0x1000, 0x3000, 0x5000]))));
        processes.add_scan(7, 20, Ok((7, regions(&[0x1000, 0x5000]))));
        processes.add_scan(7, 30, Ok((7, regions(&[0x1000, 0x7000]))));
        let birth_ns = |time_ns| processes.layout_at(7, time_ns).unwrap().program.exec_id.time_ns;
        assert_eq!([25, 35].map(birth_ns), [10, 30]);
    }

    #[test]
    fn after_a_loss_nothing_is_assumed() {
        let no_such_pid = u32::MAX;
        let mut processes = Processes::new(Scope::Everything);
        processes.apply(no_such_pid, 10, Change::Exec);
        processes.apply(no_such_pid, 20, code(0x1000..0x2000));
        processes.apply(no_such_pid, 40, code(0x3000..0x4000));
        processes.recover_from_loss(30, || 50);
        assert_eq!(starts(&processes, no_such_pid, 25), Some(vec![0x1000]));
        assert_eq!(starts(&processes, no_such_pid, 45), None);
    }
}
