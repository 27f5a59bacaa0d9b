//! Symbolizing several modules at once, while the caller goes on. Each thread finds a module's files,
//! and has a worker of its own read them.

use crate::job::{Job, Symbolized};
use crate::search::SearchPaths;
use crate::symbolizer::{MAX_TIMEOUT, Symbolizer};
use hotwait_capture::schema::Search;
use hotwait_text::quoted;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Each worker may hold a large file's debug information.
const MAX_WORKERS: usize = 4;
/// A worker that hangs is killed, but a thread that waits for a hung file system can only be left behind.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);

/// A job's deadline, and its number.
type Key = (Instant, usize);

struct Thread {
    jobs: mpsc::Sender<(Key, Job)>,
    handle: JoinHandle<()>,
}

pub struct Pool {
    paths: Arc<SearchPaths>,
    max_threads: usize,
    /// The last one is the likeliest to have a worker running.
    idle: Vec<Thread>,
    /// With the result for a job that misses its deadline.
    busy: BTreeMap<Key, (Thread, Symbolized)>,
    waiting: VecDeque<Job>,
    started: usize,
    to_results: mpsc::Sender<(Key, Symbolized)>,
    results: mpsc::Receiver<(Key, Symbolized)>,
}

impl Pool {
    pub fn new(paths: Arc<SearchPaths>) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let (to_results, results) = mpsc::channel();
        Self {
            paths,
            max_threads: cpus.min(MAX_WORKERS),
            idle: Vec::new(),
            busy: BTreeMap::new(),
            waiting: VecDeque::new(),
            started: 0,
            to_results,
            results,
        }
    }

    pub fn add(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    pub fn jobs_left(&self) -> usize {
        self.busy.len() + self.waiting.len()
    }

    /// What is done, after waiting until no more than `most` jobs are left, or for `timeout`.
    pub fn collect(&mut self, most: usize, timeout: Duration) -> Vec<Symbolized> {
        let started = Instant::now();
        let mut done = Vec::new();
        loop {
            self.start_jobs(&mut done);
            let Some(oldest) = self.busy.keys().next().copied() else { return done };
            let left = oldest.0.saturating_duration_since(Instant::now());
            let willing = if self.jobs_left() > most {
                timeout.saturating_sub(started.elapsed())
            } else {
                Duration::ZERO
            };
            match self.results.recv_timeout(left.min(willing)) {
                Ok((key, result)) => {
                    if let Some((thread, _)) = self.busy.remove(&key) {
                        self.idle.push(thread);
                        done.push(result);
                    }
                }
                Err(_) if left <= willing => done.extend(self.busy.remove(&oldest).map(|it| it.1)),
                Err(_) => return done,
            }
        }
    }

    /// About servers that could not be reached.
    pub fn warnings(&self) -> Vec<String> {
        self.paths.server_warnings()
    }

    fn start_jobs(&mut self, done: &mut Vec<Symbolized>) {
        // A second worker takes over from one that fails.
        let allowed = SEARCH_TIMEOUT + self.paths.download_timeout() + 2 * MAX_TIMEOUT;
        while self.busy.len() < self.max_threads
            && let Some(job) = self.waiting.pop_front()
        {
            let failed = |why: String| {
                let search = Search { module: job.module, candidates: Vec::new() };
                Symbolized::failed(search, format!("{} has no names: {why}", quoted(&job.path)))
            };
            match self.idle.pop().map_or_else(|| self.start_thread(), Ok) {
                Ok(thread) => {
                    self.started += 1;
                    let key = (Instant::now() + allowed, self.started);
                    let seconds = allowed.as_secs();
                    let late = failed(format!("its files could not be read within {seconds} s"));
                    let _ = thread.jobs.send((key, job));
                    self.busy.insert(key, (thread, late));
                }
                Err(error) => done.push(failed(format!("a thread could not be started ({error})"))),
            }
        }
    }

    fn start_thread(&self) -> std::io::Result<Thread> {
        let (paths, to_results) = (Arc::clone(&self.paths), self.to_results.clone());
        let (jobs, inbox) = mpsc::channel::<(Key, Job)>();
        let handle = std::thread::Builder::new().spawn(move || {
            let mut symbolizer = Symbolizer::new(paths);
            while let Some((key, job)) = symbolizer.await_request(&inbox) {
                let _ = to_results.send((key, symbolizer.symbolize(&job)));
            }
        })?;
        Ok(Thread { jobs, handle })
    }
}

impl Drop for Pool {
    /// Reaps the idle workers, which a container's first process might never do.
    fn drop(&mut self) {
        let handles: Vec<_> = self.idle.drain(..).map(|thread| thread.handle).collect();
        handles.into_iter().for_each(|handle| _ = handle.join());
    }
}
