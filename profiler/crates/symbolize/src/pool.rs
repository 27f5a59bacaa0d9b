//! Naming modules on worker threads. A file that can't be read, or not in time, costs its own names
//! and one warning.

use crate::search::SearchPaths;
use crate::{Job, Named, debuginfod, native};
use hotwait_capture::schema::Search;
use hotwait_text::quoted;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Each worker may hold a large file's debug information.
const MAX_WORKERS: usize = 4;
/// Demangling and inlining both recurse.
pub const STACK_BYTES: usize = 64 << 20;
/// For one module.
const DEADLINE: Duration = Duration::from_secs(120);

/// A job's deadline, and its number.
type Key = (Instant, usize);

type Outcome = (Key, Option<Named>);

pub struct Pool {
    places: Arc<SearchPaths>,
    workers: usize,
    waiting: VecDeque<Job>,
    /// With what is to be said of each if it fails.
    running: BTreeMap<Key, Named>,
    started: usize,
    channel: (mpsc::Sender<Outcome>, mpsc::Receiver<Outcome>),
}

impl Pool {
    pub fn new(places: Arc<SearchPaths>) -> Self {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        Self {
            places,
            workers,
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            started: 0,
            channel: mpsc::channel(),
        }
    }

    pub fn add(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    pub fn jobs_left(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    /// What is done, after waiting until no more than `most` jobs are left, or for `patience`.
    pub fn collect(&mut self, most: usize, patience: Duration) -> Vec<Named> {
        let started = Instant::now();
        let mut done = Vec::new();
        loop {
            self.start_jobs();
            let Some(oldest) = self.running.keys().next().copied() else { return done };
            let left = oldest.0.saturating_duration_since(Instant::now());
            let willing = if self.jobs_left() > most {
                patience.saturating_sub(started.elapsed())
            } else {
                Duration::ZERO
            };
            let (key, named) = match self.channel.1.recv_timeout(left.min(willing)) {
                Ok(result) => result,
                // Its thread is left behind.
                Err(_) if left <= willing => (oldest, None),
                Err(_) => return done,
            };
            done.extend(self.running.remove(&key).map(|failed| named.unwrap_or(failed)));
        }
    }

    /// About servers that could not be reached.
    pub fn warnings(&self) -> Vec<String> {
        self.places
            .debuginfod
            .iter()
            .flat_map(|client| &client.servers)
            .filter_map(debuginfod::Server::warning)
            .collect()
    }

    fn start_jobs(&mut self) {
        let allowed = DEADLINE
            + self.places.debuginfod.as_ref().map_or(Duration::ZERO, |_| debuginfod::DOWNLOAD_TIME);
        while self.running.len() < self.workers
            && let Some(job) = self.waiting.pop_front()
        {
            self.started += 1;
            let key = (Instant::now() + allowed, self.started);
            let warning = format!(
                "{} has no names: it is broken, or reading it took over {} s",
                quoted(&job.path),
                allowed.as_secs()
            );
            let search = Search { module: job.module, candidates: Vec::new() };
            self.running.insert(
                key,
                Named {
                    symbols: Vec::new(),
                    functions: Vec::new(),
                    search,
                    warning: Some(warning),
                },
            );
            let (sender, places) = (self.channel.0.clone(), Arc::clone(&self.places));
            let work = move || {
                sender
                    .send((
                        key,
                        catch_unwind(AssertUnwindSafe(|| native::name(&job, &places))).ok(),
                    ))
                    .is_ok()
            };
            if std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).is_err() {
                let _ = self.channel.0.send((key, None));
            }
        }
    }
}
