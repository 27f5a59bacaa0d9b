//! The waits that got a stack, which they lend to the sums of their site.
//!
//! A sum's total is measured. Only how it splits among the site's stacks is estimated: by its own thread's
//! waits of that time if there are any, else by that thread's latest, else by another thread's.

use super::super::SECOND_NS;
use super::super::threads::ThreadKey;
use hotwait_capture::schema::Wait;
use hotwait_capture::{scaled, sum};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

/// After this, another thread's newer wait says more than a thread's own.
const OWN_NS: u64 = 10 * SECOND_NS;
/// Longer than the probes can go on thinning a quiet site without taking a stack.
const SITE_NS: u64 = 60 * SECOND_NS;
const LENDERS_OF_SITE: usize = 16;
/// A site with fewer has not begun to be thinned, and is forgotten as soon as a thread's own lenders are.
const LENDERS_OF_BUSY_SITE: usize = 4;

pub struct Lender {
    /// A blocked wait; or the throttled part of one for a CPU, and the rest.
    parts: Vec<Wait>,
    is_incomplete: bool,
    /// The thinned time that it stands for: 0 if it was sure to get its stack.
    odds_ns: u64,
    lent_ns: Cell<u64>,
}

impl Lender {
    /// `parts` is not empty.
    pub fn new(parts: Vec<Wait>, is_incomplete: bool, stride_ns: u64) -> Self {
        let odds_ns = stride_ns.saturating_sub(sum(parts.iter().map(Wait::weight_ns)));
        Self { parts, is_incomplete, odds_ns, lent_ns: Cell::new(0) }
    }

    fn end_ns(&self) -> u64 {
        self.parts.last().map_or(0, |it| it.times().end)
    }
}

#[derive(Default)]
struct SiteLenders {
    latest: VecDeque<Rc<Lender>>,
    used_ns: u64,
}

#[derive(Default)]
pub struct Lenders {
    /// Those since the last sweep, and one from before.
    own: FxHashMap<(ThreadKey, u32), Vec<Rc<Lender>>>,
    sites: FxHashMap<u32, SiteLenders>,
}

/// A wait whose stack and other details a part of a sum takes.
pub struct Loan {
    pub wait: Wait,
    pub is_incomplete: bool,
    pub weight_ns: u64,
    /// As [`Wait::borrowed_ns`].
    pub borrowed_ns: u64,
}

impl Lenders {
    pub fn add(&mut self, thread: ThreadKey, site: u32, lender: Lender) {
        let lender = Rc::new(lender);
        let of_site = self.sites.entry(site).or_default();
        of_site.used_ns = of_site.used_ns.max(lender.end_ns());
        if of_site.latest.len() == LENDERS_OF_SITE {
            of_site.latest.pop_front();
        }
        of_site.latest.push_back(Rc::clone(&lender));
        self.own.entry((thread, site)).or_default().push(lender);
    }

    /// Splits a sum, whole. Empty if its site has no stack yet.
    pub fn lend(&mut self, thread: ThreadKey, site: u32, times: &Range<u64>, ns: u64) -> Vec<Loan> {
        let Some(of_site) = self.sites.get_mut(&site) else { return Vec::new() };
        of_site.used_ns = of_site.used_ns.max(times.end);
        let own = self.own.get(&(thread, site)).map_or(&[][..], Vec::as_slice);
        let mut chosen: Vec<&Rc<Lender>> =
            own.iter().filter(|it| it.odds_ns > 0 && times.contains(&it.end_ns())).collect();
        if chosen.is_empty() {
            let nearest =
                own.iter().min_by_key(|it| (it.odds_ns == 0, it.end_ns().abs_diff(times.end)));
            // So they take turns, each as often as it stands for.
            let least_used = || {
                let key = |it: &&Rc<Lender>| scaled(it.lent_ns.get(), SECOND_NS, it.odds_ns);
                of_site.latest.iter().min_by_key(|it| (it.odds_ns == 0, key(it)))
            };
            chosen.extend(nearest.or_else(least_used));
        }
        let mut loans = Vec::<Loan>::new();
        for (lender, share_ns) in split(ns, &chosen, |it| it.odds_ns.max(1)) {
            let lent_ns = lender.lent_ns.replace(lender.lent_ns.get() + share_ns);
            for (wait, weight_ns) in split(share_ns, &lender.parts, Wait::weight_ns) {
                let (is_incomplete, borrowed_ns) = (lender.is_incomplete, 2 * lent_ns + share_ns);
                let loan = Loan { wait: *wait, is_incomplete, weight_ns, borrowed_ns };
                match loans.iter_mut().find(|it| details(&it.wait) == details(wait)) {
                    Some(alike) => alike.add(&loan),
                    None => loans.push(loan),
                }
            }
        }
        loans
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        let of_sites = self.sites.values().flat_map(|it| &it.latest);
        self.own.values().flatten().chain(of_sites).flat_map(|it| &it.parts)
    }

    pub fn end_sweep(&mut self, now_ns: u64) {
        self.own.retain(|_, lenders| {
            let best = lenders.iter().rposition(|it| it.odds_ns > 0).unwrap_or(lenders.len() - 1);
            lenders.swap(0, best);
            lenders.truncate(1);
            lenders[0].end_ns() + OWN_NS > now_ns
        });
        self.sites.retain(|_, it| {
            let is_busy = it.latest.len() >= LENDERS_OF_BUSY_SITE;
            it.used_ns + if is_busy { SITE_NS } else { OWN_NS } > now_ns
        });
    }
}

impl Loan {
    fn add(&mut self, other: &Self) {
        let weight_ns = self.weight_ns + other.weight_ns;
        self.borrowed_ns = scaled(self.borrowed_ns, self.weight_ns, weight_ns)
            + scaled(other.borrowed_ns, other.weight_ns, weight_ns);
        self.weight_ns = weight_ns;
    }
}

fn details(wait: &Wait) -> impl PartialEq {
    (wait.stack, wait.is_throttled, wait.futex, wait.socket, wait.waker, wait.holder)
}

/// The shares sum to `ns`, and none is 0.
fn split<T>(ns: u64, among: &[T], weigh: impl Fn(&T) -> u64) -> impl Iterator<Item = (&T, u64)> {
    let (whole, mut so_far, mut given_ns) = (sum(among.iter().map(&weigh)), 0, 0);
    let shares = among.iter().map(move |it| {
        so_far += weigh(it);
        let due_ns = scaled(ns, so_far, whole);
        (it, due_ns - std::mem::replace(&mut given_ns, due_ns))
    });
    shares.filter(|(_, share_ns)| *share_ns > 0)
}
