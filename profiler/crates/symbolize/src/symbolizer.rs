//! Running a task on a worker, which may crash, hang or lie.

use crate::job::{Job, Query, Symbolized};
use crate::protocol::{
    self, FileId, MAX_FRAMES, Progress, Request, Resolved, Symbols, Task, WORKER_COMMAND,
};
use crate::search::{self, ModuleFile, Origin, Search, SearchPaths};
use anyhow::anyhow;
use hotwait_capture::schema::{self, Candidate, SourceFrame, Symbol, Verdict};
use hotwait_sys::sandbox::{Channel, MEMORY_BYTES, Worker};
use hotwait_text::{printable, quoted};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// A worker's time for a module grows with the size of its files, from the first of these to the last.
const MIN_TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUT_PER_MIB: Duration = Duration::from_secs(2);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(120);
/// A worker that has had no task for this long is ended, which frees all that it has used.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_PROGRESS_BYTES: usize = 16 << 10;
const MAX_DETAIL_CHARS: usize = 300;
const MAX_ANSWER_BYTES: usize = 512 << 20;
/// On average. Deeply inlined C++ takes some tens of kilobytes.
const MAX_BYTES_PER_QUERY: usize = 256 << 10;

/// Keep it on one thread: its worker is killed when the thread that started that ends.
pub struct Symbolizer {
    paths: Arc<SearchPaths>,
    worker: Option<Worker>,
}

pub(crate) struct Reply {
    /// Not decoded or checked yet.
    pub answer: Option<Vec<u8>>,
    /// Why the first worker gave none. An answer is then a second worker's, without DWARF.
    pub failure: Option<String>,
    pub candidates: Vec<Candidate>,
}

impl Symbolizer {
    /// The first task starts a worker.
    pub fn new(paths: Arc<SearchPaths>) -> Self {
        Self { paths, worker: None }
    }

    /// Waits for the next request, and ends the worker if that takes long.
    pub fn await_request<T>(&mut self, requests: &mpsc::Receiver<T>) -> Option<T> {
        requests.recv_timeout(IDLE_TIMEOUT).ok().or_else(|| {
            self.worker = None;
            requests.recv().ok()
        })
    }

    pub fn symbolize(&mut self, job: &Job) -> Symbolized {
        log::debug!("naming {} addresses of {}", job.locations.len(), quoted(&job.path));
        let task = Task::Symbolize { queries: job.locations.clone(), has_offsets: job.has_offsets };
        let Reply { answer, failure, mut candidates } = self.ask(job, &task);
        let Some(found) = answer.and_then(|it| checked_symbols(&it, job.locations.len())) else {
            self.worker = None;
            let why = failure.unwrap_or_else(|| INVALID_ANSWER.to_owned());
            let search = schema::Search { module: job.module, candidates };
            return Symbolized::failed(
                search,
                format!("{} has no names: {why}", quoted(&job.path)),
            );
        };
        if found.used_runtime_table {
            let detail = "its language's own table";
            candidates.push(search::candidate(Origin::Mapped, &job.path, Verdict::Used, detail));
        }
        let warning = match failure {
            // Without DWARF, the second worker has done all that the first was to do.
            Some(why) if job.reads_dwarf => {
                Some(format!("{} has no lines or inlined frames: {why}", quoted(&job.path)))
            }
            _ => warning(job, &found, &candidates),
        };
        let (mut symbols, mut functions) = (Vec::new(), Vec::new());
        for (query, resolved) in job.locations.iter().zip(found.all) {
            let Some(mut resolved) = resolved else { continue };
            let extent = resolved.extent.take().filter(|it| it.contains(&query.address));
            let symbol = stored(query, resolved);
            functions.extend(extent.filter(|_| !job.reads_dwarf).map(|it| (it, symbol.clone())));
            symbols.push(symbol);
        }
        let search = schema::Search { module: job.module, candidates };
        Symbolized { symbols, functions, search, warning }
    }

