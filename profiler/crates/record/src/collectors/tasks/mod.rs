//! The waits of goroutines and asyncio tasks. This tells [`crate::tasks`] which processes to read, and
//! writes what it finds.

mod rows;

use super::collector::{Collector, Context, Input, Resolved, Sweep, TaskMoment};
use super::threads::SWEEPS_UNTIL_GONE;
use crate::options::Options;
use crate::process::{ExecId, Layout};
use crate::summary::Summary;
use crate::tasks::{Command, Moment, NewProcess, Next, Output, Pace, Sampler, Sighting};
use anyhow::Result;
use hotwait_capture::schema::{Health, Link, LinkState, Loss, UnreadTasks, Wait};
use hotwait_common::account::Window;
use hotwait_common::frame::ModuleId;
use hotwait_common::message::{BirthMessage, ThreadInfo, tag};
use hotwait_runtimes::managed::Loaded;
use hotwait_text::{decode, quoted};
use rows::{Owner, Rows};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The sampler is given up once one read has lasted through this many ticks.
const TICKS_UNTIL_HUNG: u32 = 40;
const MAX_WARNINGS: usize = 5;
const CHANGING: &str = "they kept changing while they were read";

/// Any process of the target.
#[derive(Default)]
struct Process {
    /// With the kernel's address of it.
    leader: Option<(ThreadInfo, u64)>,
    /// What it runs, if that may have tasks: with the file, and its load bias.
    program: Option<(ExecId, ModuleId, u64)>,
    /// What it was when the sampler was last told of it, for the waits that come after an `exec`.
    added: Option<(ModuleId, ThreadInfo)>,
    earlier: Option<(ModuleId, ThreadInfo)>,
    unread: Option<String>,
    sweeps_missed: u32,
}

pub struct TaskCollector {
    pace: Pace,
    processes: FxHashMap<u32, Process>,
    /// Those that the sampler is still to be told of.
    new: BTreeSet<u32>,
    /// With whether it has been started.
    sampler: Option<(Sampler, bool)>,
    /// The read that it was in at the last tick, and for how many.
    reading: Option<((u32, u64), u32)>,
    has_stopped: bool,
    lost_ns: u64,
    /// By reason: the first process whose tasks are not read, and how many there are.
    warnings: BTreeMap<String, (String, usize)>,
}

