//! Keeping the probes in each process that can have them, and saying when one has not.
//!
//! A uprobe and a debugger write the same breakpoint, and the kernel takes it for its own. A debugger that
//! finds ours saves it as the program's instruction, and writes it back when it leaves, which kills the
//! program once the uprobe is gone. So a traced process gets no probes, and neither do the forks of its
//! program, one of which may share its memory.
//!
//! In a process that has ever had one of our breakpoints, the kernel also swallows a debugger's at any place
//! that is probed for another process. While such a process is traced, no process has probes.
//!
//! The kernel tells nobody of a new tracer, so this thread looks, and does no other slow work.

use super::condition;
use super::condition::Condition;
use super::shared::Shared;
use crate::bpf::uprobes;
use crate::bpf::uprobes::{Attached, Uprobes};
use crate::process::ExecId;
use hotwait_capture::schema::GapCause;
use hotwait_common::event::{Site, role};
use hotwait_sys::clock::now_ns;
use hotwait_sys::procfs;
use hotwait_text::quoted;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A debugger reads symbols for longer than this before it writes a breakpoint.
const LOOK_AT_LEADERS: Duration = Duration::from_millis(5);
const LOOK_AT_THREADS: Duration = Duration::from_millis(250);
/// With many processes or threads, a look waits this many times the CPU time that the last one took.
const REST_FACTOR: u32 = 30;
/// Removing uprobes is mostly waiting, which several threads can do at once.
const MAX_REMOVERS: usize = 16;
/// No request about a process comes later than this after its end.
const HISTORY_NS: u64 = 60_000_000_000;

/// A file, and the places in it that are probed.
pub struct ProbedFile {
    pub file: Arc<File>,
    /// Its device and inode.
    pub identity: (u64, u64),
    pub path: PathBuf,
    pub sites: Arc<uprobes::Sites>,
}

pub enum Request {
    /// A process is new, or runs another program. A held command has none yet.
    Follow(u32, Option<ExecId>),
    /// With when the process may first have run the file; `None` before the recording starts.
    Attach(u32, ProbedFile, Option<u64>),
    /// With when that was.
    LeaderEnded(u32, u64),
    /// It has ended, or left the target.
    Forget(u32),
    /// Answered once all before it is done.
    Confirm(Sender<()>),
}

pub enum Notice {
    /// From this time, these processes are losing their probes.
    Removing(FxHashSet<u32>, u64),
    /// That was done by this time.
    Removed(u64),
    Gap(Gap),
}

/// A time in which a process lacked a file's probes.
pub struct Gap {
    pub pid: u32,
    pub times: Range<u64>,
    pub cause: GapCause,
    pub lacks: Watched,
}

/// What some probes are for.
#[derive(Clone, Copy)]
pub struct Watched {
    pub allocations: bool,
    pub calls: bool,
}

enum State {
    Attached(Attached),
    /// Since when, and why.
    Missing(Option<u64>, GapCause),
}

struct Process {
    /// Tells it from a later user of its pid.
    start_ticks: u64,
    exec_id: Option<ExecId>,
    condition: Condition,
    /// The last time at which it had probes of its own.
    probed_until_ns: u64,
    files: Vec<(ProbedFile, State)>,
}

pub struct Attacher {
    uprobes: Arc<Uprobes>,
    shared: Arc<Shared>,
    notices: Sender<Notice>,
    processes: FxHashMap<u32, Process>,
    /// By pid: when a process was forgotten, and the files whose gaps in it have been stated.
    forgotten: FxHashMap<u32, (u64, Vec<(u64, u64)>)>,
    /// The processes that may lack probes which they can have.
    waiting: VecDeque<u32>,
    /// The programs that are traced in some process.
    traced: FxHashSet<Option<ExecId>>,
    /// No process may have probes.
    is_paused: bool,
    removers: Vec<JoinHandle<()>>,
    warnings: BTreeSet<String>,
}

impl ProbedFile {
    fn watched(&self) -> Watched {
        let has = |is_it: fn(Site) -> bool| self.sites.iter().any(|(_, site)| is_it(*site));
        Watched {
            allocations: has(|it| it.role() != role::NONE),
            calls: has(|it| it.timer().is_some()),
        }
    }

