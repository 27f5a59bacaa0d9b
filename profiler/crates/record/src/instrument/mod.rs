//! Putting uprobes into the target's processes, and into no others, for `--alloc` and `--time-calls`.
//!
//! The kernel ties a uprobe to one process. So a process that is there at the start has its probes from
//! the start, and a later one from a moment after it was seen; that gap is measured and stated.
//!
//! No way around that is safe. A fork keeps the breakpoints, but runs no program at them. A link without a
//! pid puts breakpoints into every process of the host. An inherited event of the uprobe PMU reads its path
//! again in the target, whose fork then fails. One that is defined in tracefs can't be taken out of a single
//! child, and its definition outlives a killed recorder and keeps the file's mount busy.

mod allocators;
mod attacher;
mod condition;
mod config;
mod exits;
mod plan;
mod scanner;
mod shared;

pub use attacher::{Gap, Notice};
pub use config::Config;
pub use hotwait_symbolize::Pattern;
pub use plan::Timer;

use crate::bpf::uprobes::Uprobes;
use crate::process::{ExecId, Executables, Layout};
use anyhow::{Context, Result, bail};
use attacher::Attacher;
use hotwait_binary::elf::Architecture;
use hotwait_capture::schema::{Untimed, UntimedReason};
use hotwait_common::frame::ModuleId;
use hotwait_symbolize::{Job, SearchPaths};
use hotwait_sys::clock::now_ns;
use hotwait_sys::procfs;
use hotwait_sys::region::VDSO;
use hotwait_text::failure::wrong_call;
use hotwait_text::printable;
use plan::{Findings, MAX_TIMERS};
use rustc_hash::{FxHashMap, FxHashSet};
use scanner::{Order, Request, Scanner};
use shared::Shared;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub struct Instruments {
    /// See [`Uprobes::measure`].
    pub trap_ns: Vec<u64>,
    config: Config,
    shared: Arc<Shared>,
    requests: mpsc::Sender<Request>,
    scanner: JoinHandle<Findings>,
    to_attacher: mpsc::Sender<attacher::Request>,
    attacher: JoinHandle<BTreeSet<String>>,
    notices: mpsc::Receiver<Notice>,
    /// By pid.
    followed: FxHashMap<u32, Followed>,
    has_started: bool,
}

struct Followed {
    seen_ns: u64,
    exec_id: Option<ExecId>,
    /// For that program.
    ordered: FxHashSet<ModuleId>,
}

impl Instruments {
    pub fn new(uprobes: Arc<Uprobes>, config: Config) -> Result<Self> {
        let measured = (!config.patterns.is_empty())
            .then(|| uprobes.measure(&File::open("/proc/self/exe")?, own_file_offset))
            .transpose();
        let (trap_ns, attached) = measured
            .context("can't attach a uprobe, which takes CAP_SYS_ADMIN or sudo")?
            .unwrap_or_default();
        let (shared, (requests, inbox)) = (Arc::<Shared>::default(), mpsc::channel());
        let ((to_attacher, orders), (to_recorder, notices)) = (mpsc::channel(), mpsc::channel());
        let mut attacher = Attacher::new(uprobes, Arc::clone(&shared), to_recorder);
        let attacher = std::thread::Builder::new().spawn(move || {
            attacher.remove_later(attached);
            attacher.run(&orders)
        })?;
        let (paths, onward) = (SearchPaths::new(&[])?, to_attacher.clone());
        let scanner = Scanner::new(config.clone(), paths, Arc::clone(&shared));
        let scanner = std::thread::Builder::new().spawn(move || scanner.run(&inbox, onward))?;
        Ok(Self {
            trap_ns,
            config,
            shared,
            requests,
            scanner,
            to_attacher,
            attacher,
            notices,
            followed: FxHashMap::default(),
            has_started: false,
        })
    }

    /// For a command that is still held: the files that it is about to map.
    pub fn expect(&mut self, pid: u32, executables: &mut Executables) {
        self.follow(pid, None);
        (0..executables.count())
            .for_each(|module| self.order(pid, ModuleId(module), None, 0, executables));
    }

    /// Call this whenever a process's mappings have changed.
    pub fn notice(
        &mut self,
        pid: u32,
        since_ns: u64,
        layout: &Layout,
        executables: &mut Executables,
    ) {
        self.follow(pid, Some(layout.program.exec_id));
        for mapping in layout.mappings().filter(|it| it.module != ModuleId::ANONYMOUS) {
            self.order(
                pid,
                mapping.module,
                Some(mapping.start.0..mapping.end.0),
                since_ns,
                executables,
            );
        }
    }

    fn follow(&mut self, pid: u32, exec_id: Option<ExecId>) {
        if pid != std::process::id()
            && self.followed.get(&pid).is_none_or(|it| it.exec_id != exec_id)
        {
            let ordered = FxHashSet::default();
            self.followed.insert(pid, Followed { seen_ns: now_ns(), exec_id, ordered });
            let _ = self.to_attacher.send(attacher::Request::Follow(pid, exec_id));
        }
    }

