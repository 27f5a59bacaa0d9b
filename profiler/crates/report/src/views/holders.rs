//! Which function of a stack held a lock: the one in which it parts from the stack that released it.
//!
//! Return addresses are compared, and not names. An unlock that is a tail call leaves no frame of the
//! function that made it, but the call of that function is still there.

use crate::model::{ClassifiedWait, NameKind, Profile, WaitKind, add_to};
use hotwait_capture::{LocationId, StackId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const MAX_RELEASES: usize = 32;

/// The stacks that released a lock, root first.
pub struct Releases(Vec<Vec<LocationId>>);

impl Releases {
    pub fn of(profile: &Profile, waits: &[ClassifiedWait]) -> Self {
        let mut weights = FxHashMap::<StackId, u64>::default();
        waits
            .iter()
            .for_each(|it| add_to(weights.entry(it.wait.waker_stack()).or_default(), it.weight_ns));
        let mut weights = Vec::from_iter(weights);
        weights.sort_unstable_by_key(|(stack, ns)| (Reverse(*ns), *stack));
        Self(weights.iter().take(MAX_RELEASES).map(|it| root_first(profile, it.0)).collect())
    }

    /// Its name, and the stack up to it. `kind` is that of the holder's own wait, if it was in one.
    pub fn holder(
        &self,
        profile: &Profile,
        stack: StackId,
        kind: Option<WaitKind>,
    ) -> (String, StackId) {
        let stack = profile.own_stack(stack);
        let (own, kind) = (root_first(profile, stack), kind.unwrap_or(WaitKind::Runnable));
        let shared = |release: &&Vec<LocationId>| {
            own.iter().zip(*release).take_while(|(a, b)| a == b).count()
        };
        let nearest = self.0.iter().max_by_key(shared).filter(|it| shared(it) > 0);
        let Some(release) = nearest else { return (profile.call_site(stack, kind), stack) };
        let deeper = own.len().saturating_sub(shared(&release) + 1);
        let cut = (0..deeper).fold(stack, |it, _| profile.callers_of(it));
        // What is inlined there and not at the release was only called meanwhile.
        let at_release = release.get(shared(&release)).map_or(&[][..], |it| profile.names_at(*it));
        let last = profile.stack(cut).next().map_or(&[][..], |it| profile.names_at(it));
        let is_callee = |id| {
            last.contains(id)
                && !at_release.contains(id)
                && profile.names()[*id].kind == NameKind::Inlined
        };
        let frames = profile.program_frames(cut, kind);
        let name = frames.iter().rev().find(|it| !is_callee(it)).map(|it| &profile.names()[*it]);
        match name.filter(|it| it.names_function()) {
            Some(name) => (name.text.clone(), cut),
            None => (profile.call_site(stack, kind), stack),
        }
    }
}

fn root_first(profile: &Profile, stack: StackId) -> Vec<LocationId> {
    let mut locations = Vec::from_iter(profile.stack(profile.user_stack(stack)));
    locations.reverse();
    locations
}
