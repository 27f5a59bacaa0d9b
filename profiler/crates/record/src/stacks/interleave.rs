//! Putting an interpreter's frames among the native ones.

use hotwait_capture::LocationId;
use hotwait_common::frame::{Entry, Incomplete};
use hotwait_runtimes::Role;

/// The frames that one native frame runs, leaf first.
#[derive(Clone)]
pub struct Run {
    pub locations: Vec<LocationId>,
    pub entry: Entry,
    /// The same for those of one interpreter.
    pub interpreter: u32,
}

/// A stack's native user frames, leaf first.
pub struct Natives {
    frames: Vec<(LocationId, Option<Role>)>,
    reaches_root: bool,
}

impl Natives {
    pub fn new(
        locations: &[LocationId],
        reaches_root: bool,
        role: impl Fn(LocationId) -> Option<Role>,
    ) -> Self {
        let mut frames = Vec::from_iter(locations.iter().map(|it| (*it, role(*it))));
        for caller in 1..frames.len() {
            if let [(_, role @ Some(Role::Evaluator)), (_, Some(Role::Reentry))] =
                &mut frames[caller - 1..=caller]
            {
                *role = Some(Role::Helper);
            }
        }
        Self { reaches_root: reaches_root && !frames.is_empty(), frames }
    }

    /// Not where the thread is outside the interpreter: the runs are then another thread's, or stale.
    pub fn may_have(&self, runs: &[Run]) -> bool {
        let is_placed = |run: &Run| matches!(run.entry, Entry::Frame(_));
        let may_lie_beyond = |run: &Run| !self.reaches_root && !run.locations.is_empty();
        self.evaluators().next().is_some()
            || runs.iter().any(|it| is_placed(it) || may_lie_beyond(it))
    }

    fn evaluators(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.frames.len()).filter(|it| self.frames[*it].1 == Some(Role::Evaluator))
    }

    /// A frame is pushed before its evaluator starts, and popped before that ends. So the two agree only
    /// when they are counted from the root. What is left over at the leaf joins the run that calls it.
    fn count_from_root(&self, runs: &mut Vec<Run>) {
        let is_counted = |run: &Run| run.entry == Entry::COUNTED;
        // What native code has called outside any evaluator joins the run that it calls.
        if let [.., outermost, last] = &mut runs[..]
            && is_counted(outermost)
            && last.entry == Entry::NEXT_INTERPRETER
        {
            outermost.locations.append(&mut last.locations);
            runs.pop();
        }
        if !self.reaches_root || !runs.iter().all(is_counted) {
            return;
        }
        let (mut evaluators, mut place) = (self.evaluators().rev(), Entry::COUNTED);
        for run in runs.iter_mut().rev() {
            place = evaluators.next().map_or(place, |it| Entry::Frame(it as u32));
            run.entry = place;
        }
        runs.dedup_by(|outer, inner| {
            let is_joined = outer.entry == inner.entry;
            if is_joined {
                inner.locations.append(&mut outer.locations);
            }
            is_joined
        });
    }
}

/// Puts each run in the place of the native frame that runs it. Where that is not known, it is the
/// next evaluator. Returns the frames, leaf first, and why they end too soon if they do.
pub fn interleave(natives: &Natives, mut runs: Vec<Run>) -> (Vec<LocationId>, Option<Incomplete>) {
    natives.count_from_root(&mut runs);
    let shown = |frames: &[(LocationId, Option<Role>)]| {
        let own = frames.iter().filter(|(_, role)| matches!(role, None | Some(Role::Evaluator)));
        Vec::from_iter(own.map(|(location, _)| *location))
    };
    let (mut interleaved, mut next) = (Vec::new(), 0);
    for run in innermost_first(&runs) {
        let rest = &natives.frames[next..];
        let place = match run.entry {
            Entry::Frame(index) => (index as usize).checked_sub(next).filter(|it| *it < rest.len()),
            _ => rest.iter().position(|(_, role)| *role == Some(Role::Evaluator)),
        };
        let cut = if let Entry::Cut(reason) = run.entry { Some(reason) } else { None };
        // Behind a cut, native frames may as well be callers as callees.
        let is_passed = matches!(run.entry, Entry::Frame(index) if (index as usize) < next);
        let callees = place.unwrap_or(if cut.is_some() || is_passed { 0 } else { rest.len() });
        interleaved.extend(shown(&rest[..callees]).iter().chain(&run.locations));
        if cut.is_some() {
            interleaved
                .extend(rest.get(callees).filter(|_| run.locations.is_empty()).map(|it| it.0));
            return (interleaved, cut);
        }
        next += callees + usize::from(place.is_some());
    }
    interleaved.extend(shown(&natives.frames[next..]));
    (interleaved, None)
}

