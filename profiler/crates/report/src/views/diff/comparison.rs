//! How each function and stack has changed, and which changes are more than sampling noise.

use super::call_sites::{CallSiteChange, call_site_changes};
use super::pair::Pair;
use crate::model::{
    GroupBy, Name, Profile, Quantity, StackKey, StackView, Stacks, SumError, Unit, add_to,
    process_name,
};
use hotwait_text::percent;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

struct Side {
    stacks: Stacks,
    /// By path.
    errors: Vec<SumError>,
    total_error: SumError,
    site_totals: SumError,
    factor: f64,
}

pub struct Comparison {
    pub view: StackView,
    /// Microseconds, wherever both sides know of time.
    pub unit: Unit,
    pub is_normalized: bool,
    /// What the weights before were multiplied by.
    pub scale: f64,
    pub total: Pair,
    /// Self and total weights, the greatest change of the total first.
    pub functions: Vec<(String, [Pair; 2])>,
    /// In a view of waits, the greatest change first.
    pub(crate) call_sites: Vec<CallSiteChange>,
    sides: [Side; 2],
}

impl Side {
    fn of(profile: &Profile, view: StackView, by: &[GroupBy]) -> Self {
        let mut paths = FxHashMap::<StackKey, (u64, SumError)>::default();
        let (mut total_error, splits_sites) = (SumError::default(), profile.splits_sites());
        profile.for_each_event(view, |it| {
            let (ns, error) = paths.entry((it.thread, it.stack, it.tail)).or_default();
            add_to(ns, it.ns);
            error.add(it.sampling, it.ns);
            total_error.add(if splits_sites { it.sampling } else { it.sampling.unsplit() }, it.ns);
        });
        let mut paths = Vec::from_iter(paths);
        paths.sort_unstable_by_key(|((thread, stack, _), _)| (*stack, *thread));
        Self {
            stacks: profile.stacks_of(view, by, paths.iter().map(|(key, (ns, _))| (*key, *ns))),
            errors: paths.into_iter().map(|(_, (_, error))| error).collect(),
            total_error,
            site_totals: profile.site_totals().clone(),
            factor: 1.0,
        }
    }

    fn add(&self, pair: &mut Pair, index: usize, ns: u64, error: &SumError) {
        pair.add(index, ns, error.variance(&self.site_totals), self.factor);
    }

    /// Each function's self and total weight, with their errors.
    fn functions(&self) -> impl Iterator<Item = (&Name, [(u64, SumError); 2])> {
        let names = self.stacks.names();
        let mut sums = vec![<[(u64, SumError); 2]>::default(); names.len()];
        // A function that recurs counts once in a path.
        let mut last_paths = vec![usize::MAX; names.len()];
        self.stacks.for_each_call_chain(|path, chain, ns| {
            let is_new = |it: &&usize| std::mem::replace(&mut last_paths[**it], path) != path;
            let totals = chain.iter().filter(is_new).map(|it| (*it, 1));
            for (function, which) in chain.first().map(|it| (*it, 0)).into_iter().chain(totals) {
                let (sum_ns, error) = &mut sums[function][which];
                add_to(sum_ns, ns);
                error.merge(&self.errors[path]);
            }
        });
        names.iter().zip(sums).filter(|(_, [_, (total_ns, _)])| *total_ns > 0)
    }
}

