//! What most of a group's waiting time ends in, in a few words.

use super::holders::Releases;
use super::wait_stats::heaviest;
use crate::model::{
    ChainId, ClassifiedWait, Ending, Profile, Step, WaitKind, add_to, micros, process_name,
};
use hotwait_capture::{StackId, ThreadId, sum};
use hotwait_text::{printable, quoted};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const RUNNING: &str = "running";
const GARBAGE_COLLECTION: &str = "garbage collection";

#[derive(Serialize)]
pub struct Cause {
    /// The last thread's process; `None` where the chains end without one.
    pub comm: Option<String>,
    /// That thread's, or the frame that ends the chains, or else the wait's own.
    pub place: String,
    /// What that thread did: `running`, or a kind of wait.
    pub kind: Option<String>,
    pub wait_us: u64,
    pub text: String,
    #[serde(skip)]
    pub ending: Option<Ending>,
}

/// What makes chains end alike.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum End {
    OwnWait,
    Thread(String, Option<WaitKind>),
    Label(String),
    /// Whatever else it leads to, it passes through a pause of this process.
    Pause(String),
}

impl Cause {
    /// `chains` are those of the waits, which are blocked and are not empty. An older capture has none.
    pub fn of(
        profile: &Profile,
        waits: &[ClassifiedWait],
        chains: &[(ChainId, u64)],
    ) -> Option<Self> {
        let mut by_last = FxHashMap::<_, Vec<_>>::default();
        let mut ends = BTreeMap::<End, Vec<(ChainId, u64)>>::new();
        let own_pause = waits.iter().all(|it| profile.is_in_pause(it.wait.stack_id()));
        for it @ (chain, _) in chains {
            let own = own_pause.then(|| waits[0].wait.thread_id());
            if let Some(thread) = own.or_else(|| profile.pausing_thread(*chain)) {
                ends.entry(End::Pause(process_name(profile.thread(thread)))).or_default().push(*it);
                continue;
            }
            let last = profile.last_step(*chain).map(|it| (it.wait.thread_id(), it.kind));
            by_last.entry((profile.ending(*chain), last)).or_default().push(*it);
        }
        for ((ending, last), chains) in by_last {
            let end = match (ending, last) {
                (Some(ending), _) => End::Label(profile.ending_label(ending)),
                (_, Some((thread, kind))) => {
                    End::Thread(process_name(profile.thread(thread)), kind)
                }
                _ => End::OwnWait,
            };
            ends.entry(end).or_default().extend(chains);
        }
        let (end, mut chains) =
            ends.into_iter().max_by_key(|it| micros(sum(it.1.iter().map(|it| it.1))))?;
        chains.sort_unstable_by_key(|(chain, ns)| (Reverse(*ns), *chain));
        let (ending, ns) = (profile.ending(chains.first()?.0), sum(chains.iter().map(|it| it.1)));
        let cause =
            |place, text| Self { comm: None, place, kind: None, wait_us: micros(ns), text, ending };
        match end {
            End::OwnWait => {
                let waker = |it: &ClassifiedWait| (it.wait.waker, it.wait.is_open);
                let text = heaviest(waits, waker, |it| profile.ended_by(it.wait)).swap_remove(0).0;
                Some(cause(waits[0].site.call_site.clone(), text))
            }
            End::Label(label) => Some(cause(label.clone(), ending_text(profile, ending?, &label)?)),
            End::Pause(comm) => {
                let is_own = process_name(profile.thread(waits[0].wait.thread_id())) == comm;
                let whose = if is_own { String::new() } else { format!(" in {comm}") };
                Some(Self {
                    comm: Some(comm),
                    ending: None,
                    ..cause(
                        format!("[{GARBAGE_COLLECTION}]"),
                        format!("{GARBAGE_COLLECTION}{whose}"),
                    )
                })
            }
            End::Thread(comm, kind) => {
                let found = place_of(profile, waits, &chains, kind);
                // Where a thread waits for a CPU says little, unless it holds a lock there.
                let is_anywhere =
                    kind.is_some_and(WaitKind::wants_cpu) && !waits[0].site.kind.is_lock();
                let threads = profile.steps(chains[0].0).into_iter().map(|it| it.wait.thread_id());
                let is_own = threads
                    .chain([waits[0].wait.thread_id()])
                    .all(|it| process_name(profile.thread(it)) == comm);
                let (who, ns) = match found.as_ref().filter(|_| !is_anywhere) {
                    Some((place, ns)) if is_own => (place.clone(), *ns),
                    Some((place, ns)) => (format!("{comm} {place}"), *ns),
                    None => (comm.clone(), ns),
                };
                let place = found.map_or(format!("[{RUNNING}]"), |it| it.0);
                Some(Self {
                    comm: Some(comm),
                    kind: Some(kind_name(kind)),
                    wait_us: micros(ns),
                    ..cause(place, format!("{who}, {}", doing(kind)))
                })
            }
        }
    }
}

