//! The stack views: paths of frames, each with a weight.

use super::names::{NameId, NameTable};
use super::{Name, NameKind, Profile, WaitKind, add_to, process_name, sum, thread_name};
use crate::capture::schema::{Wait, Waker};
use rustc_hash::{FxHashMap, FxHashSet};

const SHORT_WAITS: &str = "[short waits]";
const RUNNING: &str = "[running]";
const NO_CONTAINER: &str = "[host]";
const UNKNOWN_CGROUP: &str = "[unknown cgroup]";
const WOKEN_BY: &str = "--";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackView {
    Cpu,
    OffCpu,
    Wall,
    Wakers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    Container,
    Cgroup,
    Pid,
    Thread,
    ThreadName,
}

pub struct Stacks {
    pub view: StackView,
    /// The nanoseconds in one unit of weight: a sample, or a microsecond.
    pub unit_ns: u64,
    names: NameTable,
    /// Root first, with nanoseconds.
    paths: FxHashMap<Vec<NameId>, u64>,
}

pub struct Function<'a> {
    pub name: &'a Name,
    pub self_ns: u64,
    pub total_ns: u64,
}

/// What ends a path, after the thread's own frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Ending {
    Nothing,
    Label(&'static str),
    Wait(WaitKind),
    Waker(WaitKind, Option<Waker>, bool),
}

impl Profile {
    pub fn stacks(&self, view: StackView, by: &[By]) -> Stacks {
        let unit_ns =
            if view == StackView::Cpu { self.capture.recording.period_ns.max(1) } else { 1000 };
        let mut stacks =
            Stacks { view, unit_ns, names: self.names.table.clone(), paths: Default::default() };
        for ((thread, stack, ending), ns) in self.weights(view) {
            let path = self.path(thread, stack, ending, by, &mut stacks.names);
            add_to(stacks.paths.entry(path).or_default(), ns);
        }
        stacks
    }

    fn weights(&self, view: StackView) -> FxHashMap<(u32, u32, Ending), u64> {
        let mut weights = FxHashMap::<_, u64>::default();
        let mut add = |key, ns| add_to(weights.entry(key).or_default(), ns);
        if matches!(view, StackView::Cpu | StackView::Wall) {
            self.samples()
                .for_each(|(thread, stack, ns)| add((thread, stack, Ending::Nothing), ns));
        }
        if view == StackView::Cpu {
            return weights;
        }
        for waited in self.waits() {
            let (wait, kind) = (waited.wait, waited.site.kind);
            let ending = match view {
                StackView::Wakers if wait.is_runnable => continue,
                StackView::Wakers => Ending::Waker(kind, wait.waker, wait.is_open),
                _ => Ending::Wait(kind),
            };
            add((wait.thread, wait.stack, ending), waited.weight_ns);
        }
        // Time that has no stacks is shown all the same.
        let shows_short = view != StackView::Wakers
            && self.filter.wait_kinds.is_empty()
            && self.filter.min_wait_ns == 0;
        let shows_running = view == StackView::Wall && self.capture.recording.period_ns == 0;
        for series in self.thread_series().filter(|series| series.is_selected) {
            let used = series.between(self.range.clone());
            for (is_shown, label, ns) in [
                (shows_short, SHORT_WAITS, used.discarded_ns),
                (shows_running, RUNNING, used.running_ns),
            ] {
                if is_shown && ns > 0 {
                    add((series.thread, 0, Ending::Label(label)), ns);
                }
            }
        }
        weights
    }

    fn path(
        &self,
        thread: u32,
        stack: u32,
        ending: Ending,
        by: &[By],
        names: &mut NameTable,
    ) -> Vec<NameId> {
        let mut label = |text: String| names.id(Name::label(text));
        let who = self.thread(thread);
        let group = |by: &By| match by {
            By::Container if who.cgroup.is_none() && who.pid != 0 => UNKNOWN_CGROUP.to_owned(),
            By::Container => self.container_of(who).unwrap_or_else(|| NO_CONTAINER.to_owned()),
            By::Cgroup => self.cgroup_of(who).unwrap_or_else(|| UNKNOWN_CGROUP.to_owned()),
            By::Pid => format!("pid {}", who.pid),
            By::Thread => format!("tid {} ({})", who.tid, thread_name(who)),
            By::ThreadName => thread_name(who),
        };
        let mut path: Vec<NameId> =
            by.iter().map(group).chain([process_name(who)]).map(&mut label).collect();
        let roots = path.len();
        path.extend(self.frames(stack));
        path[roots..].reverse();
        match ending {
            Ending::Nothing => {}
            Ending::Label(text) => path.push(label(text.to_owned())),
            Ending::Wait(kind) => path.push(label(kind.label())),
            Ending::Waker(kind, waker, is_open) => {
                path.extend([label(kind.label()), label(WOKEN_BY.to_owned())]);
                path.extend(self.frames(waker.map_or(0, |waker| waker.stack)));
                path.push(label(self.waker_name(&Wait { waker, is_open, ..Wait::default() })));
            }
        }
        path
    }
}

impl Stacks {
    pub fn total_ns(&self) -> u64 {
        sum(self.paths.values().copied())
    }

    pub fn weight(&self, ns: u64) -> u64 {
        ns.saturating_add(self.unit_ns / 2) / self.unit_ns
    }

    /// Each path, root first, with its weight in the view's unit.
    pub fn rows(&self) -> impl Iterator<Item = (Vec<&Name>, u64)> {
        let rows = self
            .paths
            .iter()
            .map(|(path, ns)| (path, self.weight(*ns)))
            .filter(|(_, weight)| *weight > 0);
        rows.map(|(path, weight)| (path.iter().map(|id| &self.names[*id]).collect(), weight))
    }

    /// Heaviest first, by self weight. Off the CPU every stack ends in the scheduler, so there the
    /// self weight is the last user function's; among wakers it is that of the waker's.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let mut weights = FxHashMap::<NameId, (u64, u64)>::default();
        let kind = |id: &&NameId| self.names[**id].kind;
        for (path, ns) in &self.paths {
            let woken_by = path.iter().position(|id| self.names[*id] == Name::label(WOKEN_BY));
            let leaf_first: Vec<&NameId> = match woken_by.filter(|_| self.view == StackView::Wakers)
            {
                Some(at) => path[at + 1..].iter().collect(),
                None => path.iter().rev().collect(),
            };
            let is_waiting = self.view == StackView::Wakers
                || leaf_first.first().map(kind) == Some(NameKind::Label);
            let mut code: Vec<&NameId> =
                leaf_first.iter().copied().filter(|id| kind(id) != NameKind::Label).collect();
            if is_waiting {
                code.retain(|id| kind(id) != NameKind::Kernel);
            }
            if code.is_empty() {
                code.extend(
                    leaf_first.last().filter(|_| woken_by.is_some()).or(leaf_first.first()),
                );
            }
            for id in code.iter().collect::<FxHashSet<_>>() {
                let (own, total) = weights.entry(**id).or_default();
                add_to(total, *ns);
                add_to(own, if *id == code[0] { *ns } else { 0 });
            }
        }
        let function =
            |(id, (self_ns, total_ns))| Function { name: &self.names[id], self_ns, total_ns };
        let mut functions: Vec<Function> = weights.into_iter().map(function).collect();
        functions.sort_by_key(|it| (std::cmp::Reverse((it.self_ns, it.total_ns)), it.name));
        functions
    }
}
