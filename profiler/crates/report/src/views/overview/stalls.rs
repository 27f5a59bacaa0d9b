//! Who stalled, what for and because of whom; and what was taken for idle.

use super::callers;
use crate::model::{
    ChainId, ClassifiedWait, Ending, Profile, WaitKind, add_to, micros, process_name,
};
use crate::render::{Screen, Table, cut, duration_us, with_margin};
use crate::views::cause::{Cause, awaited, awaited_by_task, first_awaited, unrecorded_advice};
use crate::views::runqueue::{IDLE, holders};
use crate::views::wait_stats::{falls_anywhere, grouped, heaviest, share};
use hotwait_capture::sum;
use hotwait_text::{counted, printable};
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::LazyLock;
use unicode_width::UnicodeWidthStr;

const MAX_IDLE_PLACES: usize = 3;
/// Only so many of the heaviest groups could have a part on the screen.
const MAX_SPLIT: usize = 30;
const SHORT_WHO_WIDTH: usize = 32;
const SLIGHT_PART: u64 = 50;

/// What the waits of a row share. Those that fall anywhere have no call site.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    comm: String,
    place: Option<String>,
    kind: WaitKind,
    peer: Option<String>,
    is_of_tasks: bool,
}

pub struct WaitGroup<'a> {
    key: Key,
    /// Those that tell it from other rows, root first.
    callers: Vec<String>,
    pub ns: u64,
    waits: Vec<ClassifiedWait<'a>>,
    chains: OnceCell<Vec<(ChainId, u64)>>,
    cause: OnceCell<Option<Cause>>,
}

/// The heaviest first.
pub fn wait_groups<'a>(profile: &Profile, waits: Vec<ClassifiedWait<'a>>) -> Vec<WaitGroup<'a>> {
    let mut groups = FxHashMap::<Key, Vec<ClassifiedWait>>::default();
    for waits in grouped(waits, |it| (it.wait.thread_id(), Rc::as_ptr(&it.site))).into_values() {
        let ClassifiedWait { wait, site, .. } = &waits[0];
        let (comm, is_of_tasks) =
            (process_name(profile.thread(wait.thread_id())), wait.is_of_tasks());
        let key = if falls_anywhere(site.kind) {
            let kind = if site.kind.wants_cpu() { WaitKind::Runnable } else { site.kind };
            Key { comm, place: None, kind, peer: None, is_of_tasks }
        } else {
            let place = Some(site.call_site.clone());
            Key { comm, place, kind: site.kind, peer: site.peer.clone(), is_of_tasks }
        };
        groups.entry(key).or_default().extend(waits);
    }
    sorted(groups.into_iter().map(|(key, waits)| WaitGroup::new(key, Vec::new(), waits)).collect())
}

/// Callers are not told apart if they wait for a lock, or if all wait for the same work of another thread.
pub fn split_by_callers<'a>(
    profile: &Profile,
    mut groups: Vec<WaitGroup<'a>>,
) -> Vec<WaitGroup<'a>> {
    let light = groups.split_off(MAX_SPLIT.min(groups.len()));
    let mut rows = Vec::new();
    for group in groups {
        if group.key.place.is_none() || group.key.kind.is_lock() {
            rows.push(group);
            continue;
        }
        let parts = callers::split(profile, group.waits).into_iter();
        let parts = Vec::from_iter(
            parts.map(|(callers, waits)| WaitGroup::new(group.key.clone(), callers, waits)),
        );
        let thread_cause = |it: &WaitGroup| {
            it.followed(profile).filter(|it| it.comm.is_some()).map(|it| it.text.clone())
        };
        let first = parts
            .first()
            .filter(|_| parts.len() > 1 && group.key.peer.is_none())
            .and_then(thread_cause);
        if first.is_some() && parts.iter().all(|it| thread_cause(it) == first) {
            rows.push(WaitGroup::new(
                group.key,
                Vec::new(),
                parts.into_iter().flat_map(|it| it.waits).collect(),
            ));
        } else {
            rows.extend(parts);
        }
    }
    let with_places = rows.iter().filter(|it| it.key.place.is_some());
    let typical = Vec::from_iter(with_places.filter_map(|it| Some((&it.key, it.typical()?))));
    let endpoint = |row: &WaitGroup| {
        row.key.peer.as_ref()?;
        let [(_, own)] = Vec::from_iter(typical.iter().filter(|it| *it.0 == row.key))[..] else {
            return None;
        };
        let all = typical.iter().filter(|it| it.0.comm == row.key.comm).map(|it| it.1);
        callers::endpoint(profile, own, &Vec::from_iter(all))
    };
    let endpoints = Vec::from_iter(rows.iter().map(endpoint));
    rows.iter_mut().zip(endpoints).for_each(|(row, endpoint)| row.callers.extend(endpoint));
    sorted(rows.into_iter().chain(light).collect())
}

fn sorted(mut groups: Vec<WaitGroup>) -> Vec<WaitGroup> {
    groups.sort_by(|a, b| {
        (Reverse(a.ns), &a.key, &a.callers).cmp(&(Reverse(b.ns), &b.key, &b.callers))
    });
    groups
}