    fn order(
        &mut self,
        pid: u32,
        module: ModuleId,
        addresses: Option<Range<u64>>,
        since_ns: u64,
        executables: &mut Executables,
    ) {
        let is_new = self.followed.get_mut(&pid).is_some_and(|it| it.ordered.insert(module));
        if !is_new || executables[module].path == Path::new(VDSO) {
            return;
        }
        let Some(held) = executables.hold(module).cloned() else { return };
        let job = Job {
            module: 0,
            architecture: Architecture::NATIVE,
            path: executables[module].path.clone(),
            build_id: executables[module].image.build_id.clone(),
            file: Some(held.file),
            root: held.root,
            looks_on_host: true,
            asks_servers: false,
            reads_dwarf: true,
            has_offsets: false,
            locations: Vec::new(),
        };
        let mapping = addresses.map(|it| procfs::mapped_file(pid, &it));
        let since_ns = self.has_started.then_some(since_ns);
        // A scanner that has failed is reported at the end.
        let _ = self
            .requests
            .send(Request::Attach(Order { pid, module, job, mapping, since_ns }.into()));
    }

    /// The kernel ties the probes to that thread.
    pub fn end_leader(&mut self, pid: u32, time_ns: u64) {
        if self.followed.remove(&pid).is_some() {
            let _ = self.to_attacher.send(attacher::Request::LeaderEnded(pid, time_ns));
        }
    }

    pub fn detach(&mut self, pid: u32) {
        self.followed.remove(&pid);
        let _ = self.to_attacher.send(attacher::Request::Forget(pid));
    }

    /// Takes the probes out of the processes that have left the target.
    pub fn end_sweep(&mut self, started_ns: u64, alive: &FxHashSet<u32>) {
        let gone = self
            .followed
            .iter()
            .filter(|(pid, it)| it.seen_ns < started_ns && !alive.contains(pid));
        gone.map(|(pid, _)| *pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.detach(pid));
    }

    /// Waits until all that is known of the target has its probes.
    pub fn start(&mut self) -> Result<()> {
        let (sender, done) = mpsc::channel();
        let _ = self.requests.send(Request::Confirm(sender));
        done.recv().context("a file of the target could not be searched for functions")?;
        self.has_started = true;
        let found = self.shared.found();
        if found.has_too_many {
            return Err(wrong_call(format!(
                "--time-calls matches over {MAX_TIMERS} functions\n  Narrow it, as with FILE:FUNCTION."
            )));
        }
        if let Some(Untimed { name, .. }) = found.in_go.as_ref().filter(|_| found.timers.is_empty())
        {
            bail!(
                "`{}` can't be timed: {}\n  Leave out --time-calls: the clock and the waits work with Go.",
                printable(name),
                UntimedReason::InGo.explanation()
            );
        }
        Ok(())
    }

    pub fn timers_from(&self, first: usize) -> Vec<Timer> {
        self.shared.found().timers.get(first..).unwrap_or_default().to_vec()
    }

    pub fn stop_at(&self, time_ns: u64) {
        self.shared.stop_ns.get_or_init(|| time_ns);
    }

    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        self.notices.try_iter()
    }

    /// Removes the probes, and hands over the last notices. Returns the functions that were not timed, and warnings.
    pub fn finish(self, take: impl FnMut(Notice)) -> (Vec<Untimed>, Vec<String>) {
        drop((self.requests, self.to_attacher));
        let refusals = self.attacher.join().unwrap_or_default();
        self.notices.try_iter().for_each(take);
        let Ok(mut findings) = self.scanner.join() else {
            return (Vec::new(), vec!["searching one of the target's files for functions failed, so later files got no probes".to_owned()]);
        };
        let unmatched =
            self.config.patterns.iter().filter(|it| !findings.matched.contains(&it.text));
        findings
            .untimed
            .extend(unmatched.map(|it| Untimed { name: it.text.clone(), ..Untimed::default() }));
        findings.warnings.extend(refusals);
        let mut warnings: Vec<String> =
            findings.warnings.into_iter().take(hotwait_symbolize::MAX_WARNINGS).collect();
        warnings.extend(findings.unseen_heaps.iter().map(|runtime| {
            format!("--alloc doesn't see the objects on {runtime}'s own heap, but at most the memory that it takes for them")
        }));
        if self.config.allocations && !findings.has_allocator && findings.unseen_heaps.is_empty() {
            warnings.push(
                "--alloc found no malloc in the target: a static program needs its symbols"
                    .to_owned(),
            );
        }
        if findings.has_too_many {
            warnings.push(format!(
                "--time-calls matched over {MAX_TIMERS} functions, so later files got no probes"
            ));
        }
        (findings.untimed, warnings)
    }
}

fn own_file_offset(address: u64) -> io::Result<u64> {
    let (_, regions) = procfs::regions(std::process::id())?;
    let region =
        regions.iter().find(|it| it.addresses.contains(&address)).ok_or(io::ErrorKind::NotFound)?;
    Ok(address - region.addresses.start + region.file_offset)
}
