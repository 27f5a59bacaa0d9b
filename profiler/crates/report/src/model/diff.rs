//! Two profiles side by side, and which of their differences are more than sampling noise.
//!
//! Samples are taken to arrive as a Poisson process, so one that stands for `t` adds `t²` to a
//! sum's variance. Waits that were measured exactly add nothing.

use super::stacks::{By, StackView, Stacks};
use super::{Profile, Quantity, Unit, Weight};
use hotwait_capture::Capture;
use hotwait_capture::scaled;
use hotwait_capture::schema::ThreadState;
use hotwait_text::{duration, percent};
use rustc_hash::FxHashMap;
use serde::Serialize;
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
    /// The same paths, weighed by their variance over `grain_ns`.
    variances: Stacks,
    grain_ns: u64,
    factor: f64,
}

pub struct Comparison {
    pub view: StackView,
    /// Microseconds, wherever both sides know of time.
    pub unit: Unit,
    pub is_normalized: bool,
    pub total: Pair,
    /// Self and total weights, the greatest change of the total first.
    pub functions: Vec<(String, [Pair; 2])>,
    sides: [Side; 2],
}

#[derive(Serialize)]
pub struct Diff<'a> {
    view: StackView,
    unit: &'static str,
    is_normalized: bool,
    /// What the weights before were multiplied by.
    scale: f64,
    total: Change,
    functions: Vec<FunctionChange<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct FunctionChange<'a> {
    name: &'a str,
    #[serde(flatten)]
    total: Change,
    #[serde(rename = "self")]
    own: Change,
}

#[derive(Serialize)]
struct Change {
    before: Weight,
    after: Weight,
    before_us: Option<u64>,
    after_us: Option<u64>,
    noise: Weight,
    is_noise: bool,
}

impl Side {
    fn of(profile: &Profile, view: StackView, by: &[By]) -> Self {
        // A counter's samples are so heavy that their squares would not fit otherwise.
        let mut grain_ns = profile.unit(view).ns;
        if matches!(view, StackView::Counter(_)) {
            profile.for_each_event(view, |it| grain_ns = grain_ns.max(it.grain_ns));
        }
        let variances = profile.weighed_stacks(view, by, |it| scaled(it.ns, it.grain_ns, grain_ns));
        Self { stacks: profile.stacks(view, by), variances, grain_ns, factor: 1.0 }
    }

    fn add(&self, pair: &mut Pair, index: usize, ns: u64) {
        let ns = if self.factor == 1.0 { ns } else { (ns as f64 * self.factor).round() as u64 };
        super::add_to(&mut pair.ns[index], ns);
    }

    fn add_variance(&self, pair: &mut Pair, weight: u64) {
        pair.variance += weight as f64 * self.grain_ns as f64 * self.factor.powi(2);
    }
}

impl Comparison {
    /// Normalizing scales the first to the total of the second.
    pub fn of(profiles: [&Profile; 2], view: StackView, by: &[By], normalizes: bool) -> Self {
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
            for thread in
                profile.capture.threads.iter().filter(|_| !profile.capture.is_all_folded())
            {
                let name = super::process_name(thread);
                if profiles[1 - side].capture.is_all_folded()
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
        Self { view, unit, is_normalized, total, functions, sides }
    }

    pub fn table<'a>(&'a self, warnings: &'a [String]) -> Diff<'a> {
        let unit = self.unit;
        let change = |pair: Pair| Change {
            before: unit.weight(pair.ns[0]),
            after: unit.weight(pair.ns[1]),
            before_us: unit.micros(pair.ns[0]),
            after_us: unit.micros(pair.ns[1]),
            noise: Weight::Whole(unit.rounded(pair.noise_ns())),
            is_noise: pair.is_noise(),
        };
        let function = |(name, [own, total]): &'a (String, [Pair; 2])| FunctionChange {
            name,
            total: change(*total),
            own: change(*own),
        };
        Diff {
            view: self.view,
            unit: unit.name(),
            is_normalized: self.is_normalized,
            scale: self.sides[0].factor,
            total: change(self.total),
            functions: self.functions.iter().map(function).collect(),
            warnings,
        }
    }

    /// Each stack of either side, as `spell` writes its frames, in order; and whether both its
    /// change and that of its innermost function are within the noise.
    pub fn stacks(&self, spell: impl Fn(&super::Name) -> String) -> Vec<(String, Pair, bool)> {
        let changed: FxHashMap<&str, bool> =
            self.functions.iter().map(|(name, [own, _])| (&**name, !own.is_noise())).collect();
        let mut pairs = FxHashMap::<String, (Pair, bool)>::default();
        for (index, side) in self.sides.iter().enumerate() {
            for (stacks, is_variance) in [(&side.stacks, false), (&side.variances, true)] {
                let names = stacks.names();
                let texts: Vec<String> = names.iter().map(&spell).collect();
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

/// The ways in which two profiles were recorded differently.
pub fn differences(profiles: [&Profile; 2], view: StackView, normalizes: bool) -> Vec<String> {
    let captures = profiles.map(|profile| &profile.capture);
    match captures.map(Capture::is_all_folded) {
        [true, true] => return Vec::new(),
        [false, false] => {}
        _ => {
            return vec![
                "one side is folded text, which doesn't say how it was recorded".to_owned(),
            ];
        }
    }
    let mut found = Vec::new();
    let mut compare = |what: &str, describe: &dyn Fn(&Capture) -> String| {
        let [before, after] = captures.map(describe);
        found.extend(
            (before != after).then(|| format!("the two differ in {what}: {before}, then {after}")),
        );
    };
    // A process has another pid each time that it runs.
    let kind_of =
        |target: &str| if target.starts_with("pid ") { "a pid" } else { target }.to_owned();
    compare("their target", &|it| kind_of(&it.recording.target));
    compare("their host", &|it| it.recording.host.clone());
    compare("their kernel", &|it| it.recording.kernel.clone());
    compare("the number of CPUs", &|it| it.recording.cpus.to_string());
    compare("the clock's rate", &|it| match it.recording.period_ns {
        0 => "--no-clock".to_owned(),
        ns => format!("{:.0} Hz", 1e9 / ns as f64),
    });
    compare("their waits", &|it| {
        if it.recording.has_waits { "recorded" } else { "--no-waits" }.to_owned()
    });
    if view != StackView::Cpu && !view.is_measured() {
        let discards = |it: &Capture| it.totals.iter().any(|totals| totals.discarded_ns > 0);
        compare("their short waits", &|it| {
            if discards(it) { "discarded" } else { "kept" }.to_owned()
        });
    }
    // A command that ran to its end takes as long as it takes: that is the result.
    let has_ended = |profile: &Profile| {
        let last = profile.capture.totals.iter().max_by_key(|totals| totals.time_ns);
        last.is_some_and(|it| it.state() == ThreadState::Ended)
            && profile.thread_series().all(|it| it.has_ended())
    };
    let [before, after] = profiles.map(|profile| profile.range.end - profile.range.start);
    if !normalizes
        && before.abs_diff(after) > before.max(after) / 20
        && !profiles.into_iter().all(has_ended)
    {
        found.push(format!(
            "the two differ in length: {}, then {}. --normalize compares their shares",
            duration(before),
            duration(after)
        ));
    }
    found
}
