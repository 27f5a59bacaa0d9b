//! The `functions` view: each function's own weight, and that with its callees.

use super::events::WOKEN_BY;
use super::stacks::{StackView, Stacks};
use super::{Name, NameId, NameKind, Profile, Unit, Weight, add_to};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

pub struct Function<'a> {
    pub name: &'a Name,
    pub self_ns: u64,
    pub total_ns: u64,
}

#[derive(Serialize)]
pub struct Functions {
    pub view: StackView,
    pub unit: &'static str,
    pub total: Weight,
    pub total_us: Option<u64>,
    pub functions: Vec<FunctionRow>,
    #[serde(skip)]
    pub exact: (Unit, u64),
}

#[derive(Serialize)]
pub struct FunctionRow {
    pub name: String,
    pub kind: NameKind,
    #[serde(rename = "self")]
    pub own: Weight,
    pub total: Weight,
    pub self_us: Option<u64>,
    pub total_us: Option<u64>,
    /// Only with both counters, and enough samples of each.
    pub self_ipc: Option<f64>,
    pub total_ipc: Option<f64>,
    /// Only for those that `--focus` matches.
    pub callers: Option<Vec<Call>>,
    pub callees: Option<Vec<Call>>,
    #[serde(skip)]
    pub exact_ns: [u64; 2],
}

#[derive(Serialize)]
pub struct Call {
    pub name: String,
    pub weight: Weight,
    #[serde(skip)]
    pub ns: u64,
}

/// A sum to which each path adds once, so that recursion counts once.
#[derive(Clone, Copy, Default)]
pub(super) struct OncePerPath {
    pub ns: u64,
    paths_seen: usize,
}

impl OncePerPath {
    pub fn add(&mut self, path: usize, ns: u64) {
        if std::mem::replace(&mut self.paths_seen, path + 1) != path + 1 {
            add_to(&mut self.ns, ns);
        }
    }
}

/// By function: its callers, and its callees.
type Calls = FxHashMap<usize, [FxHashMap<usize, OncePerPath>; 2]>;

impl Profile {
    pub fn functions(&self, stacks: &Stacks) -> Functions {
        let (unit, names) = (stacks.unit, stacks.names());
        let mut is_focus = vec![false; names.len()];
        let functions = if self.has_focus() { stacks.function_of_each_name() } else { Vec::new() };
        for (name, function) in names.iter().zip(functions) {
            is_focus[function] |=
                self.filter.focus.iter().any(|it| super::focus::matches(it, name));
        }
        let calls =
            if is_focus.contains(&true) { stacks.calls(&is_focus) } else { Calls::default() };
        let listed = |found: &FxHashMap<usize, OncePerPath>| {
            let call = |(other, sum): (&usize, &OncePerPath)| Call {
                name: names[*other].of_function(),
                weight: unit.weight(sum.ns),
                ns: sum.ns,
            };
            let mut calls: Vec<Call> = found.iter().map(call).collect();
            calls.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone()));
            calls
        };
        let calls: FxHashMap<&Name, _> =
            calls.iter().map(|(at, sides)| (&names[*at], sides)).collect();
        let is_on_cpu = matches!(stacks.view, StackView::Cpu | StackView::Counter(_));
        let ratios = if is_on_cpu { self.instructions_per_cycle() } else { FxHashMap::default() };
        let ratio = |name: &Name, which: usize| {
            ratios.get(&(!ratios.is_empty()).then(|| name.of_function())?)?[which]
        };
        let row = |Function { name, self_ns, total_ns }| FunctionRow {
            name: name.of_function(),
            kind: name.kind,
            own: unit.weight(self_ns),
            total: unit.weight(total_ns),
            self_us: unit.micros(self_ns),
            total_us: unit.micros(total_ns),
            self_ipc: ratio(name, 0),
            total_ipc: ratio(name, 1),
            callers: calls.get(name).map(|[callers, _]| listed(callers)),
            callees: calls.get(name).map(|[_, callees]| listed(callees)),
            exact_ns: [self_ns, total_ns],
        };
        let total_ns = stacks.total_ns();
        Functions {
            view: stacks.view,
            unit: unit.name(),
            total: unit.weight(total_ns),
            total_us: unit.micros(total_ns),
            functions: stacks.functions().into_iter().map(row).collect(),
            exact: (unit, total_ns),
        }
    }
}

