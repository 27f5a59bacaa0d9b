//! The `locks` view: each contended lock, who waited for it, who held it meanwhile, and who released it.

use super::deadlocks::{self, Deadlock};
use super::heading::{missing_causes, notes_on_tasks};
use super::holders::Releases;
use super::request::Request;
use super::view::{TableData, TableView};
use super::wait_stats::{FIGURE_COLUMNS, WaitStats, figure_cells, grouped, heaviest};
use crate::model::{ClassifiedWait, Ending, Profile, WaitKind, add_to, micros, process_name};
use crate::render::{Screen, Table, duration_us};
use hotwait_capture::StackId;
use hotwait_text::printable;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::io::{self, Write};

/// The stacks that are listed for each lock, on each side.
const MAX_STACKS: usize = 20;
pub const NOT_SHOWN: &str = "Spinlocks are not shown. Nor are the locks that suspend a task without \
    blocking its thread, such as tokio's, other than Go's and asyncio's.";
const MAX_ROWS: usize = 20;
const LOCKS_IN_DETAIL: usize = 5;
const STACKS_IN_DETAIL: usize = 3;
const FRAMES_IN_DETAIL: usize = 8;

pub const VIEW: TableView = TableView {
    html_table: Some("locks"),
    ..TableView::new("locks", "Contended locks, their waiters, and the code that held them", build)
};

fn build(request: &Request) -> Box<dyn TableData> {
    request.warn_if_no_waits();
    request.explain_if_no_threads();
    Box::new(Locks::of(request.profile))
}

#[derive(Serialize)]
pub struct Locks {
    pub locks: Vec<Lock>,
    pub deadlocks: Vec<Deadlock>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Lock {
    pub name: String,
    pub kind: String,
    pub comm: String,
    #[serde(flatten)]
    pub figures: WaitStats,
    pub waiters: Vec<StackShare>,
    /// Each stack ends with the function that held it.
    pub holders: Vec<StackShare>,
    pub releasers: Vec<StackShare>,
}

/// A stack, root first, and its part of some waiting time.
#[derive(Serialize)]
pub struct StackShare {
    pub place: String,
    pub stack: Vec<String>,
    pub wait_us: u64,
}

#[derive(PartialEq, Eq, Hash)]
pub enum LockId {
    /// A futex: its process and address.
    Futex(u32, u64),
    /// A kernel lock or a runtime's, known only by where it is taken.
    CallSite(String),
}

impl Locks {
    pub fn of(profile: &Profile) -> Self {
        let (contended, others): (Vec<_>, Vec<_>) =
            profile.waits_with_tasks().partition(|it| it.site.kind.is_lock());
        let deadlocks = deadlocks::find(profile, &contended);
        let instances = grouped(contended, |it| (lock_id(profile, it), it.site.kind));
        // Locks with one name, such as those of a table's rows, are one to the reader.
        let mut named = FxHashMap::<_, Vec<ClassifiedWait>>::default();
        for ((_, kind), waits) in instances {
            let process = process_name(profile.thread(waits[0].wait.thread_id()));
            named.entry((lock_name(profile, &waits), kind, process)).or_default().extend(waits);
        }
        let lock = |((name, kind, comm), waits): ((_, WaitKind, _), Vec<_>)| Lock {
            name,
            kind: kind.name(),
            comm,
            figures: WaitStats::of(profile, &waits),
            waiters: waiters(profile, &waits),
            holders: holders(profile, &waits),
            releasers: releasers(profile, &waits),
        };
        let mut locks: Vec<_> = named.into_iter().map(lock).collect();
        locks.sort_by_cached_key(|lock| (Reverse(lock.figures.wait_us), lock.name.clone()));
        let mut notes = vec![NOT_SHOWN.to_owned()];
        if others.iter().any(|it| {
            matches!(it.site.kind, WaitKind::Futex | WaitKind::Semaphore | WaitKind::Condvar)
                && !it.site.is_idle
        }) {
            notes.push("A program's own locks may be among the futex, semaphore and condvar waits of --view stalls.".to_owned());
        }
        notes.extend(missing_causes(profile));
        notes.extend(notes_on_tasks(profile, locks.iter().any(|it| it.figures.is_of_tasks)));
        Locks { locks, deadlocks, notes }
    }
}

pub fn lock_id(profile: &Profile, ClassifiedWait { wait, site, .. }: &ClassifiedWait) -> LockId {
    match (site.kind, wait.futex.filter(|_| !site.is_lock_by_rule)) {
        (WaitKind::Mutex, Some(futex)) => {
            LockId::Futex(profile.thread(wait.thread_id()).pid, futex.address)
        }
        // Its readers and its writers wait on neighbouring words.
        (WaitKind::Rwlock, Some(futex)) => {
            LockId::Futex(profile.thread(wait.thread_id()).pid, futex.address & !7)
        }
        (WaitKind::Gil, _) => LockId::Futex(profile.thread(wait.thread_id()).pid, 0),
        _ => LockId::CallSite(site.call_site.clone()),
    }
}

/// `None` for a lock that is named after its heaviest call site.
pub fn own_name<'a>(
    profile: &'a Profile,
    ClassifiedWait { wait, site, .. }: &ClassifiedWait,
) -> Option<&'a str> {
    match site.kind {
        WaitKind::Gil => Some("GIL"),
        WaitKind::KernelLock => None,
        _ => profile.lock_variable(wait).filter(|_| !site.is_lock_by_rule),
    }
}

