//! A clock tick: sends the stack of what is running.

use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::Current;
use crate::kernel::task::{SERVING_SOFTIRQ, Task};
use crate::maps::control::{control, count};
use crate::maps::ring::send;
use crate::maps::scratch::{self, Scratch};
use crate::maps::threads::Thread;
use crate::sched::history::SwitchHistory;
use crate::unwind::stack;
use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use bytemuck::Zeroable;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{ThreadInfo, tag};
use hotwait_common::settings::{Control, scope};

/// No probe that walks a stack may log: under `-v` the verifier would check the walk nine times over.
#[perf_event]
pub fn clock(context: PerfEventContext) -> u32 {
    count(Counter::Ticks, 1);
    let started_ns = now_ns();
    let Some(control) = control().filter(|control| control.window.holds(started_ns)) else {
        return 0;
    };
    let task = Task::current();
    let thread = Thread::of(task);
    if setting!(records_waits) != 0
        && let Some(cpu) = SwitchHistory::of_this_cpu()
    {
        (cpu.sampled_ns, cpu.sampled_task) = (started_ns, task.0);
    }
    if thread.is_none() && !is_idle_interrupt(task, control) {
        return 0;
    }
    if scratch::is_nested() {
        count(Counter::OwnSamples, 1);
        return 0;
    }
    count(Counter::Samples, 1);
    let source = Current(context.as_ptr());
    let stack = scratch::with(|scratch| sample(source, thread.as_deref(), started_ns, scratch));
    match (stack, thread) {
        (None, _) => count(Counter::SamplesLostToNesting, 1),
        (Some(stack), Some(thread)) if stack != StackKey::NONE => {
            if !stack.is_copy() {
                (thread.last_sample, thread.last_sample_ns) = (stack, started_ns);
            }
            atomic::add(&mut thread.probe_ns, now_ns().wrapping_sub(started_ns));
        }
        _ => {}
    }
    0
}

/// Idleness is left out, but not the softirqs that an idle CPU serves. Those belong to no
/// namespace, so only the host's own sees them.
#[inline(always)]
fn is_idle_interrupt(task: Task, control: &Control) -> bool {
    setting!(scope) == scope::HOST
        && control.pid_level == 0
        && task.is_idle()
        && task.btf().preempt_count().is_some_and(|count| count & SERVING_SOFTIRQ != 0)
}

/// Returns the stack, if the sample was sent.
#[inline(always)]
fn sample(
    source: Current,
    thread: Option<&Thread>,
    time_ns: u64,
    scratch: &mut Scratch,
) -> StackKey {
    let stack = stack::take(source, thread, source.sample_point(), scratch);
    (scratch.sample.tag, scratch.sample.stack, scratch.sample.time_ns) =
        (tag::SAMPLE, stack, time_ns);
    match thread {
        Some(thread) => thread.describe_btf(Task::current().btf(), &mut scratch.sample.thread),
        None => scratch.sample.thread = ThreadInfo::zeroed(),
    }
    if stack != StackKey::NONE && send(&scratch.sample) {
        return stack;
    }
    count(Counter::SamplesLostToRing, 1);
    StackKey::NONE
}
