//! Stacks as chains of functions: each function's self and total weight, its callers and its callees.

use super::arithmetic::add_to;
use super::events::WOKEN_BY;
use super::names::{Name, NameId, NameKind};
use super::stack_view::StackView;
use super::stacks::Stacks;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub struct FunctionWeight<'a> {
    pub name: &'a Name,
    pub self_ns: u64,
    pub total_ns: u64,
}

/// A sum to which each path adds once, so that recursion counts once.
#[derive(Clone, Copy, Default)]
pub(crate) struct OncePerPath {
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
pub(crate) type CallGraph = FxHashMap<usize, [FxHashMap<usize, OncePerPath>; 2]>;

impl Stacks {
    /// Heaviest first, by self weight.
    pub fn functions(&self) -> Vec<FunctionWeight<'_>> {
        let mut sums = vec![(0, OncePerPath::default()); self.names().len()];
        self.for_each_call_chain(|path, chain, ns| {
            chain.first().into_iter().for_each(|leaf| add_to(&mut sums[*leaf].0, ns));
            chain.iter().for_each(|function| sums[*function].1.add(path, ns));
        });
        let function = |(name, (self_ns, total)): (_, (u64, OncePerPath))| {
            (total.ns > 0).then_some(FunctionWeight { name, self_ns, total_ns: total.ns })
        };
        let mut functions: Vec<FunctionWeight> =
            self.names().iter().zip(sums).filter_map(function).collect();
        functions.sort_by_key(|it| (Reverse((it.self_ns, it.total_ns)), it.name));
        functions
    }

    pub(crate) fn call_graph(&self, is_wanted: &[bool]) -> CallGraph {
        let mut calls = CallGraph::default();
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
    pub(crate) fn function_of_each_name(&self) -> Vec<usize> {
        let key = |name: &Name| (name.kind == NameKind::Label, name.of_function());
        let keys: Vec<_> = self.names().iter().map(key).collect();
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by_key(|at| Reverse(self.names()[*at].kind != NameKind::Inlined));
        let mut representatives = FxHashMap::default();
        order.into_iter().for_each(|at| _ = representatives.entry(&keys[at]).or_insert(at));
        keys.iter().map(|key| representatives[key]).collect()
    }

    /// Gives each path's number, its functions from leaf to root, and its nanoseconds. Off the CPU
    /// every stack ends in the scheduler, so there they are the user functions; among wakers they
    /// are the waker's.
    pub(crate) fn for_each_call_chain(&self, mut take: impl FnMut(usize, &[usize], u64)) {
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
