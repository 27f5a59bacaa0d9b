//! The places at which threads and tasks wait. Stacks that differ only in a runtime's frames are one place.

use crate::model::names::{NameId, process_name};
use crate::model::profile::Profile;
use crate::model::rules::{Action, Rule};
use crate::model::wait_kind::WaitKind;
use hotwait_capture::StackId;
use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlaceId(u32);

impl PlaceId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A chain of functions from a thread's root. It is the same on all of their lines.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathId(u32);

pub struct Place<'a> {
    pub process: String,
    pub kind: WaitKind,
    pub rule: Option<&'a Rule>,
    pub is_lock_by_rule: bool,
    pub call_site: String,
    /// For each of the program's own frames, root first: the path up to it.
    pub paths: Vec<PathId>,
    /// Its stack reaches its root, so that its depth means something.
    pub is_complete: bool,
    /// Its innermost frame has a name of its own.
    pub is_named: bool,
    /// For tasks: how many of its paths all tasks with one root have.
    pub root_depth: Option<usize>,
}

impl Place<'_> {
    pub fn action(&self) -> Option<Action> {
        self.rule.map(|rule| rule.action)
    }

    pub fn depth(&self) -> usize {
        self.paths.len()
    }

    /// Whether the other is in a function that this one's function called.
    pub fn encloses(&self, other: &Place) -> bool {
        self.depth() < other.depth() && other.paths.starts_with(&self.paths)
    }
}

pub struct Places<'a> {
    places: Vec<Place<'a>>,
    by_wait: Vec<PlaceId>,
}

/// Numbers the paths, as a tree of functions.
#[derive(Default)]
struct PathInterner {
    functions: FxHashMap<String, usize>,
    by_name: FxHashMap<NameId, usize>,
    paths: FxHashMap<(Option<PathId>, usize), PathId>,
}

impl PathInterner {
    fn paths(&mut self, profile: &Profile, frames: &[NameId]) -> Vec<PathId> {
        let mut caller = None;
        let extend = |name: &NameId| {
            let function = *self.by_name.entry(*name).or_insert_with(|| {
                let next = self.functions.len();
                *self.functions.entry(profile.names()[*name].of_function()).or_insert(next)
            });
            let next = PathId(self.paths.len() as u32);
            *caller.insert(*self.paths.entry((caller, function)).or_insert(next))
        };
        frames.iter().map(extend).collect()
    }
}

impl<'a> Places<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (mut places, mut interner) = (Vec::new(), PathInterner::default());
        let (mut by_stack, mut by_frames) = (FxHashMap::default(), FxHashMap::default());
        let mut intern = |wait: &Wait| {
            let (mut place, frames) = place_of(profile, wait);
            let Place { process, kind, rule, call_site, is_complete, root_depth, .. } = &place;
            let rule = rule.map(std::ptr::from_ref);
            let key = (
                process.clone(),
                *kind,
                rule,
                call_site.clone(),
                *is_complete,
                *root_depth,
                frames,
            );
            *by_frames.entry(key).or_insert_with_key(|(.., frames)| {
                place.paths = interner.paths(profile, frames);
                places.push(place);
                PlaceId(places.len() as u32 - 1)
            })
        };
        let of_wait =
            |wait: &Wait| *by_stack.entry(profile.kind_key(wait)).or_insert_with(|| intern(wait));
        let by_wait = profile.capture.waits.iter().map(of_wait).collect();
        Self { places, by_wait }
    }

    pub fn all(&self) -> &[Place<'a>] {
        &self.places
    }

    /// The capture's waits, in its order.
    pub fn waits(&self, profile: &'a Profile) -> impl Iterator<Item = (&'a Wait, PlaceId)> {
        profile.capture.waits.iter().zip(self.by_wait.iter().copied())
    }
}

impl<'a> std::ops::Index<PlaceId> for Places<'a> {
    type Output = Place<'a>;

    fn index(&self, id: PlaceId) -> &Place<'a> {
        &self.places[id.index()]
    }
}

/// Still without its paths, and with the frames for them.
fn place_of<'a>(profile: &'a Profile, wait: &Wait) -> (Place<'a>, Vec<NameId>) {
    let (stack, plain_kind) = (wait.stack_id(), profile.plain_kind(wait));
    let process = process_name(profile.thread(wait.thread_id()));
    let (kind, rule) = profile.ruled_kind(wait, plain_kind);
    let frames = if kind.wants_cpu() { Vec::new() } else { profile.program_frames(stack, kind) };
    let place = Place {
        process,
        kind,
        rule,
        is_lock_by_rule: kind != plain_kind,
        call_site: profile.call_site(stack, kind),
        paths: Vec::new(),
        is_complete: stack != StackId::EMPTY && profile.capture.why_incomplete(stack).is_none(),
        is_named: frames.last().is_some_and(|it| !profile.names()[*it].text.starts_with('[')),
        // A goroutine's root is the function that started it, which starts many kinds of them.
        root_depth: wait.task.map(|_| if profile.has_managed_code(stack) { 1 } else { 2 }),
    };
    (place, frames)
}