impl Comparison {
    /// Normalizing scales the first to the total of the second.
    pub fn of(profiles: [&Profile; 2], view: StackView, by: &[GroupBy], normalizes: bool) -> Self {
        let mut sides = profiles.map(|profile| Side::of(profile, view, by));
        let totals = sides.each_ref().map(|side| side.stacks.total_ns());
        let is_normalized = normalizes && !totals.contains(&0);
        if is_normalized {
            sides[0].factor = totals[1] as f64 / totals[0] as f64;
        }
        let (mut total, mut functions) =
            (Pair::default(), FxHashMap::<String, [Pair; 2]>::default());
        for (index, side) in sides.iter().enumerate() {
            side.add(&mut total, index, totals[index], &side.total_error);
            for (name, sums) in side.functions() {
                let pairs = functions.entry(name.of_function()).or_default();
                for (pair, (ns, error)) in pairs.iter_mut().zip(&sums) {
                    side.add(pair, index, *ns, error);
                }
            }
        }
        // Folded text can't tell a process's name from a function's, but the other side can.
        for (side, profile) in profiles.into_iter().enumerate() {
            for thread in &profile.capture.threads {
                let name = process_name(thread);
                if profiles[1 - side].is_folded_only()
                    && functions.get(&name).is_some_and(|[_, total]| total.ns[side] == 0)
                {
                    functions.remove(&name);
                }
            }
        }
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions
            .sort_by_cached_key(|(name, [_, total])| (Reverse(total.change_ns()), name.clone()));
        let unit = match sides.each_ref().map(|side| side.stacks.unit) {
            [first, second] if first.is_of_folded_text && second.is_of_folded_text => second,
            [_, second] if view.is_measured() => Unit { is_of_folded_text: false, ..second },
            _ => Unit { ns: 1000, quantity: Quantity::Time, is_of_folded_text: false },
        };
        let scale = sides[0].factor;
        let call_sites = call_site_changes(profiles, view, scale);
        Self { view, unit, is_normalized, scale, total, functions, call_sites, sides }
    }

    /// In the order in which people read them.
    pub fn functions_by_own_change(&self) -> Vec<&(String, [Pair; 2])> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|(_, [own, total])| {
            Reverse((own.certain_change_ns(), total.certain_change_ns(), own.ns[1], total.ns[1]))
        });
        functions
    }

    /// Each stack of either side, as `frame_text` writes its frames, in order; and whether both its
    /// change and that of its innermost function are within the noise.
    pub fn stacks(&self, frame_text: impl Fn(&Name) -> String) -> Vec<(String, Pair, bool)> {
        let changed: FxHashMap<&str, bool> =
            self.functions.iter().map(|(name, [own, _])| (&**name, !own.is_noise())).collect();
        let mut sums = FxHashMap::<String, ([(u64, SumError); 2], bool)>::default();
        for (index, Side { stacks, errors, .. }) in self.sides.iter().enumerate() {
            let names = stacks.names();
            let texts: Vec<String> = names.iter().map(&frame_text).collect();
            let has_changed: Vec<bool> =
                names.iter().map(|it| changed.get(&*it.of_function()) == Some(&true)).collect();
            let mut paths = stacks.paths.iter();
            stacks.for_each_call_chain(|number, chain, ns| {
                let path = paths.next().map_or(&[][..], |(path, _)| path);
                let frames: Vec<&str> = path.iter().map(|id| &*texts[id.index()]).collect();
                let (sides, leaf_has_changed) = sums.entry(frames.join(";")).or_default();
                *leaf_has_changed |= chain.first().is_some_and(|leaf| has_changed[*leaf]);
                add_to(&mut sides[index].0, ns);
                sides[index].1.merge(&errors[number]);
            });
        }
        let row = |(frames, (sides, leaf_has_changed)): (_, ([(u64, SumError); 2], bool))| {
            let mut pair = Pair::default();
            for (index, (ns, error)) in sides.iter().enumerate() {
                self.sides[index].add(&mut pair, index, *ns, error);
            }
            (frames, pair, pair.is_noise() && !leaf_has_changed)
        };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        rows.sort_unstable_by(|first, second| first.0.cmp(&second.0));
        rows
    }

    /// What grew by more than this part of the whole before, and by more than the noise: the whole
    /// itself or, where that was made equal, a function.
    pub fn growth_above(&self, part: f64) -> Option<String> {
        let whole_ns = self.total.ns[0];
        let is_above = |pair: Pair| pair.growth_ns() as f64 > part * whole_ns as f64;
        if !self.is_normalized {
            let growth = if whole_ns == 0 {
                "from nothing".to_owned()
            } else {
                format!("by {}", percent(self.total.growth_ns(), whole_ns))
            };
            return is_above(self.total).then(|| format!("the total grew {growth}"));
        }
        let (name, [_, total]) = self.functions.iter().find(|(_, [_, total])| is_above(*total))?;
        Some(format!("{name} grew by {} of the total", percent(total.growth_ns(), whole_ns)))
    }
}