impl Stacks {
    /// Heaviest first, by self weight.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let mut sums = vec![(0, OncePerPath::default()); self.names().len()];
        self.for_each_call_chain(|path, chain, ns| {
            chain.first().into_iter().for_each(|leaf| add_to(&mut sums[*leaf].0, ns));
            chain.iter().for_each(|function| sums[*function].1.add(path, ns));
        });
        let function = |(name, (self_ns, total)): (_, (u64, OncePerPath))| {
            (total.ns > 0).then_some(Function { name, self_ns, total_ns: total.ns })
        };
        let mut functions: Vec<Function> =
            self.names().iter().zip(sums).filter_map(function).collect();
        functions.sort_by_key(|it| (Reverse((it.self_ns, it.total_ns)), it.name));
        functions
    }

    fn calls(&self, is_wanted: &[bool]) -> Calls {
        let mut calls = Calls::default();
        self.for_each_call_chain(|path, chain, ns| {
            for (depth, function) in chain.iter().enumerate().filter(|(_, it)| is_wanted[**it]) {
                let neighbours = [chain.get(depth + 1), chain[..depth].last()];
                for (side, neighbour) in
                    calls.entry(*function).or_default().iter_mut().zip(neighbours)
                {
                    neighbour.into_iter().for_each(|it| side.entry(*it).or_default().add(path, ns));
                }
            }
        });
        calls
    }

    /// By name: the one that stands for its function, which is inlined only if all of them are.
    fn function_of_each_name(&self) -> Vec<usize> {
        let key = |name: &Name| (name.kind == NameKind::Label, name.of_function());
        let keys: Vec<_> = self.names().iter().map(key).collect();
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by_key(|at| Reverse(self.names()[*at].kind != NameKind::Inlined));
        let mut standing = FxHashMap::default();
        order.into_iter().for_each(|at| _ = standing.entry(&keys[at]).or_insert(at));
        keys.iter().map(|key| standing[key]).collect()
    }

    /// Gives each path's number, its functions from leaf to root, and its nanoseconds. Off the CPU
    /// every stack ends in the scheduler, so there they are the user functions; among wakers they
    /// are the waker's.
    pub(super) fn for_each_call_chain(&self, mut take: impl FnMut(usize, &[usize], u64)) {
        let functions = self.function_of_each_name();
        let kinds: Vec<NameKind> = self.names().iter().map(|name| name.kind).collect();
        let separator = self.names().iter().position(|name| *name == Name::label(WOKEN_BY));
        let separator = separator.filter(|_| self.view == StackView::Wakers);
        let mut chain = Vec::new();
        for (number, (path, ns)) in self.paths.iter().enumerate() {
            let woken_by = separator.and_then(|it| path.iter().position(|id| id.index() == it));
            let is_waiting = self.view == StackView::Wakers
                || path.last().is_some_and(|id| kinds[id.index()] == NameKind::Label);
            let function = |id: &NameId| match kinds[id.index()] {
                NameKind::Label => None,
                NameKind::Kernel if is_waiting => None,
                _ => Some(functions[id.index()]),
            };
            chain.clear();
            match woken_by {
                Some(at) => chain.extend(path[at + 1..].iter().filter_map(function)),
                None => chain.extend(path.iter().rev().filter_map(function)),
            }
            chain.extend(path.last().filter(|_| chain.is_empty()).map(|label| label.index()));
            take(number, &chain, ns);
        }
    }
}