/// One interpreter's runs are in order, but it may have called another, and been called back.
fn innermost_first(runs: &[Run]) -> Vec<&Run> {
    let mut placed = Vec::new();
    for of_one in runs.chunk_by(|a, b| a.interpreter == b.interpreter) {
        let mut place = (false, 0);
        for run in of_one {
            place = place.max(match run.entry {
                Entry::Frame(index) => (false, index.into()),
                Entry::Holding(address)
                    if ![Entry::NEXT_INTERPRETER, Entry::COUNTED].contains(&run.entry) =>
                {
                    (true, address)
                }
                _ => place,
            });
            placed.push((place, run));
        }
    }
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, run)| run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(location: LocationId) -> Option<Role> {
        [Role::Reentry, Role::Helper, Role::Evaluator]
            .get((location.0 as usize).checked_sub(7)?)
            .copied()
    }

    /// 9 is an evaluator, 8 its helper, and 7 starts it again. Only a stack with a 3 reaches its root.
    fn interleaved(natives: &[u32], runs: &[(&[u32], Entry)]) -> (Vec<u32>, Option<Incomplete>) {
        let ids = |numbers: &[u32]| Vec::from_iter(numbers.iter().copied().map(LocationId));
        // Locations from 20 on are a second interpreter's.
        let run = |(locations, entry): &(&[u32], _)| Run {
            locations: ids(locations),
            entry: *entry,
            interpreter: locations[0] / 20,
        };
        let runs = Vec::from_iter(runs.iter().map(run));
        let (locations, cut) =
            interleave(&Natives::new(&ids(natives), natives.contains(&3), role), runs);
        (locations.iter().map(|it| it.0).collect(), cut)
    }

    #[test]
    fn an_evaluator_that_runs_nothing_yet_takes_no_frames() {
        let runs = [(&[10, 11][..], Entry::Frame(2)), (&[12], Entry::Frame(4))];
        assert_eq!(interleaved(&[9, 1, 9, 2, 9, 3], &runs), (vec![9, 1, 10, 11, 2, 12, 3], None));
        let in_one = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Frame(1))];
        assert_eq!(interleaved(&[1, 9, 2], &in_one), (vec![1, 10, 11, 2], None));
    }

    #[test]
    fn evaluators_are_counted_from_the_root_where_there_is_one() {
        let runs = [(&[10][..], Entry::COUNTED), (&[11], Entry::COUNTED)];
        assert_eq!(interleaved(&[9, 1, 8, 9, 2, 8, 9, 3], &runs).0, [9, 1, 10, 2, 11, 3]);
        assert_eq!(interleaved(&[1, 8, 9, 3], &runs).0, [1, 10, 11, 3]);
        assert_eq!(interleaved(&[1, 8, 9, 2], &runs).0, [1, 10, 2, 11]);
        assert_eq!(interleaved(&[9, 1, 9, 7, 9, 3], &runs).0, [10, 1, 11, 3]);
        let with_native_root = [(&[10][..], Entry::COUNTED), (&[11], Entry::NEXT_INTERPRETER)];
        assert_eq!(interleaved(&[1, 9, 2, 3], &with_native_root).0, [1, 10, 11, 2, 3]);
    }

    #[test]
    fn interpreters_nest_as_their_native_frames_do() {
        let runs =
            [(&[10][..], Entry::Frame(0)), (&[11], Entry::Frame(4)), (&[20], Entry::Frame(2))];
        assert_eq!(interleaved(&[9, 1, 9, 2, 9, 3], &runs), (vec![10, 1, 20, 2, 11, 3], None));
    }

    #[test]
    fn frames_beyond_a_short_native_stack_are_kept_and_those_beyond_a_cut_are_not() {
        let beyond = [(&[10][..], Entry::Frame(1)), (&[11], Entry::Holding(64))];
        assert_eq!(interleaved(&[1, 9, 2], &beyond), (vec![1, 10, 2, 11], None));
        let cut = [(&[10, 10][..], Entry::Cut(Incomplete::TooDeep))];
        assert_eq!(interleaved(&[1, 9, 2], &cut), (vec![1, 10, 10], Some(Incomplete::TooDeep)));
    }
}
