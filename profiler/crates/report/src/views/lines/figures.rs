//! The figures of `lines`, which are also its JSON.

use super::source::SourceTexts;
use crate::model::{
    NameKind, OncePerPath, Partial, Profile, StackTail, StackView, Unit, Weight, add_to,
};
use hotwait_capture::schema::{Location, LocationKind};
use hotwait_capture::{LocationId, StackId};
use hotwait_text::decode;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Serialize)]
pub struct Lines {
    pub view: StackView,
    pub unit: &'static str,
    pub total: Weight,
    pub lines: Vec<Line>,
    /// The self weight that has no line.
    pub without_lines: Vec<FunctionWithoutLines>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
    #[serde(skip)]
    pub exact: (Unit, u64),
    #[serde(skip)]
    pub has_only_functions: bool,
    /// Only under `--source`.
    #[serde(skip)]
    pub sources: Option<SourceTexts>,
}

#[derive(Serialize)]
pub struct Line {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// Its own.
    pub weight: Weight,
    /// With what it calls.
    pub total: Weight,
    /// Only under `--source`.
    pub text: Option<String>,
    #[serde(skip)]
    pub exact_ns: [u64; 2],
    #[serde(skip)]
    pub path: Vec<u8>,
    #[serde(skip)]
    pub built_unix_ns: i64,
}

#[derive(Serialize)]
pub struct FunctionWithoutLines {
    pub function: String,
    pub weight: Weight,
    #[serde(skip)]
    pub ns: u64,
}

/// A file, a line and a function.
type LineKey<'a> = (&'a [u8], u32, &'a str);

#[derive(Default)]
struct Sums {
    self_ns: u64,
    total: OncePerPath,
    built_unix_ns: i64,
}

impl Lines {
    pub fn of(profile: &Profile, view: StackView) -> Self {
        let (keys, at_locations, mut sums) = source_lines(profile);
        let (mut by_function, mut total_ns) = (FxHashMap::<String, u64>::default(), 0);
        let paths = profile.weigh_paths(view, |event| event.ns);
        for (number, ((_, stack, tail), ns)) in paths.into_iter().enumerate() {
            add_to(&mut total_ns, ns);
            // As for functions, a total has every thread of a chain.
            let earlier = match tail {
                StackTail::Cause(_, chain) => {
                    let steps = profile.steps(chain).into_iter().map(|it| it.wait.stack_id());
                    Vec::from_iter(steps.chain([stack]))
                }
                _ => Vec::new(),
            };
            let (stack, is_running) = match tail {
                StackTail::Waker(_, waker, _) => {
                    (waker.map_or(StackId::EMPTY, |it| it.stack_id()), false)
                }
                StackTail::Cause(_, chain) => profile
                    .last_step(chain)
                    .map_or((stack, false), |it| (it.wait.stack_id(), it.kind.is_none())),
                _ => (stack, tail == StackTail::Nothing),
            };
            let leaf_name = |location: LocationId| {
                profile.names_at(location).last().map(|id| &profile.names()[*id])
            };
            // Every wait ends in the scheduler, so its own line is the last in user code.
            let is_own = |location: &LocationId| {
                is_running || leaf_name(*location).is_some_and(|it| it.kind != NameKind::Kernel)
            };
            let leaf = profile.stack(stack).find(is_own);
            match leaf.and_then(|leaf| *at_locations[leaf.index()].last()?) {
                Some(key) => add_to(&mut sums[key].self_ns, ns),
                None => {
                    let name =
                        leaf.and_then(leaf_name).cloned().or_else(|| profile.tail(tail).pop());
                    let name = name.map_or("[no stack]".to_owned(), |name| name.of_function());
                    add_to(by_function.entry(name).or_default(), ns);
                }
            }
            for location in earlier.into_iter().chain([stack]).flat_map(|it| profile.stack(it)) {
                at_locations[location.index()]
                    .iter()
                    .flatten()
                    .for_each(|it| sums[*it].total.add(number, ns));
            }
        }
        let unit = profile.unit(view);
        let line = |((path, line, function), sums): (LineKey, Sums)| Line {
            file: decode(path).into_owned(),
            line,
            function: function.to_owned(),
            weight: unit.weight(sums.self_ns),
            total: unit.weight(sums.total.ns),
            text: None,
            exact_ns: [sums.self_ns, sums.total.ns],
            path: path.to_vec(),
            built_unix_ns: sums.built_unix_ns,
        };
        let mut lines: Vec<Line> =
            keys.into_iter().zip(sums).filter(|(_, sums)| sums.total.ns > 0).map(line).collect();
        lines.sort_by_cached_key(|it| (Reverse(it.exact_ns), it.path.clone(), it.line));
        let row = |(function, ns)| FunctionWithoutLines { function, weight: unit.weight(ns), ns };
        let mut without_lines: Vec<FunctionWithoutLines> =
            by_function.into_iter().map(row).collect();
        without_lines.sort_by_cached_key(|it| (Reverse(it.ns), it.function.clone()));
        let (total, exact) = (unit.weight(total_ns), (unit, total_ns));
        Lines {
            has_only_functions: profile
                .capture
                .spans
                .iter()
                .any(|it| it.recording.is_summed && !it.recording.has_addresses),
            view,
            unit: unit.name(),
            total,
            lines,
            without_lines,
            partial: profile.partial(view),
            sources: None,
            exact,
        }
    }
}

/// When its program was last changed; for a script, when it ran.
pub fn built_unix_ns(profile: &Profile, location: &Location) -> i64 {
    let module = profile.capture.modules.get(location.module as usize);
    match location.kind() {
        LocationKind::Jit => profile.capture.recording.start_unix_ns as i64,
        _ => module.map_or(0, |module| module.modified_unix_ns),
    }
}

/// Each distinct line; by location, those of its frames, outermost first; and room for sums.
fn source_lines(profile: &Profile) -> (Vec<LineKey<'_>>, Vec<Vec<Option<usize>>>, Vec<Sums>) {
    let (mut keys, mut numbers, mut sums) = (Vec::new(), FxHashMap::default(), Vec::new());
    let mut at_locations = Vec::new();
    for (number, location) in (0..).map(LocationId).zip(&profile.capture.locations) {
        let built_unix_ns = built_unix_ns(profile, location);
        let frames = profile.capture.symbol(number).into_iter().flat_map(|it| &it.frames);
        let numbered = frames.map(|frame| {
            let key: LineKey = (&frame.file, frame.line, &frame.name);
            (frame.line != 0 && !frame.file.is_empty()).then(|| {
                *numbers.entry(key).or_insert_with(|| {
                    keys.push(key);
                    sums.push(Sums { built_unix_ns, ..Sums::default() });
                    keys.len() - 1
                })
            })
        });
        at_locations.push(numbered.collect());
    }
    // Frames of folded text have no lines.
    at_locations.resize(profile.location_count(), Vec::new());
    (keys, at_locations, sums)
}