    fn gap(&self, pid: u32, times: Range<u64>, cause: GapCause) -> Notice {
        Notice::Gap(Gap { pid, times, cause, lacks: self.watched() })
    }
}

impl Process {
    fn has_probes(&self) -> bool {
        self.files.iter().any(|(_, state)| matches!(state, State::Attached(_)))
    }

    /// A fork has its parent's breakpoints from the start.
    fn needs_watching(&self, pid: u32) -> bool {
        !self.files.is_empty() || self.exec_id.is_some_and(|exec_id| exec_id.pid != pid)
    }

    fn look(&mut self, pid: u32) -> Condition {
        let found = condition::of(pid);
        let is_same = procfs::start_of(pid).is_some_and(|(ticks, _)| ticks == self.start_ticks);
        self.condition = if is_same { found } else { Condition::Ended };
        self.condition
    }

    /// States the gaps that are open, up to now.
    fn report_gaps(&mut self, pid: u32, is_due: fn(GapCause) -> bool, notices: &Sender<Notice>) {
        let now_ns = now_ns();
        for (file, state) in &mut self.files {
            if let State::Missing(Some(since_ns), cause) = state
                && is_due(*cause)
            {
                let _ = notices.send(file.gap(
                    pid,
                    std::mem::replace(since_ns, now_ns)..now_ns,
                    *cause,
                ));
            }
        }
    }
}

impl Attacher {
    pub fn new(uprobes: Arc<Uprobes>, shared: Arc<Shared>, notices: Sender<Notice>) -> Self {
        let (processes, forgotten, waiting, traced, is_paused, removers, warnings) =
            Default::default();
        Self {
            uprobes,
            shared,
            notices,
            processes,
            forgotten,
            waiting,
            traced,
            is_paused,
            removers,
            warnings,
        }
    }

