//! Stacks that were read from folded text. They have names and weights, and nothing else: no times,
//! no threads and no addresses.

use hotwait_capture::schema::Thread;
use hotwait_capture::{Capture, LocationId, StackId, ThreadId};

/// One file's stacks. Its ids are its own.
pub struct FoldedFile {
    pub name: String,
    /// What a weight of 1 in the text was taken for.
    pub unit_ns: u64,
    /// By location: a frame as the text has it.
    pub frames: Vec<String>,
    /// By id, less one: each stack's callers and leaf.
    pub stacks: Vec<(StackId, LocationId)>,
    /// By thread: the first frames, which count as the names of processes.
    pub processes: Vec<String>,
    pub lines: Vec<FoldedLine>,
}

#[derive(Clone, Copy)]
pub struct FoldedLine {
    pub thread: ThreadId,
    pub stack: StackId,
    pub ns: u64,
}

pub(super) struct FoldedProcess {
    /// It has only its process's name.
    pub thread: Thread,
    pub file: usize,
}

/// The stacks of all files. Their ids follow those of the capture that is read beside them.
#[derive(Default)]
pub(super) struct FoldedStacks {
    pub files: Vec<String>,
    /// 0 where there is no file.
    pub unit_ns: u64,
    pub frames: Vec<String>,
    pub stacks: Vec<(StackId, LocationId)>,
    pub lines: Vec<FoldedLine>,
    processes: Vec<FoldedProcess>,
    first_thread: usize,
    first_stack: usize,
}

impl FoldedStacks {
    pub fn beside(capture: &Capture, files: Vec<FoldedFile>) -> Self {
        let (first_thread, first_stack) = (capture.threads.len(), capture.stack_nodes().len() + 1);
        let mut all = Self { first_thread, first_stack, ..Self::default() };
        for file in files {
            let [threads, stacks, locations] = [
                first_thread + all.processes.len(),
                first_stack - 1 + all.stacks.len(),
                capture.locations.len() + all.frames.len(),
            ]
            .map(|earlier| earlier as u32);
            let moved = |stack: StackId| {
                if stack == StackId::EMPTY { stack } else { StackId(stack.0 + stacks) }
            };
            all.stacks.extend(
                file.stacks
                    .into_iter()
                    .map(|(callers, leaf)| (moved(callers), LocationId(leaf.0 + locations))),
            );
            all.lines.extend(file.lines.into_iter().map(|it| FoldedLine {
                thread: ThreadId(it.thread.0 + threads),
                stack: moved(it.stack),
                ..it
            }));
            all.processes.extend(file.processes.into_iter().map(|name| FoldedProcess {
                thread: Thread { process_name: name.into(), ..Thread::default() },
                file: all.files.len(),
            }));
            all.frames.extend(file.frames);
            all.files.push(file.name);
            all.unit_ns = file.unit_ns;
        }
        all
    }

    /// Its unit may be a microsecond of waiting, so it counts only where nothing was sampled.
    pub fn period_beside(&self, capture: &Capture) -> u64 {
        Some(capture.recording.period_ns).filter(|ns| *ns > 0).unwrap_or(self.unit_ns)
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.processes.iter().map(|it| &it.thread)
    }

    pub fn process(&self, thread: ThreadId) -> Option<&FoldedProcess> {
        self.processes.get(thread.index().checked_sub(self.first_thread)?)
    }

    pub fn split_leaf(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        self.stacks.get(stack.index().checked_sub(self.first_stack)?).copied()
    }
}
