//! The stack views: paths of frames, each with a weight.

use super::events::{StackKey, WOKEN_BY};
use super::names::{Name, NameId, NameTable};
use super::paths::Paths;
use super::profile::Profile;
use super::stack_view::{GroupBy, StackView};
use super::unit::{Unit, Weight};
use hotwait_capture::sum;
use rustc_hash::FxHashMap;

pub struct Stacks {
    pub view: StackView,
    pub unit: Unit,
    pub(super) names: NameTable,
    /// With nanoseconds. One path may come several times, until they are sorted.
    pub(crate) paths: Paths,
}

impl Profile {
    pub fn stacks(&self, view: StackView, by: &[GroupBy]) -> Stacks {
        self.stacks_of(view, by, self.weigh_paths(view, |event| event.ns))
    }

    /// With a path for each of these, in their order.
    pub(crate) fn stacks_of(
        &self,
        view: StackView,
        by: &[GroupBy],
        weights: impl IntoIterator<Item = (StackKey, u64)>,
    ) -> Stacks {
        let (mut names, mut paths) = (self.names.table.clone(), Paths::default());
        let (mut roots, mut tails) = (FxHashMap::default(), FxHashMap::default());
        let mut ids =
            |frames: Vec<Name>| frames.into_iter().map(|it| names.id(it)).collect::<Vec<_>>();
        for ((thread, stack, tail), ns) in weights {
            paths.push(ns, |path| {
                path.extend(&*roots.entry(thread).or_insert_with(|| ids(self.roots(thread, by))));
                let start = path.len();
                self.frames(stack).for_each(|id| path.push(id));
                path[start..].reverse();
                path.extend(&*tails.entry(tail).or_insert_with(|| ids(self.tail(tail))));
            });
        }
        Stacks { view, unit: self.unit(view), names, paths }
    }
}

impl Stacks {
    pub fn total_ns(&self) -> u64 {
        sum(self.paths.iter().map(|(_, ns)| ns))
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

    /// Each path that weighs anything in the view's unit, root first, with its nanoseconds.
    pub fn rows(&self) -> impl Iterator<Item = (&[NameId], u64)> {
        let (mut carry, mut waiter, mut waiter_ns) = (self.unit.rounder(), &[][..], 0u64);
        let is_of_causes = self.view == StackView::Causes && !self.unit.is_of_folded_text;
        let separator =
            self.names().iter().position(|it| is_of_causes && *it == Name::label(WOKEN_BY));
        let rows = self.paths.iter().map(move |(path, ns)| {
            let Some(separator) = separator else { return (path, carry(ns)) };
            // One waiter's lines are rounded together, so that they sum to its line in `wall`.
            let own = path.split(|id| id.index() == separator).next().unwrap_or(path);
            let before_ns = if std::mem::replace(&mut waiter, own) == own { waiter_ns } else { 0 };
            waiter_ns = before_ns.saturating_add(ns);
            (
                path,
                (self.unit.rounded(waiter_ns) - self.unit.rounded(before_ns))
                    .saturating_mul(self.unit.ns),
            )
        });
        rows.filter(|(_, ns)| self.unit.weight(*ns) != Weight::Whole(0))
    }
}