impl<'a> WaitGroup<'a> {
    fn new(key: Key, callers: Vec<String>, waits: Vec<ClassifiedWait<'a>>) -> Self {
        let ns = sum(waits.iter().map(|it| it.weight_ns));
        Self { key, callers, ns, waits, chains: OnceCell::new(), cause: OnceCell::new() }
    }

    fn typical(&self) -> Option<&ClassifiedWait<'a>> {
        self.waits.iter().max_by_key(|it| it.weight_ns)
    }

    fn chains(&self, profile: &Profile) -> &[(ChainId, u64)] {
        self.chains.get_or_init(|| profile.weigh_chains(&self.waits))
    }

    fn followed(&self, profile: &Profile) -> Option<&Cause> {
        let cause = || {
            (!self.wants_cpu()).then(|| Cause::of(profile, &self.waits, self.chains(profile)))?
        };
        self.cause.get_or_init(cause).as_ref()
    }

    /// Whether its chains mostly end in another thread.
    pub fn leads_to_thread(&self, profile: &Profile) -> bool {
        self.followed(profile).is_some_and(|it| it.comm.is_some())
    }

    pub fn advice(&self, profile: &Profile) -> Option<String> {
        match self.followed(profile)?.ending? {
            Ending::Unrecorded(thread) => Some(unrecorded_advice(profile, thread)),
            _ => None,
        }
    }

    /// The function by which `--focus` can pick it.
    pub fn focus(&self) -> Option<String> {
        self.callers.last().cloned().or_else(|| self.place().map(shortened))
    }

    pub fn wants_cpu(&self) -> bool {
        self.key.kind.wants_cpu()
    }

    /// Whether its waits are in no view of stacks but `tasks`.
    pub fn is_only_in_tasks(&self) -> bool {
        self.key.is_of_tasks && !self.waits.iter().any(ClassifiedWait::is_tasks_request)
    }

    pub fn is_for_lock(&self) -> bool {
        self.key.kind.is_lock()
    }

    pub fn place(&self) -> Option<&str> {
        self.key.place.as_deref()
    }

    /// The process and the call site, whole or shortened.
    fn who(&self, is_whole: bool) -> String {
        let Key { comm, place, .. } = &self.key;
        let callers: String =
            self.callers.iter().map(|it| format!("{} → ", shortened(it))).collect();
        match place {
            Some(place) if is_whole => format!("{comm} {callers}{place}"),
            Some(place) => format!("{comm} {callers}{}", shortened(place)),
            None => comm.clone(),
        }
    }

    fn awaited(&self, profile: &Profile) -> String {
        let is_for_process = matches!(
            self.key.kind,
            WaitKind::Net | WaitKind::Poll | WaitKind::Pipe | WaitKind::Child | WaitKind::Select
        );
        let pids = self.waits.iter().map(|it| profile.thread(it.wait.thread_id()).pid);
        let process =
            is_for_process.then(|| first_awaited(profile, pids.min()?, self.chains(profile)));
        let lock = || {
            let variable = |it: &ClassifiedWait| it.wait.futex.and_then(|it| it.variable_id());
            let name = matches!(self.key.kind, WaitKind::Mutex | WaitKind::Rwlock).then(|| {
                heaviest(&self.waits, variable, |it| profile.lock_variable(it.wait))
                    .swap_remove(0)
                    .0
            });
            name.flatten().map(|name| format!("lock {name}"))
        };
        let named = process.flatten().or_else(|| self.key.peer.clone()).or_else(lock);
        let unnamed = if self.key.is_of_tasks { awaited_by_task } else { awaited };
        named.unwrap_or_else(|| unnamed(self.key.kind).to_owned())
    }

    /// What most of the time ends in, or who had the CPU for it; and that time.
    fn cause(&self, profile: &Profile) -> (String, u64) {
        if let Some(cause) = self.followed(profile) {
            return (cause.text.clone(), cause.wait_us.saturating_mul(1000));
        }
        if !self.wants_cpu() || self.key.is_of_tasks {
            let waker = |it: &ClassifiedWait| (it.wait.waker, it.wait.is_open);
            return heaviest(&self.waits, waker, |it| profile.ended_by(it.wait)).swap_remove(0);
        }
        let throttled = self.waits.iter().filter(|it| it.wait.is_throttled);
        let throttled_ns = sum(throttled.map(|it| it.weight_ns));
        let holder = holders(profile, &self.waits).into_iter().next();
        let holder = holder.map(|it| (it.group.comm, it.wait_us.saturating_mul(1000)));
        let holder = holder.filter(|(_, ns)| *ns >= throttled_ns);
        match holder {
            Some((name, ns)) if name == IDLE => ("the CPU's wake-up".to_owned(), ns),
            Some(holder) => holder,
            None => ("its CPU quota".to_owned(), throttled_ns),
        }
    }

    fn cells(&self, profile: &Profile, is_whole: bool, has_awaited: bool) -> Vec<String> {
        let margin_ns = profile.error_of_stalled(&self.waits).margin_ns(profile.site_totals());
        let (cause, ns) = self.cause(profile);
        let cause = match shortened(&cause).rsplit_once(", ") {
            _ if is_whole => cause,
            Some((who, doing)) => format!("{}, {doing}", cut(who, SHORT_WHO_WIDTH)),
            None => shortened(&cause),
        };
        let time = with_margin(micros(self.ns), micros(margin_ns));
        let awaited = has_awaited.then(|| self.awaited(profile));
        let is_peer = awaited.as_ref().is_some_and(|it| cause.strip_prefix("peer ") == Some(it));
        let cause = if is_peer { "that peer".to_owned() } else { cause };
        let who = if is_whole { self.who(true) } else { cut(&self.who(false), SHORT_WHO_WIDTH) };
        [time, who].into_iter().chain(awaited).chain([cause, share(ns, self.ns)]).collect()
    }
}

