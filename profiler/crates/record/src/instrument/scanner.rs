//! Reading files for the places to probe, on a thread of its own: it takes long, and the recording goes on.

use super::attacher;
use super::attacher::ProbedFile;
use super::config::Config;
use super::plan;
use super::plan::{Findings, Planner};
use super::shared::Shared;
use crate::bpf::uprobes::Sites;
use hotwait_binary::elf;
use hotwait_binary::elf::Reader;
use hotwait_common::frame::ModuleId;
use hotwait_symbolize::{Job, SearchPaths, Symbolizer};
use hotwait_sys::files;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

/// The files that are kept open, to be searched for inlined functions at the end.
const MAX_SEARCHED: usize = 64;
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub enum Request {
    Attach(Box<Order>),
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

pub struct Scanner {
    config: Config,
    symbolizer: Symbolizer,
    shared: Arc<Shared>,
    findings: Findings,
    plans: FxHashMap<ModuleId, Arc<Sites>>,
    searched: Vec<Job>,
}

impl Scanner {
    pub fn new(config: Config, paths: SearchPaths, shared: Arc<Shared>) -> Self {
        let (findings, plans, searched) = Default::default();
        Self {
            config,
            symbolizer: Symbolizer::new(paths.into()),
            shared,
            findings,
            plans,
            searched,
        }
    }

    /// Passes on to the attacher what it is to do about each request.
    pub fn run(
        mut self,
        requests: &mpsc::Receiver<Request>,
        attacher: mpsc::Sender<attacher::Request>,
    ) -> Findings {
        while let Some(request) = self.symbolizer.await_request(requests) {
            let onward = match request {
                Request::Attach(order) => self.prepare(*order),
                Request::Confirm(done) => {
                    self.shared.publish(&self.findings);
                    Some(attacher::Request::Confirm(done))
                }
            };
            let _ = onward.map(|it| attacher.send(it));
        }
        drop(attacher);
        for job in &self.searched {
            let (inlined, warning) = self.symbolizer.find_inlined(job, &self.config.patterns);
            plan::add_inlined(inlined, &job.path, &self.config.patterns, &mut self.findings);
            self.findings.warnings.extend(warning);
        }
        self.findings
    }

    fn prepare(&mut self, order: Order) -> Option<attacher::Request> {
        let Order { pid, module, job, mapping, since_ns } = order;
        let (held, path, build_id) = (job.file.clone()?, job.path.clone(), job.build_id.clone());
        if !self.plans.contains_key(&module) {
            self.plan(module, job);
        }
        let sites = self.plans.get(&module).filter(|it| !it.is_empty())?.clone();
        let identity_of = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_another_copy = |file: &File| {
            identity_of(file) != identity_of(&held)
                && !build_id.is_empty()
                && elf::any_build_id(&Reader::cached(file)) == Some(build_id.clone())
        };
        let file = mapping
            .and_then(|it| files::open_regular(&files::open_path(&it).ok()?).ok())
            .filter(is_another_copy)
            .map_or(held, Arc::new);
        let file = ProbedFile { identity: identity_of(&file)?, file, path, sites };
        Some(attacher::Request::Attach(pid, file, since_ns))
    }

    fn plan(&mut self, module: ModuleId, job: Job) {
        let timers_before = self.findings.timers.len();
        let (sites, warning) = self.symbolizer.with_lookup(&job, &self.config.patterns, |lookup| {
            Planner {
                lookup,
                module,
                path: &job.path,
                findings: &mut self.findings,
                sites: Default::default(),
            }
            .plan(&self.config)
        });
        self.findings.warnings.extend(warning);
        // The recorder must know a timer before its first call.
        self.shared.publish(&self.findings);
        self.plans.insert(module, sites.unwrap_or_default().into());
        let is_of_interest = self.findings.timers.len() > timers_before
            || !SYSTEM_FOLDERS.iter().any(|it| job.path.starts_with(it));
        if !self.config.patterns.is_empty() && is_of_interest && self.searched.len() < MAX_SEARCHED
        {
            self.searched.push(job);
        }
    }
}
