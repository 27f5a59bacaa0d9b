//! The offsets that only tasks need. Those of the interpreter's structs are from `offsetof` with each
//! version's headers, and those of `_asyncio`'s from live objects.

use crate::interpreter::Releases;
use crate::python::layouts as python;
use hotwait_binary::bytes::at;
use serde::Deserialize;

/// Without a GIL, an object's header is longer by this.
pub const FREE_THREADED_EXTRA: usize = 16;
/// A future's state, a task's waiter, and a task's size.
const TASK_OF_3_9: (usize, usize, usize) = (80, 144, 184);

#[derive(Clone, Copy)]
pub struct Layout {
    pub python: python::Layout,
    pub offsets: Offsets,
    /// By how much an object's header is longer than with a GIL.
    pub extra: usize,
    pub thread: ThreadFields,
    /// How far before an instance its dictionary is, if the interpreter manages that.
    pub managed_dictionary: u64,
    /// In a future.
    pub future_state: usize,
    /// In a task: the future that it awaits. Its coroutine follows.
    pub task_waiter: usize,
    pub task_bytes: usize,
}

/// `offsets.c` says what each is.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Offsets {
    pub interpreter_modules: u64,
    thread_dictionary: u64,
    pub generator_name: usize,
    /// Until 3.10 it is in the frame.
    pub generator_state: usize,
    /// The frame itself; until 3.10, a pointer to it.
    pub generator_frame: usize,
    pub frame_locals: usize,
    /// The end of its words in 3.9 and since 3.14, the depth of its stack in 3.10, and else their number.
    pub frame_top: usize,
    pub function_code: u64,
    pub type_shared_keys: u64,
    /// A tuple of names. Until 3.10, cells and free variables have tuples of their own.
    pub code_variables: u32,
    pub code_cells: Option<u32>,
    pub code_free_variables: Option<u32>,
    pub code_cell_arguments: Option<u32>,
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
        let extra = if python.is_free_threaded() { FREE_THREADED_EXTRA } else { 0 };
        (python.object_type as usize == 8 + extra).then_some(())?;
        let entry = |place: usize| at::<u64>(debug_offsets, 8 * place).filter(|it| *it < 1 << 24);
        let version = python.minor_version;
        let offsets = match version {
            ..=12 => {
                *Releases::parse(include_str!("../offsets.json")).get([3, version as u8, 0])?
            }
            _ => Offsets {
                interpreter_modules: entry(if version == 13 { 11 } else { 12 })?,
                generator_name: 32 + extra,
                generator_state: 67 + extra,
                generator_frame: 72 + extra,
                frame_locals: if version == 13 { 72 } else { 80 },
                frame_top: 64,
                type_shared_keys: if version < 15 { 880 } else { 888 } + extra as u64,
                code_variables: 96 + extra as u32,
                ..Offsets::default()
            },
        };
        // The private part of a thread's state follows the public one, whose size the table has.
        let thread = match version {
            ..=12 => Dictionary(offsets.thread_dictionary),
            13 => Loop(entry(19)?),
            14 => LoopAndTasks(entry(22)? + 32, entry(22)? + 48),
            15 => LoopAndTasks(entry(22)? + 136, entry(22)? + 160),
            _ => return None,
        };
        let (future_state, task_waiter, task_bytes) = match version {
            9 => TASK_OF_3_9,
            10 => (88, 152, 192),
            11 | 12 => (88, 128, 176),
            13 => (96, 112, 144),
            _ => (104, 120, 168),
        };
        let thread_id_bytes = if python.is_free_threaded() && version >= 14 { 8 } else { 0 };
        Some(Self {
            python,
            offsets,
            extra,
            thread,
            managed_dictionary: if python.is_free_threaded() { 8 } else { 24 },
            future_state: future_state + extra,
            task_waiter: task_waiter + extra,
            task_bytes: task_bytes + extra + thread_id_bytes,
        })
    }

    pub fn version(&self) -> u32 {
        self.python.minor_version
    }

    /// There has been no free-threaded 3.15 to check `_asyncio`'s objects against. Its loops are found all the same.
    pub fn has_known_tasks(&self) -> bool {
        !self.python.is_free_threaded() || self.version() <= 14
    }

    /// Futures gained a field in the course of 3.10, which doesn't export its patch level.
    pub fn adapt_to_task(&mut self, bytes: u64) {
        if self.version() == 10 && bytes == TASK_OF_3_9.2 as u64 {
            (self.future_state, self.task_waiter, self.task_bytes) = TASK_OF_3_9;
        }
    }

    /// What follows an object's header.
    pub fn first_field(&self) -> usize {
        self.python.object_length() as usize
    }

    /// The address of a field, from the offset that it has in a build with a GIL.
    pub fn field(&self, object: u64, offset: u64) -> u64 {
        object.wrapping_add(offset + self.extra as u64)
    }

    /// Otherwise a generator holds its frame within itself.
    pub fn has_frame_objects(&self) -> bool {
        self.version() <= 10
    }

    /// Otherwise `wait_for` awaits its coroutine in the caller's task.
    pub fn has_tasks_for_timeouts(&self) -> bool {
        self.version() <= 11
    }

    /// Since 3.14, a task has its node of a list.
    pub fn task_node(&self) -> u64 {
        self.task_waiter as u64 + 32
    }

    /// Whether anything refers to the object that starts with these bytes.
    pub fn is_alive(&self, object: &[u8]) -> Option<bool> {
        // Without a GIL, its owner counts apart from the other threads, whose count has two flags.
        Some(match self.python.is_free_threaded() {
            true => at::<u32>(object, 12)? != 0 || at::<i64>(object, 16)? >> 2 != 0,
            false => at::<u32>(object, 0)? != 0,
        })
    }

    pub fn state_of_generator(&self, number: i8) -> GeneratorState {
        use GeneratorState::*;
        match (self.version(), number) {
            // It only says whether it runs. One that has not begun has an empty stack.
            (9, 0) => Awaiting,
            (9, _) => Running,
            (..=12, -2) | (13 | 14, -3) | (15.., 0) => Created,
            (..=14, -1) | (15.., 2 | 3) => Awaiting,
            (13 | 14, -2) | (15.., 1) => Yielded,
            (..=14, 0) | (15.., 4) => Running,
            _ => Finished,
        }
    }
}
