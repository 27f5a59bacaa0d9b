//! The stack views: paths of frames, each with a weight.

use super::names::{NameId, NameTable};
use super::paths::Paths;
use super::{Name, NameKind, Profile, WaitKind, add_to, process_name, sum, thread_name};
use crate::capture::schema::{Wait, Waker};
use rustc_hash::FxHashMap;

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
    /// With nanoseconds. One path may come several times, until they are sorted.
    paths: Paths,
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
        let mut weights: Vec<_> = self.weights(view).into_iter().collect();
        // In this order, a stack's frames mostly lie next to the last one's in memory.
        weights.sort_unstable_by_key(|((_, stack, _), _)| *stack);
        let mut roots = FxHashMap::default();
        for ((thread, stack, ending), ns) in weights {
            stacks.paths.push(ns, |frames| {
                frames.extend(
                    &*roots
                        .entry(thread)
                        .or_insert_with(|| self.roots(thread, by, &mut stacks.names)),
                );
                self.extend(frames, stack, ending, &mut stacks.names);
            });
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
        let all: Vec<_> = self.thread_series().collect();
        for (series, (thread, stay)) in
            all.iter().flat_map(|series| series.stays.iter().map(move |stay| (series, stay)))
        {
            let used = series.between(super::overlap(stay.clone(), &self.range));
            for (is_shown, label, ns) in [
                (shows_short, SHORT_WAITS, used.discarded_ns),
                (shows_running, RUNNING, used.running_ns),
            ] {
                if is_shown && ns > 0 {
                    add((*thread, 0, Ending::Label(label)), ns);
                }
            }
        }
        weights
    }

    fn roots(&self, thread: u32, by: &[By], names: &mut NameTable) -> Vec<NameId> {
        let who = self.thread(thread);
        let group = |by: &By| match by {
            By::Container if who.cgroup.is_none() && who.pid != 0 => UNKNOWN_CGROUP.to_owned(),
            By::Container => self.container_of(who).unwrap_or_else(|| NO_CONTAINER.to_owned()),
            By::Cgroup => self.cgroup_of(who).unwrap_or_else(|| UNKNOWN_CGROUP.to_owned()),
            By::Pid => format!("pid {}", who.pid),
            By::Thread => format!("tid {} ({})", who.tid, thread_name(who)),
            By::ThreadName => thread_name(who),
        };
        by.iter()
            .map(group)
            .chain([process_name(who)])
            .map(|text| names.id(Name::label(text)))
            .collect()
    }

    fn extend(&self, path: &mut Vec<NameId>, stack: u32, ending: Ending, names: &mut NameTable) {
        let mut label = |text: String| names.id(Name::label(text));
        let roots = path.len();
        self.frames(stack).for_each(|id| path.push(id));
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
    }
}

impl Stacks {
    pub fn total_ns(&self) -> u64 {
        sum(self.paths.iter().map(|(_, ns)| ns))
    }

    pub fn weight(&self, ns: u64) -> u64 {
        ns.saturating_add(self.unit_ns / 2) / self.unit_ns
    }

    /// By [`NameId::index`].
    pub fn names(&self) -> &[Name] {
        self.names.all()
    }

    /// Merges equal paths, and puts them in the order of their frames' names.
    pub fn sorted(self) -> Self {
        let mut order: Vec<usize> = (0..self.names().len()).collect();
        order.sort_by_cached_key(|index| self.names()[*index].to_string());
        let mut ranks = vec![0; order.len()];
        (1..).zip(order).for_each(|(rank, index)| ranks[index] = rank);
        Self { paths: self.paths.sorted(&ranks), ..self }
    }

    /// Each path, root first, with its weight in the view's unit.
    pub fn rows(&self) -> impl Iterator<Item = (&[NameId], u64)> {
        self.paths
            .iter()
            .map(|(path, ns)| (path, self.weight(ns)))
            .filter(|(_, weight)| *weight > 0)
    }

    /// Heaviest first, by self weight. Off the CPU every stack ends in the scheduler, so there the
    /// self weight is the last user function's; among wakers it is that of the waker's.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let mut functions: Vec<Function> =
            self.names().iter().map(|name| Function { name, self_ns: 0, total_ns: 0 }).collect();
        // The last path that each was counted in, so that recursion counts once.
        let mut counted_in = vec![usize::MAX; functions.len()];
        let (separator, mut leaf_first) = (Name::label(WOKEN_BY), Vec::new());
        let kind = |id: &NameId| self.names[*id].kind;
        for (number, (path, ns)) in self.paths.iter().enumerate() {
            let woken_by = (self.view == StackView::Wakers)
                .then(|| path.iter().position(|id| self.names[*id] == separator))
                .flatten();
            leaf_first.clear();
            match woken_by {
                Some(at) => leaf_first.extend(&path[at + 1..]),
                None => leaf_first.extend(path.iter().rev()),
            }
            let is_waiting = self.view == StackView::Wakers
                || leaf_first.first().map(kind) == Some(NameKind::Label);
            let label =
                leaf_first.last().filter(|_| woken_by.is_some()).or(leaf_first.first()).copied();
            leaf_first.retain(|id| {
                kind(id) != NameKind::Label && !(is_waiting && kind(id) == NameKind::Kernel)
            });
            leaf_first.extend(label.filter(|_| leaf_first.is_empty()));
            for (depth, id) in leaf_first.iter().enumerate() {
                let function = &mut functions[id.index()];
                add_to(&mut function.self_ns, if depth == 0 { ns } else { 0 });
                let is_new = std::mem::replace(&mut counted_in[id.index()], number) != number;
                add_to(&mut function.total_ns, if is_new { ns } else { 0 });
            }
        }
        functions.retain(|function| function.total_ns > 0);
        functions.sort_by_key(|it| (std::cmp::Reverse((it.self_ns, it.total_ns)), it.name));
        functions
    }
}
