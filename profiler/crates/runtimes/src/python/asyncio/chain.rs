//! Walking from tasks along their `await`s. All walks take each step together, in one system call.

use super::layout::{GeneratorState, Layout, Offsets};
use super::objects::{Class, Function, Objects};
use crate::managed::AddressSpace;
use crate::tasks::{Batch, MAX_FRAMES, value};
use hotwait_binary::bytes::at;
use hotwait_common::frame::mix;
use std::sync::Arc;

/// Enough for most frames with all their variables.
const OBJECT_BYTES: usize = 512;
/// With a GIL, enough for a frame without its variables.
const LEAST_BYTES: usize = 160;
/// In a task: its waiter, its coroutine and its name.
const TASK_FIELDS: usize = 24;
const PAGE: u64 = 4096;
const MAX_FRAME_WORDS: usize = 1024;
/// Since 3.14 a frame's references have flags in these.
const TAG_BITS: u64 = 3;
const GENERATORS: [&str; 3] = ["coroutine", "generator", "async_generator"];
const WRAPPERS: [&str; 4] =
    ["coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable"];
pub const TASK: &str = "_asyncio.Task";
const FUTURE: &str = "_asyncio.Future";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Parked,
    Ended,
    /// It runs, or its loop doesn't.
    Elsewhere,
    /// It has changed meanwhile.
    Torn,
    /// `_asyncio` is not of the size that it should be.
    Unlike,
}

pub struct Frame {
    pub function: Arc<Function>,
    pub instruction: u32,
    /// Its variables, and then its stack.
    pub words: Vec<u64>,
}

/// The bytes of an object that stay the same for as long as its task stays parked.
struct Witness {
    address: u64,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Generator {
    /// The address of its name.
    name: u64,
    /// It is neither a coroutine nor asynchronous.
    is_plain: bool,
}

pub struct Walk {
    pub outcome: Outcome,
    /// Root first.
    pub frames: Vec<Frame>,
    /// The class of an awaitable that is not written in Python, in which the chain goes on.
    pub opaque: Option<Arc<Class>>,
    /// That of the future which it awaits.
    pub awaited: Option<Arc<Class>>,
    pub is_runnable: bool,
    pub is_cut: bool,
    pub serial: u64,
    pub fingerprint: u64,
    /// 0 at its end.
    next: u64,
    /// The future to look at along with that, or 0.
    waiter: u64,
    is_at_task: bool,
    /// Until 3.10: the one whose frame is next.
    generator: Option<Generator>,
    witnesses: Vec<Witness>,
}

pub fn walk_all(
    space: &dyn AddressSpace,
    objects: &mut Objects,
    loops: &[u64],
    tasks: &[u64],
) -> Vec<Walk> {
    let mut walks = Vec::from_iter(tasks.iter().map(|it| Walk::from(*it)));
    let steps_per_frame = 1 + usize::from(objects.layout.has_frame_objects());
    let least = (LEAST_BYTES + objects.layout.extra).max(objects.layout.task_waiter + TASK_FIELDS);
    for _ in 0..steps_per_frame * MAX_FRAMES {
        let mut open = Vec::from_iter(walks.iter_mut().filter(|it| it.next != 0));
        if open.is_empty() {
            break;
        }
        let pieces = open.iter().flat_map(|it| [it.next, it.waiter]).filter(|it| *it != 0);
        // What follows an object may not be mapped.
        let bytes = |address: u64| ((PAGE - address % PAGE) as usize).clamp(least, OBJECT_BYTES);
        let batch = Batch::read(space, pieces.map(|it| (it, bytes(it))));
        let mut pieces = (0..).map(|nth| batch.get(nth));
        for walk in &mut open {
            let (address, bytes) = (std::mem::take(&mut walk.next), pieces.next().flatten());
            let waiter = (std::mem::take(&mut walk.waiter) != 0).then(|| pieces.next().flatten());
            let mut step = Step { space, objects, walk, loops };
            waiter.flatten().into_iter().for_each(|it| step.note_waiter(it));
            if bytes.and_then(|bytes| step.take(address, bytes)).is_none() {
                let is_at_start = walk.witnesses.is_empty();
                (walk.outcome, walk.next) =
                    (if is_at_start { Outcome::Ended } else { Outcome::Torn }, 0);
            }
        }
    }
    walks.iter_mut().for_each(|it| it.is_cut = it.next != 0);
    walks
}

/// Marks those whose objects have changed since they were read.
pub fn verify(space: &dyn AddressSpace, walks: &mut [&mut Walk]) {
    let all = walks.iter().flat_map(|it| &it.witnesses);
    let batch = Batch::read(space, all.map(|it| (it.address, it.bytes.len())));
    let mut now = (0..).map(|nth| batch.get(nth));
    for walk in walks {
        if walk.witnesses.iter().filter(|it| now.next().flatten() != Some(&it.bytes)).count() > 0 {
            walk.outcome = Outcome::Torn;
        }
    }
}

impl From<u64> for Walk {
    fn from(task: u64) -> Self {
        Self {
            outcome: if task == 0 { Outcome::Ended } else { Outcome::Parked },
            frames: Vec::new(),
            opaque: None,
            awaited: None,
            is_runnable: false,
            is_cut: false,
            serial: 0,
            fingerprint: 1,
            next: task,
            waiter: 0,
            is_at_task: true,
            generator: None,
            witnesses: Vec::new(),
        }
    }
}

struct Step<'a> {
    space: &'a dyn AddressSpace,
    objects: &'a mut Objects,
    loops: &'a [u64],
    walk: &'a mut Walk,
}

