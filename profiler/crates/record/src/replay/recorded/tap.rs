//! Recording a tape: a backend that passes on the live one's inputs, and keeps a copy of each
//! without what tells of this machine.

use super::workload::Workload;
use crate::backend::{Backend, Live};
use crate::bpf::probes::{ProbeCounters, Unwinding};
use crate::bpf::sideband::{Batch, Record};
use crate::message::Message;
use crate::recorder::{Recorder, Setup};
use crate::replay::player::{Action, Entry, MemoryFile, PID, Step, Tape, perform};
use anyhow::Result;
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use hotwait_common::event::EventMessage;
use hotwait_common::frame::{Frame, FrameKind};
use hotwait_common::message::*;
use hotwait_symbolize::KernelSymbols;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Each with the milliseconds before it. The workload's last wait is over half a second old by the chunk.
const SCRIPT: [(u64, Action); 5] = [
    (0, Action::Start),
    (250, Action::Tick),
    (1000, Action::Tick),
    (0, Action::Chunk),
    (100, Action::Stop),
];

pub async fn record(workload: &Workload, unwinding: Unwinding) -> Result<Tape> {
    // Copies of its stack hold its arguments and its environment.
    let mut child = Command::new("/bin/sh")
        .args(["-c", "echo; read go; unset PWD SHLVL; exec ./workload"])
        .current_dir(workload.path.parent().unwrap())
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    child.stdout.take().unwrap().read_exact(&mut [0])?;
    let (pid, mut barrier) = (child.id(), child.stdin.take());
    let run = async {
        let (options, entries) =
            (workload.options(pid, unwinding), Rc::<RefCell<Vec<_>>>::default());
        let mut setup = Setup::attach(&options).await?;
        setup.backend = Box::new(Tap { live: setup.backend, pid, entries: Rc::clone(&entries) });
        let mut recorder = Recorder::new(&options, setup, Box::new(MemoryFile::default())).await?;
        entries.take();
        let mut steps = Vec::new();
        for (pause_ms, action) in SCRIPT {
            let due = Instant::now() + Duration::from_millis(pause_ms);
            while Instant::now() < due {
                recorder.poll();
                std::thread::sleep(Duration::from_millis(5));
            }
            let now_ns = recorder.cx.backend.now_ns();
            perform(action, &mut recorder).await?;
            barrier.take().map_or(Ok(()), |mut it| it.write_all(b"\n"))?;
            let time_ns = match action {
                Action::Start => recorder.cx.capture.window.start_ns,
                Action::Stop => recorder.cx.capture.window.stop_ns,
                _ => now_ns,
            };
            let mut inputs = entries.take();
            inputs.push(Entry::ProbeCounters(recorder.cx.backend.counters().0.into()));
            steps.push(Step { action, time_ns, inputs });
        }
        // While the probes are among the kernel's symbols.
        Ok(Tape { kallsyms: kallsyms_for(&steps), steps })
    };
    let tape = run.await;
    child.kill()?;
    child.wait()?;
    tape
}

fn kallsyms_for(steps: &[Step]) -> String {
    let (symbols, mut lines) = (KernelSymbols::read(), BTreeSet::new());
    for entry in steps.iter().flat_map(|it| &it.inputs) {
        if let Entry::Message(bytes) = entry
            && Message(bytes).tag() == Some(tag::STACK)
        {
            let frames =
                bytes[size_of::<StackHeader>()..].chunks(8).map(pod_read_unaligned::<Frame>);
            let in_kernel = frames.filter(|it| matches!(it.kind(), FrameKind::Kernel(_)));
            // A return address is looked up inside its call.
            for address in in_kernel.flat_map(|it| [it.0, it.0 - 1]) {
                let found = symbols.find(address);
                lines.extend(found.map(|it| format!("{:x} T {}\n", address - it.offset, it.name)));
            }
        }
    }
    lines.into_iter().collect()
}

struct Tap {
    live: Box<dyn Backend>,
    pid: u32,
    entries: Rc<RefCell<Vec<Entry>>>,
}

impl Tap {
    fn keep(&self, entry: Entry) {
        self.entries.borrow_mut().push(entry);
    }

    /// All other processes become one.
    fn scrub_pid(&self, pid: &mut u32) {
        *pid = if *pid == self.pid { PID } else { PID + 1 };
    }

    fn scrub(&self, thread: &mut ThreadInfo) {
        if thread.pid != self.pid {
            *thread = ThreadInfo::zeroed();
        }
        self.scrub_pid(&mut thread.pid);
        (thread.tid, thread.cgroup) = (thread.pid, CgroupId(0));
    }

    fn scrub_snapshot(&self, snapshot: &mut Snapshot) {
        self.scrub(&mut snapshot.thread);
        (snapshot.parent_pid, snapshot.pid_namespace, snapshot.inner_tid) = (0, 0, PID);
    }
}

/// Changes the struct that a message opens with.
fn edit<T: Pod>(bytes: &mut [u8], change: impl FnOnce(&mut T)) {
    let bytes = &mut bytes[..size_of::<T>()];
    let mut header = pod_read_unaligned(bytes);
    change(&mut header);
    bytes.copy_from_slice(bytes_of(&header));
}

impl Backend for Tap {
    fn now_ns(&self) -> u64 {
        self.live.now_ns()
    }

    fn read_side_band(&mut self) -> Batch {
        let batch = self.live.read_side_band();
        for Record { time_ns, change, .. } in batch.records.iter().filter(|it| it.pid == self.pid) {
            self.keep(Entry::SideBand(Record {
                time_ns: *time_ns,
                pid: PID,
                change: change.clone(),
            }));
        }
        batch
    }

    fn read_message(&mut self, buffer: &mut Vec<u8>) -> bool {
        if !self.live.read_message(buffer) {
            return false;
        }
        let mut bytes = buffer.clone();
        match Message(buffer).tag().unwrap() {
            tag::STACK => edit(&mut bytes, |it: &mut StackHeader| self.scrub_pid(&mut it.pid)),
            tag::COPY => edit(&mut bytes, |it: &mut CopyHeader| self.scrub_pid(&mut it.pid)),
            tag::SAMPLE => edit(&mut bytes, |it: &mut SampleMessage| self.scrub(&mut it.thread)),
            tag::RUN => edit(&mut bytes, |it: &mut RunMessage| self.scrub(&mut it.thread)),
            tag::EVENT => edit(&mut bytes, |it: &mut EventMessage| self.scrub(&mut it.thread)),
            tag::SNAPSHOT => edit(&mut bytes, |it| self.scrub_snapshot(it)),
            tag::WAIT => edit(&mut bytes, |it: &mut WaitMessage| {
                let threads = [&mut it.thread, &mut it.waker.context.thread, &mut it.holder.thread];
                threads.into_iter().for_each(|thread| self.scrub(thread));
            }),
            tag::FILE => {}
            // Such as the paths of cgroups.
            _ => return true,
        }
        self.keep(Entry::Message(bytes));
        true
    }

    fn read_sweep(&mut self) -> Result<Vec<Snapshot>> {
        let threads = self.live.read_sweep()?;
        let mut kept = threads.clone();
        kept.iter_mut().for_each(|it| self.scrub_snapshot(it));
        self.keep(Entry::Threads(kept));
        Ok(threads)
    }

    fn counters(&self) -> ProbeCounters {
        self.live.counters()
    }

    fn live(&mut self) -> Option<&mut Live> {
        self.live.live()
    }
}
