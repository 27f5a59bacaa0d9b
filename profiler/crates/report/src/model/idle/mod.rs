//! Tells idle waits from stalls. Idle is a claim that needs evidence, and what is unsure is shown.
//!
//! A wait's own rule, kind or socket decides where it can (`direct`). The others get the verdict of
//! their place, from what the threads did there (`visits`, `behaviour`). Last, a wait becomes a
//! stall if another thread's stall leads to it (`blame`). The places of tasks have evidence of their own
//! (`tasks`). All of it reads the whole capture, so that no filter changes a verdict.

mod behaviour;
mod blame;
mod direct;
mod peers;
mod places;
mod tasks;
#[cfg(test)]
mod tests;
mod verdict;
mod visits;

use super::profile::Profile;
use super::waits::WaitSite;
use places::Places;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use verdict::Verdict;

impl Profile {
    /// By wait.
    pub(super) fn judge_waits(&self) -> Vec<Rc<WaitSite>> {
        let places = Places::of(self);
        let direct: Vec<Option<Verdict>> =
            places.waits(self).map(|(wait, id)| direct::verdict(self, wait, &places[id])).collect();
        let behaviours =
            behaviour::of_places(self, &places, &visits::gather(self, &places, &direct));
        let mut verdicts: Vec<Verdict> = (places.waits(self).zip(&direct))
            .map(|((_, id), direct)| behaviours[id.index()].verdict_on(*direct))
            .collect();
        tasks::judge(self, &places, &direct, &mut verdicts);
        blame::follow_stalls(self, &places, &mut verdicts);
        let for_tasks = tasks::excuse_pollers(self, &places, &mut verdicts);
        let peers = peers::to_show(self, &places, &verdicts);
        let mut sites = FxHashMap::default();
        let site =
            |(((_, id), verdict), (peer, is_for_tasks)): (((_, _), Verdict), (Option<_>, _))| {
                let site = sites.entry((id, verdict, peer, is_for_tasks)).or_insert_with(|| {
                    let place = &places[id];
                    Rc::new(WaitSite {
                        kind: place.kind,
                        is_idle: verdict.is_idle(),
                        reason: verdict.reason(place, &places),
                        call_site: place.call_site.clone(),
                        peer: peer.map(str::to_owned),
                        is_lock_by_rule: place.is_lock_by_rule,
                        is_for_tasks,
                    })
                });
                Rc::clone(site)
            };
        places.waits(self).zip(verdicts).zip(peers.into_iter().zip(for_tasks)).map(site).collect()
    }
}