impl Step<'_> {
    fn take(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        self.objects.layout.is_alive(bytes)?.then_some(())?;
        let class = self.class_in(bytes)?;
        if let Some(generator) = self.walk.generator.take() {
            (class.name() == "frame").then_some(())?;
            return self.take_frame(address, bytes, 0, generator);
        }
        match class.name() {
            _ if std::mem::take(&mut self.walk.is_at_task) => {
                self.take_task(address, bytes, &class)?
            }
            name if GENERATORS.contains(&name) => self.take_generator(address, bytes, name)?,
            name if WRAPPERS.contains(&name) => {
                self.walk.next = at(bytes, self.objects.layout.first_field())?
            }
            "_asyncio.FutureIter" => {}
            _ => self.walk.opaque = Some(class),
        }
        Some(())
    }

    fn class_in(&mut self, object: &[u8]) -> Option<Arc<Class>> {
        self.objects.class(self.space, at(object, self.objects.layout.python.object_type as usize)?)
    }

    fn take_task(&mut self, address: u64, bytes: &[u8], class: &Class) -> Option<()> {
        let Some(size) = class.size_as(TASK) else {
            // The tasks of `asyncio.tasks._PyTask` are futures that are written in Python too.
            let is_task = class.is_a("Future") && class.is_a("Task");
            self.walk.outcome = if is_task { Outcome::Unlike } else { Outcome::Ended };
            return Some(());
        };
        self.objects.layout.adapt_to_task(size);
        let Layout { future_state, task_waiter, task_bytes, .. } = self.objects.layout;
        let [running_loop, callback]: [u64; 2] = at(bytes, self.objects.layout.first_field())?;
        let [waiter, coroutine, name]: [u64; 3] = at(bytes, task_waiter)?;
        let is_root = self.walk.witnesses.is_empty();
        self.walk.outcome = match at::<u32>(bytes, future_state)? {
            _ if size != task_bytes as u64 => Outcome::Unlike,
            1.. if is_root => Outcome::Ended,
            _ if coroutine == 0 => return None,
            _ if !self.loops.contains(&running_loop) => Outcome::Elsewhere,
            0 if is_root && self.is_under_wait_for(callback) => Outcome::Elsewhere,
            0 => {
                (self.walk.next, self.walk.waiter, self.walk.awaited) = (coroutine, waiter, None);
                self.walk.is_runnable = waiter == 0;
                Outcome::Parked
            }
            1.. => Outcome::Parked,
        };
        if is_root {
            self.walk.serial = mix(coroutine, name);
        }
        self.witness(address, bytes, task_waiter..task_waiter + TASK_FIELDS)
    }

    fn note_waiter(&mut self, bytes: &[u8]) {
        let class = self.class_in(bytes);
        if class.as_ref().is_some_and(|it| it.is_a(FUTURE)) {
            self.walk.is_runnable = at::<u32>(bytes, self.objects.layout.future_state) != Some(0);
            // The wake-up is made anew for each wait, and so tells most waits at one place apart.
            let callback = at(bytes, self.objects.layout.first_field() + 8);
            self.walk.fingerprint = mix(self.walk.fingerprint, callback.unwrap_or(0));
        }
        self.walk.awaited = class;
    }

    fn take_generator(&mut self, address: u64, bytes: &[u8], class: &str) -> Option<()> {
        let Offsets { generator_name, generator_frame, .. } = self.objects.layout.offsets;
        let generator =
            Generator { name: at(bytes, generator_name)?, is_plain: class == "generator" };
        if !self.objects.layout.has_frame_objects() {
            return self.take_frame(address, bytes, generator_frame, generator);
        }
        // One that has finished has none.
        self.walk.next = at(bytes, generator_frame).filter(|it| *it != 0)?;
        self.walk.generator = Some(generator);
        self.witness(address, bytes, generator_frame..generator_frame + 8)
    }

    /// The frame starts so far into the object.
    fn take_frame(
        &mut self,
        address: u64,
        bytes: &[u8],
        frame: usize,
        generator: Generator,
    ) -> Option<()> {
        let layout = self.objects.layout;
        let Offsets { generator_state, frame_top, .. } = layout.offsets;
        let state = layout.state_of_generator(at(bytes, generator_state)?);
        match state {
            GeneratorState::Running => {
                self.walk.outcome = Outcome::Elsewhere;
                return Some(());
            }
            GeneratorState::Finished => return None,
            _ => {}
        }
        let code = at::<u64>(bytes, frame + layout.python.frame_code as usize)? & !TAG_BITS;
        let function = self.objects.function(self.space, code, generator.name)?;
        let instruction = self.instruction_of(bytes.get(frame..)?, code)?;
        let words =
            self.words_of(address.checked_add(frame as u64)?, bytes.get(frame..)?, &function)?;
        let stack = words.get(function.variables..).unwrap_or_default();
        // Since 3.15 an index lies on top of what is awaited.
        let awaited = stack.iter().rev().nth(usize::from(layout.version() >= 15)).copied();
        let is_awaiting = matches!(state, GeneratorState::Awaiting);
        // Until 3.12 a plain `yield` has the same state, and may leave a loop's iterator there.
        let is_sure = !generator.is_plain || layout.version() >= 13;
        let is_awaitable = |it: &u64| {
            is_sure
                || self.objects.class_of(self.space, *it).is_some_and(|it| {
                    GENERATORS.contains(&it.name()) || WRAPPERS.contains(&it.name())
                })
        };
        self.walk.next = awaited.filter(|_| is_awaiting).filter(is_awaitable).unwrap_or(0);
        self.walk.fingerprint = words.iter().copied().fold(self.walk.fingerprint, mix);
        if layout.has_tasks_for_timeouts() && is_wait_for(&function) {
            self.enter_child(words.first().copied().unwrap_or(0));
        }
        self.walk.frames.push(Frame { function, instruction, words });
        // The instruction lies between these.
        let part = match layout.has_frame_objects() {
            true => frame_top..generator_state + 1,
            false => generator_state..frame + frame_top + 4,
        };
        self.witness(address, bytes, part)
    }

    fn instruction_of(&self, frame: &[u8], code: u64) -> Option<u32> {
        let python = &self.objects.layout.python;
        let place = python.frame_instruction as usize;
        if self.objects.layout.has_frame_objects() {
            // It is -1 before the first, and 3.9 counts bytes.
            let number = at::<i32>(frame, place)?.max(0).cast_unsigned();
            return Some(if python.minor_version == 9 { number / 2 } else { number });
        }
        let mut first = code.wrapping_add(python.code_instructions.into());
        if let Some((index, array)) = python.copies {
            // The first copy is the code's own. The array starts with its length.
            let index = u64::from(at::<u32>(frame, index as usize)?);
            if index != 0 {
                let copies: u64 = value(self.space, code.wrapping_add(array.into()))?;
                first = value(self.space, copies.wrapping_add(8 + 8 * index))?;
            }
        }
        (at::<u64>(frame, place)?.saturating_sub(first) / 2).try_into().ok()
    }

    /// `address` and `bytes` are the frame's.
    fn words_of(&self, address: u64, bytes: &[u8], function: &Function) -> Option<Vec<u64>> {
        let layout = &self.objects.layout;
        let (start, top) = (layout.offsets.frame_locals, layout.offsets.frame_top);
        let count = match layout.version() {
            10 => function.variables + at::<u32>(bytes, top)? as usize,
            11..=13 => at::<u32>(bytes, top)? as usize,
            _ => {
                at::<u64>(bytes, top)?.checked_sub(address.checked_add(start as u64)?)? as usize / 8
            }
        };
        let mut words = vec![0u64; Some(count).filter(|it| *it <= MAX_FRAME_WORDS)?];
        let into: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        match bytes.get(start..start + into.len()) {
            Some(copy) => into.copy_from_slice(copy),
            None => self.space.read(address.checked_add(start as u64)?, into).then_some(())?,
        }
        // A small integer has both bits, and a null is a borrowed 0.
        words
            .iter_mut()
            .for_each(|it| *it = if *it & TAG_BITS == TAG_BITS { *it } else { *it & !TAG_BITS });
        for (argument, cell) in &function.moved_arguments {
            *words.get_mut(*argument)? = *words.get(*cell)?;
        }
        Some(words)
    }

    /// Until 3.11, `wait_for` runs its coroutine in a task of its own. That is shown under its caller, as later
    /// versions run it.
    fn enter_child(&mut self, child: u64) {
        if self.objects.class_of(self.space, child).is_some_and(|it| it.is_a(TASK)) {
            (self.walk.next, self.walk.is_at_task) = (child, true);
        }
    }

    /// `callback` is a task's first.
    fn is_under_wait_for(&mut self, callback: u64) -> bool {
        let layout = self.objects.layout;
        let mut name = || {
            (layout.has_tasks_for_timeouts() && callback != 0).then_some(())?;
            self.objects
                .class_of(self.space, callback)
                .filter(|it| it.name() == "functools.partial")?;
            let function: u64 =
                value(self.space, callback.wrapping_add(layout.first_field() as u64))?;
            self.objects.function(
                self.space,
                value(self.space, function.wrapping_add(layout.offsets.function_code))?,
                function,
            )
        };
        name().is_some_and(|it| it.code.name.as_deref() == Some("_release_waiter"))
    }

    fn witness(&mut self, address: u64, bytes: &[u8], part: std::ops::Range<usize>) -> Option<()> {
        let (address, bytes) = (address.checked_add(part.start as u64)?, bytes.get(part)?.to_vec());
        self.walk.fingerprint = bytes
            .rchunks(8)
            .filter_map(|it| at(it, 0))
            .fold(mix(self.walk.fingerprint, address), mix);
        self.walk.witnesses.push(Witness { address, bytes });
        Some(())
    }
}

fn is_wait_for(function: &Function) -> bool {
    function.code.name.as_deref() == Some("wait_for")
        && function.code.file.ends_with(b"/asyncio/tasks.py")
}