impl Collector for TaskCollector {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        cx.recording.has_tasks = options.reads_tasks && options.threshold.is_some();
        Ok(cx.recording.has_tasks.then(|| Self {
            pace: match (options.is_live, options.target.is_focused()) {
                (true, _) => Pace::LIVE,
                (_, true) => Pace::FOCUSED,
                _ => Pace::BROAD,
            },
            processes: FxHashMap::default(),
            new: BTreeSet::new(),
            sampler: None,
            reading: None,
            has_stopped: false,
            lost_ns: 0,
            warnings: BTreeMap::new(),
        }))
    }

    fn receive(&mut self, input: Input, _: &mut Context) {
        match input {
            Input::Thread(found) => self.note_thread(found.thread, found.task),
            Input::Message(message) => {
                if let Some(birth) = message.decode::<BirthMessage>(tag::BIRTH) {
                    self.note_thread(birth.thread, birth.task);
                }
            }
            Input::Mappings { pid, layout, .. } => self.note_mappings(pid, layout),
            Input::Resolved(_) => {}
        }
    }

    fn resolve(&mut self, cx: &mut Context) {
        if self.has_stopped || !cx.recording.has_waits {
            return;
        }
        while let Some(pid) = self.new.pop_first() {
            self.add(pid, cx);
        }
        let start_ns = cx.capture.window.start_ns;
        if let Some((sampler, is_started @ false)) = &mut self.sampler
            && start_ns != Window::NOT_STARTED.start_ns
        {
            sampler.send(Command::Start(start_ns - cx.recording.instant_lead_ns));
            *is_started = true;
        }
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        let Some((sampler, _)) = &self.sampler else { return Ok(()) };
        let (outputs, reading) = (Vec::from_iter(sampler.outputs()), sampler.reading());
        self.write(outputs, cx);
        let ticks = self.reading.filter(|it| Some(it.0) == reading).map_or(0, |it| it.1);
        self.reading = reading.map(|it| (it, ticks + 1));
        if let Some(((pid, _), TICKS_UNTIL_HUNG..)) = self.reading {
            self.note_unread(pid, "its memory could not be read in time".to_owned());
            self.sampler = None;
            self.add_all_again();
        }
        Ok(())
    }

    fn end_sweep(&mut self, sweep: &Sweep, _: &mut Context) {
        self.processes.retain(|pid, process| {
            let is_alive = sweep.alive.contains(pid);
            process.sweeps_missed =
                if is_alive { 0 } else { process.sweeps_missed + u32::from(sweep.is_periodic()) };
            if process.sweeps_missed >= SWEEPS_UNTIL_GONE && process.program.take().is_some() {
                self.sampler.iter().for_each(|it| it.0.send(Command::Remove(*pid)));
            }
            process.sweeps_missed <= SWEEPS_UNTIL_GONE + 1
        });
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        for process in self.processes.values().filter(|_| cx.recording.has_waits) {
            if let Some(((leader, _), reason)) = process.leader.zip(process.unread.clone()) {
                let thread = cx.capture.thread(&leader).0;
                cx.capture.chunk().unread_tasks.push(UnreadTasks { thread, reason });
            }
        }
        health.lost_task_ns.extend(
            (self.lost_ns > 0).then(|| Loss { cause: CHANGING.to_owned(), amount: self.lost_ns }),
        );
        Ok(())
    }

    fn switch_waits(&mut self, cx: &mut Context) {
        (cx.recording.has_tasks, self.sampler) = (cx.recording.has_waits, None);
        self.add_all_again();
    }

    fn stop(&mut self, cx: &mut Context) {
        self.has_stopped = true;
        let outputs = self.sampler.take().map(|it| it.0.finish()).unwrap_or_default();
        self.write(outputs, cx);
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        summary.warnings.extend(self.warnings.iter().map(|(reason, (first, count))| {
            let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            format!("the waits of the tasks in {first}{more} can't be seen: {reason}")
        }));
        Ok(())
    }
}

impl TaskCollector {
    fn note_thread(&mut self, thread: ThreadInfo, address: u64) {
        if thread.tid != thread.pid {
            return;
        }
        let process = self.processes.entry(thread.pid).or_default();
        match (process.leader.replace((thread, address)), &self.sampler) {
            _ if process.program.is_none() => {}
            // Its mappings came first.
            (None, _) => _ = self.new.insert(thread.pid),
            (Some((_, before)), Some((sampler, _))) if before != address => {
                sampler.send(Command::SetLeader(thread.pid, address))
            }
            _ => {}
        }
    }

    fn note_mappings(&mut self, pid: u32, layout: &Layout) {
        let program =
            layout.program.scheduler.map(|(module, bias)| (layout.program.exec_id, module, bias));
        if program.is_none() && !self.processes.contains_key(&pid) {
            return;
        }
        let process = self.processes.entry(pid).or_default();
        let before = std::mem::replace(&mut process.program, program);
        if before == program {
            return;
        }
        (process.unread, process.sweeps_missed) = (None, 0);
        match program {
            Some(_) => _ = self.new.insert(pid),
            None => self.sampler.iter().for_each(|it| it.0.send(Command::Remove(pid))),
        }
    }

    fn add_all_again(&mut self) {
        let read =
            self.processes.iter().filter(|(_, it)| it.program.is_some() && it.unread.is_none());
        self.new.extend(read.map(|it| *it.0));
    }