fn lock_name(profile: &Profile, waits: &[ClassifiedWait]) -> String {
    let call_site = || {
        heaviest(waits, |it| it.wait.stack_id(), |it| it.site.call_site.clone()).swap_remove(0).0
    };
    own_name(profile, &waits[0]).map_or_else(call_site, str::to_owned)
}

fn waiters(profile: &Profile, waits: &[ClassifiedWait]) -> Vec<StackShare> {
    shares(heaviest(
        waits,
        |it| it.wait.stack_id(),
        |ClassifiedWait { wait, site, .. }| {
            (site.call_site.clone(), profile.stack_in_process(wait.thread_id(), wait.stack_id()))
        },
    ))
}

fn holders(profile: &Profile, waits: &[ClassifiedWait]) -> Vec<StackShare> {
    let mut firsts = FxHashMap::<_, u64>::default();
    for (chain, ns) in profile.weigh_chains(waits) {
        let first = profile
            .steps(chain)
            .first()
            .map(|it| (it.wait.thread_id(), it.wait.stack_id(), it.kind));
        let ending = profile.ending(chain).filter(|_| first.is_none());
        add_to(firsts.entry((first, ending)).or_default(), ns);
    }
    let (releases, mut totals) = (Releases::of(profile, waits), FxHashMap::<_, u64>::default());
    for (first, ns) in firsts {
        let holder = match first {
            (Some((thread, StackId::EMPTY, _)), _) => {
                ("[running]".to_owned(), vec![process_name(profile.thread(thread))])
            }
            (Some((thread, stack, kind)), _) => {
                let (place, stack) = releases.holder(profile, stack, kind);
                let mut frames = profile.stack_in_process(thread, stack);
                let at = frames.iter().rposition(|it| {
                    it.strip_prefix(&place)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with("_["))
                });
                frames.truncate(at.map_or(frames.len(), |at| at + 1));
                (place, frames)
            }
            (None, Some(Ending::OlderCapture)) => continue,
            (None, ending) => {
                let label = profile.ending_label(ending.unwrap_or(Ending::Unknown("timed out")));
                (label.clone(), vec![label])
            }
        };
        add_to(totals.entry(holder).or_default(), ns);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    shares(totals)
}

fn releasers(profile: &Profile, waits: &[ClassifiedWait]) -> Vec<StackShare> {
    // A task's waker is not seen.
    let of_threads = Vec::from_iter(waits.iter().filter(|it| !it.wait.is_of_tasks()).cloned());
    shares(heaviest(
        &of_threads,
        |it| (it.wait.waker, it.wait.is_open),
        |ClassifiedWait { wait, .. }| {
            let frames = profile.frame_names(wait.waker_stack());
            (profile.waker_call_site(wait), [vec![profile.waker_name(wait)], frames].concat())
        },
    ))
}

fn shares(totals: Vec<((String, Vec<String>), u64)>) -> Vec<StackShare> {
    let share = |((place, stack), ns)| StackShare { place, stack, wait_us: micros(ns) };
    totals.into_iter().take(MAX_STACKS).map(share).collect()
}

pub fn lock_table(view: &Locks, most: usize) -> Table {
    let mut table = Table::new(&[&[">WAITED"], &FIGURE_COLUMNS[..], &["PROCESS", "LOCK"]].concat());
    table.add_some(
        view.locks.iter().map(|it| figure_cells(&it.figures, &[&it.kind, &it.comm, &it.name])),
        most,
    );
    table
}

impl TableData for Locks {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        deadlocks::write(&self.deadlocks, out)?;
        lock_table(self, MAX_ROWS).write("Contended locks", out)?;
        if self.locks.is_empty() {
            writeln!(
                out,
                "\nNo thread that is shown waited for a mutex, a rwlock, a GIL or a kernel lock."
            )?;
        }
        for lock in self.locks.iter().take(LOCKS_IN_DETAIL) {
            writeln!(out, "\n{}", printable(&lock.name))?;
            for (side, shares) in [
                ("waited in  ", &lock.waiters),
                ("held by    ", &lock.holders),
                ("released by", &lock.releasers),
            ] {
                for share in shares.iter().take(STACKS_IN_DETAIL) {
                    writeln!(
                        out,
                        "  {:>8}  {side}  {}",
                        duration_us(share.wait_us),
                        printable(&callers(share))
                    )?;
                }
            }
        }
        writeln!(out, "\n{}", self.notes.join("\n"))
    }
}

/// The call site, and what led to it.
fn callers(share: &StackShare) -> String {
    let is_call_site = |frame: &&String| share.place.starts_with(frame.trim_end_matches("_[i]"));
    let frames = share.stack.iter().skip(1).rev().skip_while(|frame| !is_call_site(frame));
    let frames: Vec<&str> = frames.take(FRAMES_IN_DETAIL).map(String::as_str).collect();
    if frames.is_empty() { share.place.clone() } else { frames.join(" ← ") }
}
