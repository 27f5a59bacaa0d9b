//! Playing a tape through the recorder.

use crate::backend::{Backend, Live};
use crate::bpf::probes::{ProbeCounters, Unwinding};
use crate::bpf::sideband::{Batch, Record};
use crate::options::{EventConfig, Options, Threshold, USUAL_CHUNK};
use crate::recorder::{Recorder, Setup};
use crate::sink::Sink;
use crate::stacks::ProcessTracker;
use crate::summary::Summary;
use crate::target::Target;
use anyhow::Result;
use hotwait_capture::schema::Chunk;
use hotwait_capture::{Capture, Encoder};
use hotwait_common::counter::Counter;
use hotwait_common::message::Snapshot;
use hotwait_symbolize::KernelSymbols;
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

/// The target's on every tape. Linux gives out no pid this high, so /proc says nothing of it.
pub const PID: u32 = 5_000_000;

#[derive(Default)]
pub struct Tape {
    /// Kernel functions, as lines of /proc/kallsyms.
    pub kallsyms: String,
    pub steps: Vec<Step>,
}

/// One call of the recorder, and what the kernel gave it since the call before.
pub struct Step {
    pub action: Action,
    pub time_ns: u64,
    pub inputs: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start,
    Tick,
    Chunk,
    Stop,
}

pub enum Entry {
    SideBand(Record),
    Message(Vec<u8>),
    /// A sweep ends with an empty one, or with its step.
    Threads(Vec<Snapshot>),
    /// The values from this step on.
    ProbeCounters(Box<[u64; Counter::COUNT]>),
}

pub fn options(pid: u32, program: &Path) -> Options {
    Options {
        target: Target::Command { pid, program: program.into(), is_child: true },
        follows_children: true,
        duration: None,
        frequency: Some(250),
        threshold: Some(Threshold::Fixed { ns: 0 }),
        discards_short_waits: false,
        reads_tasks: false,
        unwinding: Unwinding::Auto,
        keeps_command_lines: false,
        events: EventConfig::default(),
        may_ask_runtimes: false,
        chunk_length: USUAL_CHUNK,
        is_live: false,
    }
}

/// Returns the summary after [`Action::Stop`].
pub async fn perform(action: Action, recorder: &mut Recorder) -> Result<Option<Summary>> {
    match action {
        Action::Start => recorder.start().and_then(|()| recorder.write_first_chunk())?,
        Action::Tick => recorder.tick()?,
        Action::Chunk => recorder.write_chunk()?,
        Action::Stop => return recorder.stop().await.map(Some),
    }
    Ok(None)
}

/// The capture is read back from its bytes. Native frames have no names, as nothing is symbolized.
pub fn play(options: &Options, tape: Tape) -> (Capture, Summary) {
    let (player, file) = (Player::default(), MemoryFile::default());
    // With every address inside the kernel's image, the running kernel's modules are never consulted.
    let kallsyms = format!("1 T _stext\n{}{:x} T _etext\n", tape.kallsyms, u64::MAX);
    let run = async {
        let setup = Setup {
            backend: Box::new(player.clone()),
            tracker: ProcessTracker::new(options),
            kernel_symbols: KernelSymbols::parse(kallsyms.as_bytes()),
        };
        let mut recorder = Recorder::new(options, setup, Box::new(file.clone())).await.unwrap();
        let mut summary = None;
        for Step { action, time_ns, inputs } in tape.steps {
            player.load(time_ns, inputs);
            summary = perform(action, &mut recorder).await.unwrap();
            assert!(player.0.borrow().inputs.is_empty(), "{action:?} has left inputs unread");
        }
        summary.expect("a tape ends with Stop")
    };
    let summary = crate::event_loop::runtime().unwrap().block_on(run);
    let bytes = [&hotwait_capture::header()[..], &file.0.borrow().1].concat();
    (Capture::read(&bytes[..]).unwrap(), summary)
}

#[derive(Clone, Default)]
pub struct MemoryFile(Rc<RefCell<(Encoder, Vec<u8>)>>);

impl Sink for MemoryFile {
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        let (encoder, bytes) = &mut *self.0.borrow_mut();
        bytes.extend(encoder.encode(&chunk)?);
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Player(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    now_ns: u64,
    inputs: Vec<Entry>,
    counters: Option<Box<[u64; Counter::COUNT]>>,
}

impl Player {
    fn load(&self, time_ns: u64, inputs: Vec<Entry>) {
        let state = &mut *self.0.borrow_mut();
        state.now_ns = time_ns;
        for entry in inputs {
            match entry {
                Entry::ProbeCounters(values) => state.counters = Some(values),
                entry => state.inputs.push(entry),
            }
        }
    }

    /// What the kernel sends by itself arrives in the tape's order with what the recorder asks for.
    fn take(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let inputs = &mut self.0.borrow_mut().inputs;
        let is_asked_for = |it: &Entry| matches!(it, Entry::Threads(_));
        let index = inputs.iter().position(|it| is_wanted(it) || is_asked_for(it))?;
        is_wanted(&inputs[index]).then(|| inputs.remove(index))
    }
}

macro_rules! take {
    ($player:expr, $kind:path) => {
        match $player.take(|it| matches!(it, $kind(_))) {
            Some($kind(content)) => Some(content),
            _ => None,
        }
    };
}

impl Backend for Player {
    fn now_ns(&self) -> u64 {
        self.0.borrow().now_ns
    }

    fn read_side_band(&mut self) -> Batch {
        let records = std::iter::from_fn(|| take!(self, Entry::SideBand)).collect();
        Batch { records, kernel_code: Vec::new(), lost_after_ns: None }
    }

    fn read_message(&mut self, buffer: &mut Vec<u8>) -> bool {
        take!(self, Entry::Message).map(|bytes| *buffer = bytes).is_some()
    }

    fn read_sweep(&mut self) -> Result<Vec<Snapshot>> {
        Ok(take!(self, Entry::Threads).unwrap_or_default())
    }

    fn counters(&self) -> ProbeCounters {
        ProbeCounters(self.0.borrow().counters.as_deref().copied().unwrap_or([0; _]))
    }

    fn live(&mut self) -> Option<&mut Live> {
        None
    }
}