    pub(crate) fn ask(&mut self, job: &Job, task: &Task) -> Reply {
        let paths = Arc::clone(&self.paths);
        let mut search = Search::new(job, &paths);
        let files = search.find_module_files();
        let before = search.candidates.len();
        let (answer, failure) = match self.attempt(task, job.reads_dwarf, &files, &mut search) {
            Ok(answer) => (Some(answer), None),
            Err(why) => {
                search.candidates.truncate(before);
                let answer = self.attempt(task, false, &files, &mut search).ok();
                if let Some(file) = files.last().filter(|_| job.reads_dwarf || answer.is_none()) {
                    search.note(file.origin, &file.path, Verdict::Refused, &why);
                }
                (answer, Some(why))
            }
        };
        Reply { answer, failure, candidates: search.candidates }
    }

    fn attempt(
        &mut self,
        task: &Task,
        reads_dwarf: bool,
        files: &[ModuleFile],
        search: &mut Search,
    ) -> Result<Vec<u8>, String> {
        let worker = self.worker.take().filter(Worker::is_running);
        let worker =
            worker.map_or_else(|| Worker::spawn("symbolizer", &[WORKER_COMMAND]), Ok).map_err(
                |error| format!("the symbolizer's sandbox could not be started ({error:#})"),
            )?;
        let channel = &worker.channel;
        let mut conversation = Conversation { channel, files, search, timeout: MIN_TIMEOUT };
        let (answer, timeout) = (conversation.run(task, reads_dwarf), conversation.timeout);
        match answer {
            Ok(answer) => {
                self.worker = Some(worker);
                Ok(answer)
            }
            Err(error) => Err(explain(&error, timeout, &worker.kill())),
        }
    }
}

/// One task, from its request to its answer.
struct Conversation<'a, 'b> {
    channel: &'a Channel,
    files: &'a [ModuleFile],
    search: &'a mut Search<'b>,
    timeout: Duration,
}

impl Conversation<'_, '_> {
    fn run(&mut self, task: &Task, reads_dwarf: bool) -> io::Result<Vec<u8>> {
        self.channel.set_timeout(self.timeout);
        protocol::send(self.channel, &Request { files: self.files.len(), reads_dwarf })?;
        for file in self.files {
            hand_over(self.channel, &file.file, &mut self.timeout)?;
        }
        protocol::send(self.channel, task)?;
        loop {
            match receive(self.channel)? {
                Progress::Used(file, gave) => self.note(file, Verdict::Used, &gave)?,
                Progress::Refused(file, why) => self.note(file, Verdict::Refused, &why)?,
                Progress::Find(file, link) => self.find(file, &link)?,
                Progress::Checked(_) => return Err(ErrorKind::InvalidData.into()),
                Progress::Done => break,
            }
        }
        let max_bytes = match task {
            Task::Symbolize { queries, .. } => (queries.len() + 4) * MAX_BYTES_PER_QUERY,
            _ => MAX_ANSWER_BYTES,
        };
        Ok(self.channel.receive(max_bytes.min(MAX_ANSWER_BYTES))?.0)
    }

    fn file(&self, id: FileId) -> io::Result<ModuleFile> {
        let file = match id {
            FileId::Handed(index) => self.files.get(index).cloned(),
            FileId::MiniDebugInfo => self.files.first().map(|program| ModuleFile {
                path: search::suffixed(program.path.as_os_str(), " (MiniDebugInfo)").into(),
                ..program.clone()
            }),
        };
        file.ok_or(ErrorKind::InvalidData.into())
    }

    fn note(&mut self, file: FileId, verdict: Verdict, detail: &str) -> io::Result<()> {
        let file = self.file(file)?;
        self.search.note(file.origin, &file.path, verdict, shortened(detail));
        Ok(())
    }

    fn find(&mut self, from: FileId, link: &protocol::Link) -> io::Result<()> {
        let (from, channel, mut broken) = (self.file(from)?, self.channel, None);
        let is_found = self.search.follow_link(&from, link, |file| {
            match hand_over(channel, file, &mut self.timeout).and_then(|()| receive(channel)) {
                Ok(Progress::Checked(result)) => {
                    return result.map_err(|it| anyhow!(shortened(&it)));
                }
                Ok(_) => broken = Some(ErrorKind::InvalidData.into()),
                Err(error) => broken = Some(error),
            }
            // This ends the search.
            Ok(())
        });
        match broken {
            Some(error) => Err(error),
            None if is_found => Ok(()),
            None => channel.send(&[], None),
        }
    }
}

