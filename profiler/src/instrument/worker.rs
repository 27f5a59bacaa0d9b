//! Reading files and attaching, on a thread of their own: both take long, and the recording goes on.

use super::plan::{self, Findings, Planner};
use super::{Shared, Wishes};
use crate::common::event::Site;
use crate::common::frame::ModuleId;
use crate::elf::{self, Reader};
use crate::files;
use crate::kernel::now_ns;
use crate::kernel::uprobes::{Attached, Uprobes};
use crate::symbolize::{Job, Places, lookup};
use crate::text::quoted;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// The files that are kept open, to be searched for inlined functions at the end.
const MAX_SEARCHED: usize = 64;
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// Removing uprobes is mostly waiting, which several threads can do at once.
const MAX_REMOVERS: usize = 16;

pub enum Request {
    Attach(Box<Order>),
    Detach(u32),
    /// Answered once all before it is done.
    Confirm(mpsc::Sender<()>),
}

pub struct Order {
    pub pid: u32,
    pub module: ModuleId,
    pub job: Job,
    /// Its mapping in /proc. Each container has a file of its own, though the builds are one module.
    pub mapping: Option<PathBuf>,
    /// From when the process may have run it; `None` before the recording starts.
    pub since_ns: Option<u64>,
}

pub struct Worker {
    uprobes: Arc<Uprobes>,
    wishes: Wishes,
    places: Places,
    shared: Arc<Shared>,
    findings: Findings,
    plans: FxHashMap<ModuleId, Vec<(u64, Site)>>,
    searched: Vec<Job>,
    /// By pid, and by the file's device and inode.
    attached: FxHashMap<u32, FxHashMap<(u64, u64), Attached>>,
    removers: Vec<JoinHandle<()>>,
    /// By pid: the longest that it ran without some of its probes.
    pub gaps_ns: FxHashMap<u32, u64>,
}

impl Worker {
    pub fn new(uprobes: Arc<Uprobes>, wishes: Wishes, places: Places, shared: Arc<Shared>) -> Self {
        let (findings, plans, searched, attached, removers, gaps_ns) = Default::default();
        Self {
            uprobes,
            wishes,
            places,
            shared,
            findings,
            plans,
            searched,
            attached,
            removers,
            gaps_ns,
        }
    }

    pub fn serve(&mut self, request: Request) {
        match request {
            Request::Attach(order) => self.attach(*order),
            Request::Detach(pid) => {
                let all = self.attached.remove(&pid).into_iter().flat_map(|it| it.into_values());
                all.for_each(|it| self.remove(it));
            }
            Request::Confirm(done) => {
                self.shared.publish(&self.findings);
                let _ = done.send(());
            }
        }
    }

    pub fn remove(&mut self, attached: Attached) {
        self.removers.retain(|it| !it.is_finished());
        if self.removers.len() < MAX_REMOVERS {
            // A thread that can't start drops it here.
            self.removers.extend(std::thread::Builder::new().spawn(|| drop(attached)));
        }
    }

    pub fn finish(mut self) -> Findings {
        self.attached
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.serve(Request::Detach(pid)));
        for job in &self.searched {
            lookup::with(job, &self.places, |it| {
                plan::add_fates(it, &job.path, &self.wishes.patterns, &mut self.findings)
            });
        }
        self.removers.into_iter().for_each(|remover| _ = remover.join());
        self.findings
    }

    fn attach(&mut self, Order { pid, module, job, mapping, since_ns }: Order) {
        let Some(held) = job.file.clone() else { return };
        let (path, build_id) = (job.path.clone(), job.build_id.clone());
        if !self.plans.contains_key(&module) {
            self.plan(module, job);
        }
        let sites = &self.plans[&module];
        if sites.is_empty() {
            return;
        }
        let is_same_build = |file: &File| {
            !build_id.is_empty()
                && elf::any_build_id(&Reader::cached(file)) == Some(build_id.clone())
        };
        let mapped = mapping
            .and_then(|it| files::open_regular(&files::handle(&it).ok()?).ok())
            .filter(is_same_build);
        let file = mapped.as_ref().unwrap_or(&held);
        let Ok(identity) = file.metadata().map(|it| (it.dev(), it.ino())) else { return };
        let attached = self.attached.entry(pid).or_default();
        if attached.contains_key(&identity) {
            return;
        }
        // After the end, only the gap is of interest.
        match self.shared.stop_ns().is_none().then(|| self.uprobes.attach(pid, file, sites)) {
            Some(Ok(links)) => _ = attached.insert(identity, links),
            Some(Err(error)) if error.raw_os_error() != Some(libc::ESRCH) => {
                let cure = if error.kind() == std::io::ErrorKind::PermissionDenied {
                    ": run hotwait with sudo"
                } else {
                    ""
                };
                self.findings.warnings.insert(format!(
                    "the kernel refused the probes in {} ({error}){cure}",
                    quoted(&path)
                ));
            }
            _ => {}
        }
        if let Some(since_ns) = since_ns {
            let gap_ns = self.gaps_ns.entry(pid).or_default();
            *gap_ns =
                self.shared.stop_ns().unwrap_or_else(now_ns).saturating_sub(since_ns).max(*gap_ns);
        }
    }

    fn plan(&mut self, module: ModuleId, job: Job) {
        let timers_before = self.findings.timers.len();
        let sites = lookup::with(&job, &self.places, |lookup| {
            Planner {
                lookup,
                module,
                path: &job.path,
                findings: &mut self.findings,
                sites: Default::default(),
            }
            .plan(&self.wishes)
        });
        // The recorder must know a timer before its first call.
        self.shared.publish(&self.findings);
        self.plans.insert(module, sites.unwrap_or_default());
        let is_of_interest = self.findings.timers.len() > timers_before
            || !SYSTEM_FOLDERS.iter().any(|it| job.path.starts_with(it));
        if !self.wishes.patterns.is_empty() && is_of_interest && self.searched.len() < MAX_SEARCHED
        {
            self.searched.push(job);
        }
    }
}