/// Without a script's file and line, and without a function's parameters.
fn shortened(name: &str) -> String {
    static DETAILS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r" \([^()]*:\d+\)|\b\([^()]*\)( const)?").ok());
    DETAILS.as_ref().map_or(name.into(), |it| it.replace_all(name, "")).into_owned()
}

/// The rows for which there is room, heaviest first. One that only repeats a heavier row's cause, as each
/// link of a chain does, comes last in line.
pub fn choose<'a, 'b>(
    profile: &Profile,
    groups: &'b [WaitGroup<'a>],
    rows: usize,
) -> Vec<&'b WaitGroup<'a>> {
    let mut causes = FxHashSet::default();
    let is_repeated = |it: &WaitGroup| {
        let Some(cause) = it.followed(profile) else { return false };
        let is_new =
            causes.insert((cause.comm.clone().unwrap_or(it.key.comm.clone()), cause.place.clone()));
        !is_new && (it.callers.is_empty() || it.key.peer.is_none()) && cause.ending.is_none()
    };
    let mut ranks =
        Vec::from_iter(groups.iter().take(MAX_SPLIT.max(rows)).map(is_repeated).zip(0..));
    // Nothing slight takes the place of a large one.
    let least_ns = groups.first().map_or(0, |it| it.ns / SLIGHT_PART);
    ranks.sort_unstable_by_key(|(is_repeated, at)| (groups[*at].ns < least_ns, *is_repeated, *at));
    ranks.truncate(rows);
    ranks.sort_unstable_by_key(|(_, at)| *at);
    ranks.into_iter().map(|(_, at)| &groups[at]).collect()
}

/// `time` is the first column's heading.
pub fn wait_table(profile: &Profile, time: &str, groups: &[&WaitGroup], screen: Screen) -> Table {
    // Where there is no room for both, a peer says more than a cause that is no thread.
    let has_thread = groups.iter().any(|it| it.leads_to_thread(profile));
    let has_peer = groups.iter().any(|it| it.key.peer.is_some()) && !has_thread;
    let [awaited, cause] = if has_peer { ["FOR!", "BECAUSE OF?"] } else { ["FOR?", "BECAUSE OF"] };
    let table = |is_whole, has_awaited: bool| {
        let mut headings = vec![time, "WHO", cause, ">??"];
        headings.splice(2..2, has_awaited.then_some(awaited));
        let mut table = Table::new(&headings);
        table
            .add_some(groups.iter().map(|it| it.cells(profile, is_whole, has_awaited)), usize::MAX);
        table
    };
    let mut whole = [true, false].into_iter().map(|is_whole| table(is_whole, true));
    whole.find(|it| it.fits(screen)).unwrap_or_else(|| table(false, !has_thread))
}

/// The largest idle places, as many as fit in a line.
pub fn idle_line(idle: &[WaitGroup], screen: Screen) -> Option<String> {
    let mut places = FxHashMap::<String, u64>::default();
    idle.iter().for_each(|it| add_to(places.entry(it.who(false)).or_default(), it.ns));
    let mut places = Vec::from_iter(places);
    places.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    let line = |shown: usize, name_width: usize| {
        let named = places[..shown].iter().map(|(who, ns)| {
            format!("{} in {}", duration_us(micros(*ns)), cut(&printable(who), name_width))
        });
        let more = (places.len() - shown) as u64;
        let more = (more > 0).then(|| format!("and {}", counted(more, "more place")));
        format!("Taken for idle: {}.", Vec::from_iter(named.chain(more)).join(", "))
    };
    let mut lines = (1..=places.len().min(MAX_IDLE_PLACES)).rev().map(|it| line(it, usize::MAX));
    let first = places.first()?;
    Some(lines.find(|it| it.width() <= screen.width).unwrap_or_else(|| {
        let excess = line(1, usize::MAX).width() - screen.width;
        cut(&line(1, first.0.width().saturating_sub(excess).max(1)), screen.width)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_name_keeps_its_function_and_its_process() {
        let names = ["pay (shop.py:4) (python3)", "Shop::pay(int) const", "sync.(*Mutex).Lock"];
        assert_eq!(names.map(shortened), ["pay (python3)", "Shop::pay", "sync.(*Mutex).Lock"]);
    }
}