fn hand_over(channel: &Channel, file: &File, timeout: &mut Duration) -> io::Result<()> {
    let mebibytes = file.metadata().map_or(0.0, |it| it.len() as f64 / f64::from(1 << 20));
    let more = TIMEOUT_PER_MIB.mul_f64(mebibytes).min(MAX_TIMEOUT - *timeout);
    *timeout += more;
    channel.extend_timeout(more);
    channel.send(&[], Some(file))
}

fn receive(channel: &Channel) -> io::Result<Progress> {
    protocol::decode(&channel.receive(MAX_PROGRESS_BYTES)?.0)
}

fn shortened(detail: &str) -> String {
    printable(&detail.chars().take(MAX_DETAIL_CHARS).collect::<String>())
}

const INVALID_ANSWER: &str = "the symbolizer's answer was invalid or too large";

fn explain(error: &io::Error, timeout: Duration, last_words: &str) -> String {
    match error.kind() {
        ErrorKind::TimedOut => {
            format!("the symbolizer took over {} s to read it", timeout.as_secs())
        }
        ErrorKind::InvalidData => INVALID_ANSWER.to_owned(),
        // These two are from Rust's runtime.
        _ if last_words.contains("memory allocation of") => format!(
            "the symbolizer ran out of memory reading it (it may use up to {} GiB)",
            MEMORY_BYTES >> 30
        ),
        _ if last_words.contains("overflowed its stack") => {
            "the symbolizer crashed reading it (its debug information is nested too deep)"
                .to_owned()
        }
        _ => format!("the symbolizer crashed reading it ({})", shortened(last_words)),
    }
}

fn checked_symbols(answer: &[u8], queries: usize) -> Option<Symbols> {
    let found: Symbols = protocol::decode(answer).ok()?;
    let is_valid = found.all.len() == queries
        && found.all.iter().flatten().all(|it| it.frames.len() <= MAX_FRAMES);
    is_valid.then_some(found)
}

fn stored(query: &Query, resolved: Resolved) -> Symbol {
    let frames = resolved.frames.into_iter();
    Symbol {
        location: query.location,
        frames: frames
            .map(|it| SourceFrame { name: it.name, file: it.file, line: it.line })
            .collect(),
        function_start: resolved.function_start,
        entered_through: resolved.entered_through,
        ..Symbol::default()
    }
}

/// One at most.
fn warning(job: &Job, found: &Symbols, candidates: &[Candidate]) -> Option<String> {
    // It is no news that the host has another build than a container; and a server that is down
    // has one warning of its own.
    let is_expected = |it: &Candidate| {
        job.root.is_some() && it.origin == Origin::Host.name()
            || search::is_servers_failure(&it.detail)
    };
    // Once DWARF has been found, only a flaw of the program's own is worth a word.
    let has_whole_dwarf = found.has_dwarf && found.dwarf_problem.is_none();
    let matters = |it: &Candidate| !has_whole_dwarf || it.origin == Origin::Mapped.name();
    let refusal = candidates
        .iter()
        .find(|it| it.verdict() == Verdict::Refused && !is_expected(it) && matters(it))
        .map(|it| match crate::links::path_from(&it.place) {
            path if path == job.path => it.detail.clone(),
            path => format!("{} was not used, as {}", quoted(path), it.detail),
        });
    let why = refusal.or(found.dwarf_problem.as_deref().map(shortened));
    why.map(|why| format!("{} may lack names: {why}", quoted(&job.path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_must_fit_its_question() {
        let answer = |frames: usize| {
            let frames = (0..frames).map(|_| protocol::Frame::default()).collect();
            let all = vec![Some(Resolved { frames, ..Resolved::default() }), None];
            postcard::to_stdvec(&Symbols { all, ..Symbols::default() }).unwrap()
        };
        assert!(checked_symbols(&answer(MAX_FRAMES), 2).is_some());
        assert!(checked_symbols(&answer(MAX_FRAMES + 1), 2).is_none());
        assert!([1, 3].iter().all(|queries| checked_symbols(&answer(1), *queries).is_none()));
        assert!(checked_symbols(&answer(1)[..4], 2).is_none());
        // A list that claims 2^56 entries.
        assert!(checked_symbols(b"\x80\x80\x80\x80\x80\x80\x80\x80\x01", 2).is_none());
    }
}
