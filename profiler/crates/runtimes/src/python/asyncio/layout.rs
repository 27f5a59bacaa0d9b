//! The offsets that only tasks need. Those of the interpreter's structs are from `offsetof` with each
//! version's headers, and those of `_asyncio`'s from live objects.

use crate::python::layouts as python;
use hotwait_binary::bytes::at;

#[derive(Clone, Copy)]
pub struct Layout {
    pub python: python::Layout,
    /// In an interpreter: `sys.modules`.
    pub modules: u64,
    pub thread: ThreadFields,
    /// In a generator or a coroutine: its name, its state, and its frame.
    pub generator_name: usize,
    pub generator_state: usize,
    pub generator_frame: usize,
    /// In a frame.
    pub frame_locals: usize,
    /// In a future.
    pub future_state: usize,
    /// In a task: the future that it awaits. Its coroutine follows.
    pub task_waiter: usize,
    pub task_bytes: usize,
}

/// Where a thread's state has its running event loop.
#[derive(Clone, Copy)]
pub enum ThreadFields {
    /// In the dictionary at this offset.
    Dictionary(u64),
    Loop(u64),
    /// And the head of the list of its tasks.
    LoopAndTasks(u64, u64),
}

pub enum GeneratorState {
    Created,
    /// It has yielded, and may be waiting for what lies on top of its stack.
    Awaiting,
    Yielded,
    Running,
    Finished,
}

impl Layout {
    /// `debug_offsets` is the interpreter's table of its own offsets, since 3.13.
    pub fn of(python: python::Layout, debug_offsets: &[u8]) -> Option<Self> {
        use ThreadFields::*;
        (!python.is_free_threaded()).then_some(())?;
        let entry = |place: usize| at::<u64>(debug_offsets, 8 * place).filter(|it| *it < 1 << 24);
        // The private part of a thread's state follows the public one, whose size the table has.
        let (modules, thread, future_state, task_waiter, task_bytes) = match python.minor_version {
            11 => (888, Dictionary(128), 88, 128, 176),
            12 => (944, Dictionary(112), 88, 128, 176),
            13 => (entry(11)?, Loop(entry(19)?), 96, 112, 144),
            14 => (entry(12)?, LoopAndTasks(entry(22)? + 32, entry(22)? + 48), 104, 120, 168),
            15 => (entry(12)?, LoopAndTasks(entry(22)? + 136, entry(22)? + 160), 104, 120, 168),
            _ => return None,
        };
        let (generator_name, generator_state, generator_frame) =
            if python.minor_version == 11 { (40, 75, 80) } else { (32, 67, 72) };
        Some(Self {
            python,
            modules,
            thread,
            generator_name,
            generator_state,
            generator_frame,
            frame_locals: if python.minor_version < 14 { 72 } else { 80 },
            future_state,
            task_waiter,
            task_bytes,
        })
    }

    pub fn version(&self) -> u32 {
        self.python.minor_version
    }

    /// Since 3.14, a task ends with its node of a list.
    pub fn task_node(&self) -> u64 {
        self.task_bytes as u64 - 16
    }

    pub fn state_of_generator(&self, number: i8) -> GeneratorState {
        use GeneratorState::*;
        match (self.version(), number) {
            (..=12, -2) | (13 | 14, -3) | (15.., 0) => Created,
            (..=14, -1) | (15.., 2 | 3) => Awaiting,
            (13 | 14, -2) | (15.., 1) => Yielded,
            (..=14, 0) | (15.., 4) => Running,
            _ => Finished,
        }
    }
}