    /// Until no request can come. Then it removes every probe, and returns its warnings.
    pub fn run(mut self, inbox: &Receiver<Request>) -> BTreeSet<String> {
        let [mut leaders_due, mut threads_due] = [Instant::now(); 2];
        loop {
            if Instant::now() >= threads_due {
                threads_due = next_look(LOOK_AT_THREADS, || self.look_at_threads());
                self.react();
            } else if Instant::now() >= leaders_due {
                leaders_due = next_look(LOOK_AT_LEADERS, || self.look_at_leaders());
                self.react();
            }
            let due = if self.waiting.is_empty() { leaders_due } else { Instant::now() };
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(request) => self.serve(request),
                Err(RecvTimeoutError::Timeout) => self.attach_next(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Vec::from_iter(self.processes.keys().copied()).into_iter().for_each(|it| self.forget(it));
        self.removers.into_iter().for_each(|remover| _ = remover.join());
        self.warnings
    }

    pub fn remove_later(&mut self, attached: Attached) {
        self.removers.retain(|it| !it.is_finished());
        if self.removers.len() < MAX_REMOVERS {
            // A thread that can't start drops it here.
            self.removers.extend(std::thread::Builder::new().spawn(|| drop(attached)));
        }
    }

    fn serve(&mut self, request: Request) {
        match request {
            Request::Follow(pid, exec_id) => self.follow(pid, exec_id),
            Request::Attach(pid, file, since_ns) => self.add_file(pid, file, since_ns),
            Request::LeaderEnded(pid, time_ns) => {
                match self.processes.get_mut(&pid).map(|it| it.look(pid)) {
                    None | Some(Condition::Ended) => self.forget(pid),
                    // Another thread lives on, or has become the leader by its `exec`.
                    Some(_) => {
                        self.withdraw(&[pid], time_ns, GapCause::LeaderEnded);
                        self.waiting.push_back(pid);
                    }
                }
            }
            Request::Forget(pid) => self.forget(pid),
            Request::Confirm(done) => {
                while !self.waiting.is_empty() {
                    self.attach_next();
                }
                let _ = done.send(());
            }
        }
    }

    fn follow(&mut self, pid: u32, exec_id: Option<ExecId>) {
        if self.forgotten.contains_key(&pid) && condition::of(pid) == Condition::Ended {
            return;
        }
        let Some((start_ticks, _)) = procfs::start_of(pid) else { return };
        if self.processes.get(&pid).is_some_and(|it| it.start_ticks != start_ticks) {
            self.forget(pid);
        }
        let (condition, probed_until_ns, files) = (Condition::Free, 0, Vec::new());
        let new = Process { start_ticks, exec_id, condition, probed_until_ns, files };
        self.processes.entry(pid).or_insert(new).exec_id = exec_id;
    }

    fn add_file(&mut self, pid: u32, file: ProbedFile, since_ns: Option<u64>) {
        match self.processes.get_mut(&pid) {
            Some(it) if it.files.iter().any(|(known, _)| known.identity == file.identity) => {}
            Some(process) => {
                process.files.push((file, State::Missing(since_ns, GapCause::Late)));
                self.waiting.push_back(pid);
            }
            None => {
                let is_stated = |since_ns: &u64| {
                    self.forgotten.get(&pid).is_some_and(|(time_ns, identities)| {
                        since_ns < time_ns && identities.contains(&file.identity)
                    })
                };
                if let Some(since_ns) = since_ns.filter(|it| !is_stated(it)) {
                    let _ = self.notices.send(file.gap(pid, since_ns..now_ns(), GapCause::Late));
                }
            }
        }
    }

    fn forget(&mut self, pid: u32) {
        let Some(mut process) = self.processes.remove(&pid) else { return };
        process.report_gaps(pid, |_| true, &self.notices);
        let identities = Vec::from_iter(process.files.iter().map(|(file, _)| file.identity));
        for (_, state) in process.files {
            if let State::Attached(attached) = state {
                self.remove_later(attached);
            }
        }
        self.forgotten.extend((!identities.is_empty()).then(|| (pid, (now_ns(), identities))));
    }

    fn look_at_leaders(&mut self) {
        for (pid, process) in &mut self.processes {
            if process.condition == Condition::Free
                && process.needs_watching(*pid)
                && condition::is_traced(pid)
            {
                process.condition = Condition::Traced;
            }
        }
    }

    fn look_at_threads(&mut self) {
        for (pid, process) in self.processes.iter_mut().filter(|(pid, it)| it.needs_watching(**pid))
        {
            process.look(*pid);
            // So that a capture that is cut short has those that last.
            process.report_gaps(*pid, |cause| cause != GapCause::Late, &self.notices);
        }
        for pid in self.all_that(|it| it.condition == Condition::Ended) {
            self.forget(pid);
        }
        let long_ago_ns = now_ns().saturating_sub(HISTORY_NS);
        self.forgotten.retain(|_, (time_ns, _)| *time_ns > long_ago_ns);
        let leaderless = self.all_that(|it| it.condition == Condition::Leaderless);
        self.withdraw(&leaderless, now_ns(), GapCause::LeaderEnded);
    }

    fn all_that(&self, is_it: impl Fn(&Process) -> bool) -> Vec<u32> {
        self.processes.iter().filter(|(_, it)| is_it(it)).map(|(pid, _)| *pid).collect()
    }

    /// Follows the coming and going of tracers.
    fn react(&mut self) {
        let with_tracer = self.processes.values().filter(|it| it.condition == Condition::Traced);
        let traced: FxHashSet<_> = with_tracer.map(|it| it.exec_id).collect();
        let is_paused = traced.iter().any(|exec_id| self.may_have_had_breakpoints(*exec_id));
        if traced == self.traced && is_paused == self.is_paused {
            return;
        }
        (self.traced, self.is_paused) = (traced, is_paused);
        let mut barred = self.all_that(|it| is_paused || self.traced.contains(&it.exec_id));
        barred.sort_by_key(|pid| self.processes[pid].condition != Condition::Traced);
        self.withdraw(&barred, now_ns(), GapCause::Paused);
        self.waiting = self.all_that(|it| !it.files.is_empty()).into();
    }

    /// Since the program's `exec`, in any process that runs it.
    fn may_have_had_breakpoints(&self, exec_id: Option<ExecId>) -> bool {
        let ExecId { pid, time_ns } = exec_id.unwrap_or_default();
        let is_origin_known = self.processes.get(&pid).is_some_and(|it| it.exec_id == exec_id);
        exec_id.is_some() && !is_origin_known
            || self
                .processes
                .values()
                .any(|it| it.exec_id == exec_id && it.probed_until_ns > time_ns)
    }

    /// Takes the probes out of processes that run on, and returns when they are out.
    fn withdraw(&mut self, pids: &[u32], from_ns: u64, cause: GapCause) {
        // A debugger is likeliest to write at the start of a timed function.
        let (mut probed, mut urgent, mut others) = (FxHashSet::default(), Vec::new(), Vec::new());
        for pid in pids {
            let Some(process) = self.processes.get_mut(pid).filter(|it| it.has_probes()) else {
                continue;
            };
            probed.insert(*pid);
            let cause =
                if process.condition == Condition::Traced { GapCause::Traced } else { cause };
            for (file, state) in &mut process.files {
                if let State::Attached(attached) = state {
                    let links = if file.watched().calls { &mut urgent } else { &mut others };
                    links.extend(attached.drain(..).rev());
                    *state = State::Missing(Some(from_ns), cause);
                }
            }
        }
        if probed.is_empty() {
            return;
        }
        let _ = self.notices.send(Notice::Removing(probed.clone(), from_ns));
        self.uprobes.remove(urgent, others);
        let now_ns = now_ns();
        let _ = self.notices.send(Notice::Removed(now_ns));
        for pid in probed {
            self.processes.entry(pid).and_modify(|it| it.probed_until_ns = now_ns);
        }
    }

    /// One file of one process, as that takes long enough to be worth another look.
    fn attach_next(&mut self) {
        let Some(pid) = self.waiting.pop_front() else { return };
        let is_due = |(_, state): &(ProbedFile, State)| matches!(state, State::Missing(_, cause) if *cause != GapCause::Refused);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(nth) = process.files.iter().position(is_due) else { return };
        // After the end, only the gap is of interest.
        if self.shared.stop_ns().is_some() {
            return;
        }
        let obstacle = match process.look(pid) {
            Condition::Ended => return self.forget(pid),
            Condition::Traced => Some(GapCause::Traced),
            Condition::Leaderless => Some(GapCause::LeaderEnded),
            _ if self.is_paused || self.traced.contains(&process.exec_id) => Some(GapCause::Paused),
            _ => None,
        };
        if let Some(cause) = obstacle {
            // Its tracer may have left already, and the time until then keeps its own cause.
            process.report_gaps(pid, |cause| cause == GapCause::Traced, &self.notices);
            for (_, state) in process.files.iter_mut().filter(|it| is_due(it)) {
                if let State::Missing(since_ns, _) = *state {
                    *state = State::Missing(since_ns.or(Some(0)), cause);
                }
            }
            return self.react();
        }
        self.waiting.push_front(pid);
        let (file, state) = &mut process.files[nth];
        let State::Missing(since_ns, cause) = *state else { return };
        match self.uprobes.attach(pid, &file.file, &file.sites) {
            Ok(attached) => {
                (*state, process.probed_until_ns) = (State::Attached(attached), u64::MAX);
                let gap = since_ns.map(|it| file.gap(pid, it..now_ns(), cause));
                gap.into_iter().for_each(|it| _ = self.notices.send(it));
            }
            // Its leader has just ended.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {
                _ = self.waiting.pop_front()
            }
            Err(error) => {
                *state = State::Missing(since_ns.or(Some(0)), GapCause::Refused);
                let is_denied = error.kind() == ErrorKind::PermissionDenied;
                let cure = if is_denied { ": run hotwait with sudo" } else { "" };
                let path = quoted(&file.path);
                self.warnings
                    .insert(format!("the kernel refused the probes in {path} ({error}){cure}"));
            }
        }
    }
}

/// Makes a look, and returns when the next is due.
fn next_look(least: Duration, look: impl FnOnce()) -> Instant {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = cpu_time();
    look();
    Instant::now() + least.max(cpu_time().saturating_sub(before) * REST_FACTOR)
}
