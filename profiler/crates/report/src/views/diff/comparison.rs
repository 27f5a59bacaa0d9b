//! How each function and stack has changed, and which changes are more than sampling noise.
//!
//! Samples are taken to arrive as a Poisson process, so one that stands for `t` adds `t²` to a
//! sum's variance. Waits that were measured exactly add nothing.

use crate::model::{
    GroupBy, Name, Profile, Quantity, StackView, Stacks, Unit, add_to, process_name,
};
use hotwait_capture::scaled;
use hotwait_text::percent;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A table has hundreds of rows, and at two standard deviations one in twenty would stand out by chance.
const DEVIATIONS: f64 = 3.0;

/// Of a whole, a function or a stack: before, and after.
#[derive(Clone, Copy, Default)]
pub struct Pair {
    pub ns: [u64; 2],
    variance: f64,
}

impl Pair {
    pub fn change_ns(self) -> u64 {
        self.ns[0].abs_diff(self.ns[1])
    }

    pub fn noise_ns(self) -> u64 {
        (DEVIATIONS * self.variance.sqrt()) as u64
    }

    pub fn is_noise(self) -> bool {
        self.change_ns() <= self.noise_ns()
    }

    /// 0 within the noise.
    pub fn growth_ns(self) -> u64 {
        if self.is_noise() { 0 } else { self.ns[1].saturating_sub(self.ns[0]) }
    }
}

struct Side {
    stacks: Stacks,
    /// The same paths, weighed by their variance over `sample_weight_ns`.
    variances: Stacks,
    sample_weight_ns: u64,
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
    sides: [Side; 2],
}

impl Side {
    fn of(profile: &Profile, view: StackView, by: &[GroupBy]) -> Self {
        // A counter's samples are so heavy that their squares would not fit otherwise.
        let mut sample_weight_ns = profile.unit(view).ns;
        if matches!(view, StackView::Counter(_)) {
            profile.for_each_event(view, |it| {
                sample_weight_ns = sample_weight_ns.max(it.sample_weight_ns)
            });
        }
        let variances = profile
            .weighed_stacks(view, by, |it| scaled(it.ns, it.sample_weight_ns, sample_weight_ns));
        Self { stacks: profile.stacks(view, by), variances, sample_weight_ns, factor: 1.0 }
    }

    fn add(&self, pair: &mut Pair, index: usize, ns: u64) {
        let ns = if self.factor == 1.0 { ns } else { (ns as f64 * self.factor).round() as u64 };
        add_to(&mut pair.ns[index], ns);
    }

    fn add_variance(&self, pair: &mut Pair, weight: u64) {
        pair.variance += weight as f64 * self.sample_weight_ns as f64 * self.factor.powi(2);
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
            side.add(&mut total, index, totals[index]);
            side.add_variance(&mut total, side.variances.total_ns());
            for it in side.stacks.functions() {
                let [own, total] = functions.entry(it.name.of_function()).or_default();
                side.add(own, index, it.self_ns);
                side.add(total, index, it.total_ns);
            }
            for it in side.variances.functions() {
                let [own, total] = functions.entry(it.name.of_function()).or_default();
                side.add_variance(own, it.self_ns);
                side.add_variance(total, it.total_ns);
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
        Self { view, unit, is_normalized, scale: sides[0].factor, total, functions, sides }
    }

    /// Each stack of either side, as `frame_text` writes its frames, in order; and whether both its
    /// change and that of its innermost function are within the noise.
    pub fn stacks(&self, frame_text: impl Fn(&Name) -> String) -> Vec<(String, Pair, bool)> {
        let changed: FxHashMap<&str, bool> =
            self.functions.iter().map(|(name, [own, _])| (&**name, !own.is_noise())).collect();
        let mut pairs = FxHashMap::<String, (Pair, bool)>::default();
        for (index, side) in self.sides.iter().enumerate() {
            for (stacks, is_variance) in [(&side.stacks, false), (&side.variances, true)] {
                let names = stacks.names();
                let texts: Vec<String> = names.iter().map(&frame_text).collect();
                let has_changed: Vec<bool> =
                    names.iter().map(|it| changed.get(&*it.of_function()) == Some(&true)).collect();
                let mut paths = stacks.paths.iter();
                stacks.for_each_call_chain(|_, chain, weight| {
                    let path = paths.next().map_or(&[][..], |(path, _)| path);
                    let frames: Vec<&str> = path.iter().map(|id| &*texts[id.index()]).collect();
                    let (pair, leaf_has_changed) = pairs.entry(frames.join(";")).or_default();
                    *leaf_has_changed |= chain.first().is_some_and(|leaf| has_changed[*leaf]);
                    if is_variance {
                        side.add_variance(pair, weight)
                    } else {
                        side.add(pair, index, weight)
                    }
                });
            }
        }
        let row = |(frames, (pair, leaf_has_changed)): (_, (Pair, bool))| {
            (frames, pair, pair.is_noise() && !leaf_has_changed)
        };
        let mut rows: Vec<_> = pairs.into_iter().map(row).collect();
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
