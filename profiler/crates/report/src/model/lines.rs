//! The `lines` view: the weight of each line of source.

use super::events::Ending;
use super::functions::OncePerPath;
use super::stacks::StackView;
use super::{NameKind, Profile, Unit, Weight, add_to};
use hotwait_capture::schema::LocationKind;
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
    pub without_lines: Vec<Unplaced>,
    #[serde(skip)]
    pub exact: (Unit, u64),
    #[serde(skip)]
    pub is_from_agent: bool,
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
    /// When its program was last changed; for a script, when it ran.
    #[serde(skip)]
    pub built_unix_ns: i64,
}

#[derive(Serialize)]
pub struct Unplaced {
    pub function: String,
    pub weight: Weight,
    #[serde(skip)]
    pub ns: u64,
}

/// A file, a line and a function.
type Place<'a> = (&'a [u8], u32, &'a str);

#[derive(Default)]
struct Sums {
    self_ns: u64,
    total: OncePerPath,
    built_unix_ns: i64,
}

impl Profile {
    pub fn lines(&self, view: StackView) -> Lines {
        let (places, at_locations, mut sums) = self.places();
        let (mut unplaced, mut total_ns) = (FxHashMap::<String, u64>::default(), 0);
        let paths = self.weigh_paths(view, |event| event.ns);
        for (number, ((_, stack, ending), ns)) in paths.into_iter().enumerate() {
            add_to(&mut total_ns, ns);
            let stack = if let Ending::Waker(_, waker, _) = ending {
                waker.map_or(0, |it| it.stack)
            } else {
                stack
            };
            let leaf_name =
                |location: u32| self.names.at(location).last().map(|id| &self.names.table[*id]);
            // Every wait ends in the scheduler, so its own line is the last in user code.
            let is_own = |location: &u32| {
                ending == Ending::Nothing
                    || leaf_name(*location).is_some_and(|it| it.kind != NameKind::Kernel)
            };
            let leaf = self.capture.stack(stack).find(is_own);
            match leaf.and_then(|leaf| *at_locations[leaf as usize].last()?) {
                Some(place) => add_to(&mut sums[place].self_ns, ns),
                None => {
                    let name =
                        leaf.and_then(leaf_name).cloned().or_else(|| self.ending(ending).pop());
                    let name = name.map_or("[no stack]".to_owned(), |name| name.of_function());
                    add_to(unplaced.entry(name).or_default(), ns);
                }
            }
            for location in self.capture.stack(stack) {
                at_locations[location as usize]
                    .iter()
                    .flatten()
                    .for_each(|it| sums[*it].total.add(number, ns));
            }
        }
        let unit = self.unit(view);
        let line = |((path, line, function), sums): (Place, Sums)| Line {
            file: String::from_utf8_lossy(path).into_owned(),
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
            places.into_iter().zip(sums).filter(|(_, sums)| sums.total.ns > 0).map(line).collect();
        lines.sort_by_cached_key(|it| (Reverse(it.exact_ns), it.path.clone(), it.line));
        let row = |(function, ns)| Unplaced { function, weight: unit.weight(ns), ns };
        let mut without_lines: Vec<Unplaced> = unplaced.into_iter().map(row).collect();
        without_lines.sort_by_cached_key(|it| (Reverse(it.ns), it.function.clone()));
        let (total, exact) = (unit.weight(total_ns), (unit, total_ns));
        Lines {
            is_from_agent: self.capture.recording.is_summed,
            view,
            unit: unit.name(),
            total,
            lines,
            without_lines,
            exact,
        }
    }

    /// Each distinct place; by location, those of its frames, outermost first; and room for sums.
    fn places(&self) -> (Vec<Place<'_>>, Vec<Vec<Option<usize>>>, Vec<Sums>) {
        let (mut places, mut numbers, mut sums) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut at_locations = Vec::new();
        for (number, location) in (0..).zip(&self.capture.locations) {
            let module = self.capture.modules.get(location.module as usize);
            let built_unix_ns = match location.kind() {
                LocationKind::Jit => self.capture.recording.start_unix_ns as i64,
                _ => module.map_or(0, |module| module.modified_unix_ns),
            };
            let frames = self.capture.symbols.get(&number).into_iter().flat_map(|it| &it.frames);
            let numbered = frames.map(|frame| {
                let place: Place = (&frame.file, frame.line, &frame.name);
                (frame.line != 0 && !frame.file.is_empty()).then(|| {
                    *numbers.entry(place).or_insert_with(|| {
                        places.push(place);
                        sums.push(Sums { built_unix_ns, ..Sums::default() });
                        places.len() - 1
                    })
                })
            });
            at_locations.push(numbered.collect());
        }
        (places, at_locations, sums)
    }
}
