//! Who stalled, what for and because of whom; and what was taken for idle.

use crate::model::{ClassifiedWait, NameKind, Profile, WaitKind, add_to, micros, process_name};
use crate::render::{Screen, Table, cut, duration_us, with_margin};
use crate::views::runqueue::{IDLE, holders};
use crate::views::wait_stats::{falls_anywhere, grouped, heaviest};
use hotwait_capture::{scaled, sum};
use hotwait_text::{counted, printable};
use regex::Regex;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::LazyLock;
use unicode_width::UnicodeWidthStr;

const MAX_IDLE_PLACES: usize = 3;

/// What the waits of a row share. Those that fall anywhere have no call site.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    comm: String,
    place: Option<String>,
    kind: WaitKind,
    peer: Option<String>,
}

pub struct WaitGroup<'a> {
    key: Key,
    pub ns: u64,
    waits: Vec<ClassifiedWait<'a>>,
}

/// The heaviest first.
pub fn wait_groups<'a>(profile: &Profile, waits: Vec<ClassifiedWait<'a>>) -> Vec<WaitGroup<'a>> {
    let mut groups = FxHashMap::<Key, Vec<ClassifiedWait>>::default();
    for waits in grouped(waits, |it| (it.wait.thread_id(), Rc::as_ptr(&it.site))).into_values() {
        let ClassifiedWait { wait, site, .. } = &waits[0];
        let comm = process_name(profile.thread(wait.thread_id()));
        let key = if falls_anywhere(site.kind) {
            let kind = if site.kind.wants_cpu() { WaitKind::Runnable } else { site.kind };
            Key { comm, place: None, kind, peer: None }
        } else {
            let place = Some(site.call_site.clone());
            Key { comm, place, kind: site.kind, peer: site.peer.clone() }
        };
        groups.entry(key).or_default().extend(waits);
    }
    let group = |(key, waits): (Key, Vec<ClassifiedWait<'a>>)| WaitGroup {
        key,
        ns: sum(waits.iter().map(|it| it.weight_ns)),
        waits,
    };
    let mut groups: Vec<WaitGroup> = groups.into_iter().map(group).collect();
    groups.sort_by(|a, b| (Reverse(a.ns), &a.key).cmp(&(Reverse(b.ns), &b.key)));
    groups
}

impl WaitGroup<'_> {
    pub fn wants_cpu(&self) -> bool {
        self.key.kind.wants_cpu()
    }

    pub fn place(&self) -> Option<&str> {
        self.key.place.as_deref()
    }

    /// The process and the call site, whole or shortened.
    fn who(&self, is_whole: bool) -> String {
        let Key { comm, place, .. } = &self.key;
        match place {
            Some(place) if is_whole => format!("{comm} {place}"),
            Some(place) => format!("{comm} {}", shortened(place)),
            None => comm.clone(),
        }
    }

    fn awaited(&self, profile: &Profile) -> String {
        let words = match self.key.kind {
            _ if self.key.peer.is_some() => return self.key.peer.clone().unwrap_or_default(),
            WaitKind::Mutex | WaitKind::Rwlock => {
                let waits = &self.waits;
                let variable = |it: &ClassifiedWait| it.wait.futex.and_then(|it| it.variable_id());
                let name = |it: &ClassifiedWait| {
                    let name = &profile.names()[*profile.names_at(variable(it)?).first()?];
                    (name.kind == NameKind::Function).then(|| name.text.clone())
                };
                let name = heaviest(waits, variable, name).swap_remove(0).0;
                return name.map_or("a lock".to_owned(), |name| format!("lock {name}"));
            }
            WaitKind::Runnable | WaitKind::Throttled => "a CPU",
            WaitKind::Condvar => "a condition",
            WaitKind::Semaphore => "a semaphore",
            WaitKind::Barrier => "a barrier",
            WaitKind::Join => "a thread's end",
            WaitKind::Futex => "a futex",
            WaitKind::Gil => "the GIL",
            WaitKind::KernelLock => "a kernel lock",
            WaitKind::Sleep => "a timer",
            WaitKind::Poll => "an event",
            WaitKind::Net => "a socket",
            WaitKind::Pipe => "a pipe",
            WaitKind::Disk => "a disk",
            WaitKind::PageFault => "a page",
            WaitKind::Child => "a child process",
            WaitKind::Other => "the kernel",
        };
        words.to_owned()
    }

    /// Who ended most of the time, or had the CPU for it; and that time.
    fn cause(&self, profile: &Profile) -> (String, u64) {
        if !self.wants_cpu() {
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

    fn cells(&self, profile: &Profile, is_whole: bool) -> Vec<String> {
        let margin_ns = profile.error_of_stalled(&self.waits).margin_ns(profile.site_totals());
        let (cause, ns) = self.cause(profile);
        let cause = if is_whole { cause } else { shortened(&cause) };
        let share = match scaled(200, ns, self.ns).div_ceil(2) {
            100.. => String::new(),
            percent => format!("({percent}%)"),
        };
        let time = with_margin(micros(self.ns), micros(margin_ns));
        vec![time, self.who(is_whole), self.awaited(profile), cause, share]
    }
}

/// Without a script's file and line, and without a function's parameters.
fn shortened(name: &str) -> String {
    static DETAILS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r" \([^()]*:\d+\)|\b\([^()]*\)( const)?").ok());
    DETAILS.as_ref().map_or(name.into(), |it| it.replace_all(name, "")).into_owned()
}

/// `time` is the first column's heading.
pub fn wait_table(profile: &Profile, time: &str, groups: &[WaitGroup], screen: Screen) -> Table {
    // Where there is no room for both, a peer says more than its waker, and a waker more than a kind.
    let has_peer = groups.iter().any(|it| it.key.peer.is_some());
    let [awaited, cause] = if has_peer { ["FOR!", "BECAUSE OF?"] } else { ["FOR?", "BECAUSE OF"] };
    let table = |is_whole| {
        let mut table = Table::new(&[time, "WHO", awaited, cause, ">??"]);
        table.add_some(groups.iter().map(|it| it.cells(profile, is_whole)), usize::MAX);
        table
    };
    Some(table(true)).filter(|it| it.fits(screen)).unwrap_or_else(|| table(false))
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
