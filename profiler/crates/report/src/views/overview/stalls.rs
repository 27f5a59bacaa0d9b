//! Who stalled, what for and because of whom; and what was taken for idle.

use crate::model::{
    ClassifiedWait, Name, NameKind, Profile, WaitKind, add_to, micros, process_name,
};
use crate::render::{Screen, Table, cut, duration_us, with_margin};
use crate::views::runqueue::holders;
use crate::views::wait_stats::{grouped, heaviest};
use hotwait_capture::{scaled, sum};
use hotwait_text::{counted, printable};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::rc::Rc;
use unicode_width::UnicodeWidthStr;

const MAX_IDLE_PLACES: usize = 3;

/// What the waits of a row share. Waits for a CPU have no call site, as they fall anywhere.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    comm: String,
    place: Option<String>,
    kind: WaitKind,
    peer: Option<String>,
}

pub struct WaitGroup<'a> {
    key: Key,
    ns: u64,
    waits: Vec<ClassifiedWait<'a>>,
}

/// The heaviest first.
pub fn wait_groups<'a>(profile: &Profile, waits: Vec<ClassifiedWait<'a>>) -> Vec<WaitGroup<'a>> {
    let mut groups = FxHashMap::<Key, Vec<ClassifiedWait>>::default();
    for waits in grouped(waits, |it| (it.wait.thread_id(), Rc::as_ptr(&it.site))).into_values() {
        let ClassifiedWait { wait, site, .. } = &waits[0];
        let comm = process_name(profile.thread(wait.thread_id()));
        let key = if site.kind.wants_cpu() {
            Key { comm, place: None, kind: WaitKind::Runnable, peer: None }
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
        self.key.place.is_none()
    }

    /// The process and the call site, which may leave out a script's file.
    fn who(&self, with_file: bool) -> String {
        let Key { comm, place, .. } = &self.key;
        let Some(place) = place else { return comm.clone() };
        let name = Name { text: place.clone(), kind: NameKind::Interpreted };
        format!("{comm} {}", if with_file { place } else { name.bare() })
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
        holder.unwrap_or(("its CPU quota".to_owned(), throttled_ns))
    }

    fn cells(&self, profile: &Profile, with_file: bool) -> Vec<String> {
        let margin_ns = profile.error_of_stalled(&self.waits).margin_ns(profile.site_totals());
        let (cause, ns) = self.cause(profile);
        let cause = match scaled(200, ns, self.ns).div_ceil(2) {
            100.. => cause,
            percent => format!("{cause} ({percent}%)"),
        };
        let time = with_margin(micros(self.ns), micros(margin_ns));
        vec![time, self.who(with_file), self.awaited(profile), cause]
    }
}

/// `time` is the first column's heading.
pub fn wait_table(profile: &Profile, time: &str, groups: &[WaitGroup], screen: Screen) -> Table {
    let table = |with_file| {
        let mut table = Table::new(&[time, "WHO", "FOR!", "BECAUSE OF"]);
        table.add_some(groups.iter().map(|it| it.cells(profile, with_file)), usize::MAX);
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
