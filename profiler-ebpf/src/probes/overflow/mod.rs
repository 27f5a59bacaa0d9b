//! A counter has overflowed, or a page fault has been served. The event's cookie is its source.

mod vma;

use crate::event;
use crate::kernel::atomic;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::Current;
use crate::kernel::task::Task;
use crate::maps::control::{control, count, count_at};
use crate::maps::scratch::{self, Scratch};
use crate::maps::threads::Thread;
use crate::unwind::stack;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_perf_prog_read_value};
use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use hotwait_common::account::State;
use hotwait_common::arch::SAMPLED_WORDS;
use hotwait_common::counter::Counter;
use hotwait_common::event::{Fault, source};

/// In the context, after the registers and the period.
const DATA_ADDRESS: usize = SAMPLED_WORDS + 1;

#[perf_event]
pub fn overflow(context: PerfEventContext) -> u32 {
    let current = Current(context.as_ptr());
    count_at(Counter::arrivals(source_of(current)), 1);
    let started_ns = now_ns();
    let Some(thread) = Thread::of(Task::current()) else { return 0 };
    // What another of hotwait's probes does is not the target's.
    if control().is_none_or(|control| !control.window.holds(started_ns)) || scratch::is_nested() {
        return 0;
    }
    if scratch::with(|scratch| send(current, thread, started_ns, scratch)).is_none() {
        event::lose(source_of(current));
    }
    let took_ns = now_ns().wrapping_sub(started_ns);
    count(Counter::OverflowNs, took_ns);
    // A context switch is counted after the thread's account has it off the CPU.
    if thread.account().times.state() == Some(State::Running) {
        atomic::add(&mut thread.probe_ns, took_ns);
    }
    0
}

#[inline(always)]
fn source_of(current: Current) -> u32 {
    // SAFETY: the verifier checks the context.
    unsafe { bpf_get_attach_cookie(current.0) as u32 }
}

#[inline(always)]
fn send(current: Current, thread: &Thread, time_ns: u64, scratch: &mut Scratch) {
    scratch.event.time_ns = time_ns;
    scratch.event.stack = stack::take(current, Some(thread), current.sample_point(), scratch);
    if source_of(current) < source::MAX_COUNTERS {
        // SAFETY: the verifier checks the context and the buffer, which an `Overflow` opens with.
        unsafe {
            bpf_perf_prog_read_value(current.0.cast(), scratch.event.detail.as_mut_ptr().cast(), 24)
        };
    } else {
        bytemuck::cast_mut::<_, Fault>(&mut scratch.event.detail).address =
            current.context_word(DATA_ADDRESS);
        vma::describe(scratch);
    }
    event::send_from(source_of(current), thread, &mut scratch.event);
}
