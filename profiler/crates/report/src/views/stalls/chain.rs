//! The chain behind one wait: at each step, what took most of the time that is left.

use crate::model::{ChainId, ClassifiedWait, Profile, Step, WaitKind, micros, process_name};
use crate::views::cause::kind_name;
use crate::views::thread_info::ThreadInfo;
use hotwait_capture::{StackId, sum};
use serde::Serialize;
use std::collections::BTreeMap;

/// What a thread spent most of the time on, while the one before it in the chain was waiting for it.
#[derive(Serialize)]
pub struct ChainLink {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    /// A kind of wait, or `running`.
    pub kind: String,
    pub place: Option<String>,
    pub overlap_us: u64,
    pub woken_by: Option<String>,
    pub ended_by: Option<String>,
}

pub fn behind(profile: &Profile, classified: &ClassifiedWait) -> Vec<ChainLink> {
    let chains = profile.weigh_chains(std::slice::from_ref(classified));
    let mut left: Vec<(Vec<&Step>, u64, ChainId)> =
        chains.iter().map(|(it, ns)| (profile.steps(*it), *ns, *it)).collect();
    let (mut links, mut has_waker) = (Vec::<ChainLink>::new(), false);
    for depth in 0.. {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (steps, ns, chain) in left.into_iter().filter(|it| it.0.len() > depth) {
            let Step { wait, kind } = steps[depth];
            let stack = if kind.is_some_and(|it| !it.wants_cpu()) { wait.stack } else { 0 };
            groups
                .entry((profile.identity_of(wait.thread_id()), *kind, stack))
                .or_default()
                .push((steps, ns, chain));
        }
        let Some(most) = groups.into_values().max_by_key(|it| sum(it.iter().map(|it| it.1))) else {
            break;
        };
        let Step { wait, kind } = most[0].0[depth];
        let stacks = most.iter().map(|(steps, ns, _)| {
            (steps[depth].wait.stack_id(), kind.unwrap_or(WaitKind::Runnable), *ns)
        });
        let stacks = Vec::from_iter(stacks.filter(|it| it.0 != StackId::EMPTY));
        let place = (!stacks.is_empty()).then(|| profile.common_place(stacks).0);
        // A sum of chains has no wakers in between.
        if let Some(before) = links.last_mut().filter(|_| !has_waker) {
            let name = process_name(profile.thread(wait.thread_id()));
            let waker = place.as_ref().map_or(name.clone(), |place| format!("{place} ({name})"));
            (before.woken_by, before.ended_by) = (Some(waker.clone()), Some(waker));
        }
        has_waker = wait.waker.is_some();
        let is_blocked = kind.is_some_and(|it| !it.wants_cpu());
        let ending = most.iter().max_by_key(|it| it.1).and_then(|it| profile.ending(it.2));
        let ending = ending.filter(|_| wait.waker.is_none()).map(|it| profile.ending_label(it));
        links.push(ChainLink {
            thread: ThreadInfo::of(profile, wait.thread_id()),
            kind: kind_name(*kind),
            place,
            overlap_us: micros(sum(most.iter().map(|it| it.1))),
            woken_by: is_blocked.then(|| profile.waker_call_site(wait)),
            ended_by: is_blocked.then(|| ending.unwrap_or_else(|| profile.ended_by(wait))),
        });
        left = most;
    }
    links
}
