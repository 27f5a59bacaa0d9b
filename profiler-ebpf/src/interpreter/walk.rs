//! Running the process's walker on one of its threads.

use super::{names, native};
use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use crate::kernel::task::{Task, field};
use crate::maps::control::hash_seed;
use crate::maps::scratch::Scratch;
use crate::maps::tables::WALKERS;
use crate::maps::threads::Thread;
use core::hint::black_box;
use hotwait_common::arch::SYSCALLS;
use hotwait_common::frame::{CodeId, Entry, Frame, MAX_INTERPRETER_FRAMES};
use hotwait_common::interpreter::Walker;
use hotwait_common::interpreter::bytecode::register;
use hotwait_common::interpreter::machine::{self, Host, MAX_STEPS, Machine};

/// So many cost as much as one of a virtual machine's frames.
const STEPS_OF_A_MANAGED_FRAME: u64 = 64;

#[repr(C)]
struct Walk<'a, S> {
    scratch: &'a mut Scratch,
    walker: &'a Walker,
    source: S,
}

/// Adds the task's interpreted frames behind the native ones. It is a thread of the source's process.
#[inline(never)]
pub fn add_frames<S: StackSource>(source: S, task: Task, scratch: &mut Scratch) {
    // SAFETY: an entry that is removed meanwhile stays readable until the program ends.
    let Some(walker) = (unsafe { WALKERS.get(scratch.space.interpreter.walker) }) else { return };
    let Some(thread) = Thread::entry(task) else { return };
    start(task, thread, scratch);
    scratch.interpreter.code.language = walker.language;
    repeat(MAX_STEPS, step::<S>, &mut Walk { scratch: &mut *scratch, walker, source });
    let machine = &scratch.interpreter.machine;
    thread.kept_by_walker = machine.registers[usize::from(register::KEPT)];
    scratch.managed_steps += scratch.interpreter.steps / STEPS_OF_A_MANAGED_FRAME;
    if let Some(cut) = machine.cut() {
        scratch.stack.push(cut);
    }
}

#[inline(never)]
fn start(task: Task, thread: &Thread, scratch: &mut Scratch) {
    let (header, first) = (&scratch.stack.header, &scratch.cursor.first);
    let is_on_futex = first.syscall == SYSCALLS.futex.into();
    scratch.interpreter.natives_end = header.frames;
    // The last may be a cut.
    scratch.frames_end = header.frames + MAX_INTERPRETER_FRAMES as u32 - 1;
    let machine = &mut scratch.interpreter.machine;
    machine.start();
    let mut set = |register: u8, value| machine.registers[usize::from(register)] = value;
    set(register::FUTEX, if is_on_futex { first.syscall_arguments()[0] } else { 0 });
    set(register::LOAD_BIAS, scratch.space.interpreter.load_bias);
    set(register::THREAD_POINTER, field(task.0, offset!(task_thread_pointer)));
    set(register::SEED, hash_seed());
    set(register::PID, header.pid.into());
    let is_whole = (header.is_partial == 0) & (header.incomplete == 0) & (header.frames != 0);
    set(register::HAS_WHOLE_STACK, is_whole.into());
    let has_jit = scratch.space.has_interpreters_jit();
    set(register::MAY_BE_IN_JIT, scratch.interpreter.jit_frames | u64::from(has_jit & !is_whole));
    set(register::KEPT, thread.kept_by_walker);
}

extern "C" fn step<S: StackSource>(steps: u64, walk: &mut Walk<S>) -> u64 {
    let (walker, interpreter) = (walk.walker, &mut walk.scratch.interpreter);
    interpreter.steps = steps;
    match walker.instructions.get(interpreter.machine.next as usize) {
        Some(instruction) if machine::step(walk, instruction) => CONTINUE,
        _ => BREAK,
    }
}

impl<S: StackSource> Host for Walk<'_, S> {
    #[inline(always)]
    fn machine(&mut self) -> &mut Machine {
        &mut self.scratch.interpreter.machine
    }

    #[inline(always)]
    fn read(&mut self, first: u8, bytes: u8, address: u64) -> bool {
        let into = self.machine().registers.as_mut_ptr().wrapping_add(first.into());
        self.source.read_user(into.cast(), bytes.into(), address)
    }

    #[inline(always)]
    fn thread_register(&mut self, number: u64) -> u64 {
        // The mask shows the verifier a bound that the compiler can't optimize away.
        self.scratch.cursor.first.general.get(black_box(number as usize) & 31).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn locate(&mut self, address: u64) -> Entry {
        native::entry_at(address, self.scratch)
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame) -> bool {
        let has_room = self.scratch.stack.header.frames < self.scratch.frames_end;
        if has_room {
            self.scratch.stack.push(frame);
        }
        has_room
    }

    #[inline(always)]
    fn begin_names(&mut self, code: CodeId) -> bool {
        names::begin(code, self.scratch)
    }

    #[inline(always)]
    fn copy(&mut self, address: u64) {
        names::copy(self.source, address, self.scratch);
    }

    #[inline(always)]
    fn send_names(&mut self, first_word: u8) {
        names::send(first_word, self.scratch);
    }
}