    fn add(&mut self, pid: u32, cx: &mut Context) -> Option<()> {
        let process = self.processes.get_mut(&pid)?;
        let ((exec_id, module, load_bias), (leader, address)) =
            (process.program?, process.leader.as_mut()?);
        let executables = &mut cx.tracker.processes.executables;
        let file = Arc::clone(&executables.hold(module)?.file);
        // It may have been born under its parent's name, and a sweep may be some time away.
        if let Ok(name) = std::fs::read(format!("/proc/{pid}/comm")) {
            let name =
                name.strip_suffix(b"\n").unwrap_or(&name).iter().chain(std::iter::repeat(&0));
            leader.process_name.iter_mut().zip(name).for_each(|(byte, new)| *byte = *new);
            leader.thread_name = leader.process_name;
        }
        process.earlier = process.added.replace((module, *leader));
        if self.sampler.is_none() {
            let probes = cx.backend.probes()?;
            let sampler = Sampler::spawn(self.pace).ok()?;
            match probes.sees_sockets.then(|| probes.socket_query()) {
                Some(Ok(query)) => sampler.send(Command::UseSockets(query)),
                Some(Err(error)) => log::debug!("can't ask about tasks' sockets: {error:#}"),
                None => {}
            }
            self.sampler = Some((sampler, false));
        }
        self.sampler.as_ref()?.0.send(Command::Add(NewProcess {
            loaded: Loaded { pid, load_bias },
            is_fork: exec_id.pid != pid,
            leader: *address,
            executable: (module, executables[module].version),
            file,
        }));
        Some(())
    }

    fn note_unread(&mut self, pid: u32, reason: String) {
        let Some(Process { leader: Some((leader, _)), unread, .. }) = self.processes.get_mut(&pid)
        else {
            return;
        };
        if self.warnings.len() < MAX_WARNINGS || self.warnings.contains_key(&reason) {
            let name = leader.process_name.split(|it| *it == 0).next().unwrap_or_default();
            let first = || (format!("{} (pid {pid})", quoted(&*decode(name))), 0);
            self.warnings.entry(reason.clone()).or_insert_with(first).1 += 1;
        }
        *unread = Some(reason);
    }

    fn write(&mut self, outputs: Vec<Output>, cx: &mut Context) {
        let (capture, processes, lead_ns) =
            (&mut cx.capture, &cx.tracker.processes, cx.recording.instant_lead_ns);
        let mut rows = Rows { capture, processes, lead_ns, stacks: FxHashMap::default() };
        for Output { sums, moments, unread, lost_ns } in outputs {
            self.lost_ns += lost_ns;
            unread.into_iter().for_each(|(pid, reason)| self.note_unread(pid, reason));
            cx.resolved.extend(
                sums.chunk_by(|a, b| a.0 == b.0).map(|it| Resolved::HasTasks { pid: it[0].0 }),
            );
            for (pid, key, sum) in sums {
                let row = self
                    .owner(pid, Some(&key.sighting), &mut rows)
                    .map(|owner| rows.sum(owner, &key, &sum));
                rows.capture.chunk().task_waits.extend(row);
            }
            let moments = moments.iter().filter_map(|it| self.resolved(it, &mut rows));
            cx.resolved.extend(moments.map(|it| Resolved::Task(it.into())));
        }
    }

    fn owner(&self, pid: u32, sighting: Option<&Sighting>, rows: &mut Rows) -> Option<Owner> {
        let Process { leader, program, added, earlier, .. } = self.processes.get(&pid)?;
        let replaced =
            sighting.map(|it| it.module).filter(|it| Some(*it) != program.map(|it| it.1));
        let former = added.iter().chain(earlier).find(|it| Some(it.0) == replaced);
        Some(Owner {
            pid,
            thread: rows.capture.thread(&former.map_or(leader.as_ref()?.0, |it| it.1)),
        })
    }

    fn resolved(&self, moment: &Moment, rows: &mut Rows) -> Option<TaskMoment> {
        let mut links = Vec::new();
        for (pid, sighting) in &moment.tasks {
            let owner = self.owner(*pid, sighting.as_ref(), rows)?;
            let (state, wait) = match sighting {
                Some(sighting) => (LinkState::Waiting, rows.wait(owner, sighting)),
                None => (LinkState::Running, Wait { thread: owner.thread.0, ..Wait::default() }),
            };
            links.push(Link { state: state.into(), wait: Wait { futex: None, ..wait } });
        }
        Some(TaskMoment {
            time_ns: rows.time(moment.time_ns),
            weight_ns: moment.weight_ns,
            wait: links.remove(0).wait,
            links,
            next: match moment.next {
                Next::Answer(request, since_ns) => Next::Answer(request, rows.time(since_ns)),
                other => other,
            },
        })
    }
}