pub fn kind_name(kind: Option<WaitKind>) -> String {
    kind.map_or(RUNNING.to_owned(), WaitKind::name)
}

/// What a wait is for, where nothing has a name.
pub fn awaited(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Mutex | WaitKind::Rwlock => "a lock",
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
        WaitKind::Channel => "a channel",
        WaitKind::Select => "a select",
        WaitKind::Await => "a future",
        WaitKind::Gc => "the collector",
        WaitKind::Other => "the kernel",
    }
}

/// The same for a task's wait.
pub fn awaited_by_task(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Runnable => "its turn to run",
        WaitKind::Join => "other tasks",
        WaitKind::Other => "its runtime",
        _ => awaited(kind),
    }
}

pub fn doing(kind: Option<WaitKind>) -> &'static str {
    match kind {
        None => RUNNING,
        Some(WaitKind::Runnable) => "waiting for a CPU",
        Some(WaitKind::Throttled) => "throttled",
        Some(WaitKind::Sleep) => "asleep",
        Some(WaitKind::Disk | WaitKind::PageFault) => "waiting for a disk",
        Some(_) => "waiting",
    }
}

pub fn ending_text(profile: &Profile, ending: Ending, label: &str) -> Option<String> {
    Some(match ending {
        Ending::OlderCapture => return None,
        Ending::Unknown(_) if profile.lacks_causes() => return None,
        Ending::Peer { .. } => label.trim_matches(['[', ']']).to_owned(),
        Ending::Deadlock(_) => "a deadlock".to_owned(),
        Ending::Unrecorded(thread) => {
            format!("{}, not recorded", process_name(profile.thread(thread)))
        }
        Ending::Unknown(reason) => format!("unknown: {reason}"),
    })
}

/// Where the last threads were, with the time for which that holds. `None` if no stack shows it.
fn place_of(
    profile: &Profile,
    waits: &[ClassifiedWait],
    chains: &[(ChainId, u64)],
    kind: Option<WaitKind>,
) -> Option<(String, u64)> {
    let lasts = chains
        .iter()
        .filter_map(|(chain, ns)| Some((profile.last_step(*chain)?.wait.stack_id(), *ns)));
    let lasts = Vec::from_iter(lasts.filter(|it| it.0 != StackId::EMPTY));
    let is_holder = waits[0].site.kind.is_lock() && profile.steps(chains.first()?.0).len() == 1;
    if is_holder && waits[0].site.kind != WaitKind::Gil {
        let (releases, mut places) = (Releases::of(profile, waits), BTreeMap::<String, u64>::new());
        lasts.iter().for_each(|(stack, ns)| {
            add_to(places.entry(releases.holder(profile, *stack, kind).0).or_default(), *ns)
        });
        return places.into_iter().max_by_key(|it| it.1);
    }
    let kind = kind.unwrap_or(WaitKind::Runnable);
    (!lasts.is_empty())
        .then(|| profile.common_place(lasts.into_iter().map(|(stack, ns)| (stack, kind, ns))))
}

/// The process that most of these chains lead to first, unless that is the waiter's own.
pub fn first_awaited(
    profile: &Profile,
    waiter_pid: u32,
    chains: &[(ChainId, u64)],
) -> Option<String> {
    let mut names = BTreeMap::<Option<&[u8]>, (u64, Option<ThreadId>)>::new();
    for (chain, ns) in chains {
        let first = profile.steps(*chain).first().map(|it: &&Step| it.wait.thread_id());
        let first = first.filter(|it| profile.thread(*it).pid != waiter_pid);
        add_to(
            &mut names
                .entry(first.map(|it| &profile.thread(it).process_name[..]))
                .or_insert((0, first))
                .0,
            *ns,
        );
    }
    Some(process_name(profile.thread(names.into_values().max()?.1?)))
}

/// How to follow waits into a process that was not recorded.
pub fn unrecorded_advice(profile: &Profile, thread: ThreadId) -> String {
    let thread = profile.thread(thread);
    let (name, pid) = (process_name(thread), thread.pid);
    let container = profile.container_of(thread).map(|it| format!(", in {it}")).unwrap_or_default();
    printable(&format!(
        "{name} (pid {pid}{container}) was not recorded. To follow waits into it, add -p {pid} or --comm {}, \
         or record the whole host.",
        quoted(&name)
    ))
}
