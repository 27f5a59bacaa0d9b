//! From the probes' description of a wait to the capture's rows.

use crate::capture::{CaptureBuilder, Delivery};
use crate::process::Processes;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Futex, Holder, HolderKind, Wait, Waker, WakerKind};
use hotwait_common::frame::ProcessAddress;
use hotwait_common::handover::{Wakeup, wakeup_kind};
use hotwait_common::message::{self, ExecutionContext, WaitMessage, context_kind};

const SYS_FUTEX: i32 = hotwait_common::arch::SYSCALLS.futex;
const SYS_FUTEX_WAIT: i32 = 455;

/// The frames have the last word on what is an interrupt: the probes go by a count whose layout
/// changes between kernels, and can't tell whose packet a softirq delivers.
pub fn with_stack(
    waker: Waker,
    stack: StackId,
    wakeup: Wakeup,
    waiter_tid: u32,
    delivery: Option<Delivery>,
    capture: &mut CaptureBuilder,
) -> Waker {
    let interrupt =
        |stack: StackId| Waker { kind: WakerKind::Interrupt.into(), thread: None, stack: stack.0 };
    if wakeup.kind == wakeup_kind::SENDING && delivery == Some(Delivery::InSend) {
        return Waker { stack: stack.0, ..waker };
    }
    match capture.kernel.interrupt_in(stack, &mut capture.interner) {
        // The kernel's own answer to a packet counts as its sender's.
        Some(stack) if wakeup.kind == wakeup_kind::SENT && wakeup.tid != waiter_tid => {
            Waker { stack: stack.0, ..waker }
        }
        Some(stack) => interrupt(stack),
        None if wakeup.kind == wakeup_kind::SENDING => interrupt(StackId::EMPTY),
        None => Waker { stack: stack.0, ..waker },
    }
}

pub fn futex(
    message: &WaitMessage,
    capture: &mut CaptureBuilder,
    processes: &Processes,
) -> Option<Futex> {
    let [address, second] = message.syscall_arguments;
    let operation = match message.syscall {
        SYS_FUTEX => second as u32,
        SYS_FUTEX_WAIT => libc::FUTEX_WAIT_BITSET as u32,
        _ => return None,
    };
    let variable = processes.variable_at(
        message.thread.pid,
        message.blocked.range.end_ns,
        ProcessAddress(address),
    );
    let variable = variable.map(|(module, address)| {
        capture.files.variable(module, address, &processes.executables, &mut capture.interner).0
    });
    Some(Futex { address, operation, variable })
}

pub fn waker(found: &message::Waker, capture: &mut CaptureBuilder) -> Option<Waker> {
    let (kind, thread) = match found.context.kind {
        context_kind::TARGET | context_kind::BYSTANDER => {
            (WakerKind::Task, Some(capture.thread(&found.context.thread).0))
        }
        context_kind::OUTSIDE_NAMESPACE => (WakerKind::Outside, None),
        context_kind::INTERRUPT => (WakerKind::Interrupt, None),
        _ => return None,
    };
    Some(Waker { kind: kind.into(), thread, stack: 0 })
}

pub fn holder(found: &ExecutionContext, capture: &mut CaptureBuilder) -> Option<Holder> {
    let (kind, thread) = match found.kind {
        context_kind::TARGET | context_kind::BYSTANDER => {
            (HolderKind::Task, Some(capture.thread(&found.thread).0))
        }
        context_kind::OUTSIDE_NAMESPACE => (HolderKind::Outside, None),
        context_kind::IDLE => (HolderKind::Idle, None),
        _ => return None,
    };
    Some(Holder { kind: kind.into(), thread })
}

/// A wait for the CPU as its throttled part and the rest. An open one has no end to share out, and
/// is all of what it has mostly been.
pub fn split(wait: Wait, throttled_ns: u64) -> [Option<Wait>; 2] {
    let throttled = Wait { is_throttled: true, ..wait };
    if throttled_ns == 0 || wait.is_open && throttled_ns < wait.length_ns / 2 {
        return [None, Some(wait)];
    }
    if throttled_ns >= wait.length_ns || wait.is_open {
        return [Some(throttled), None];
    }
    let share = |ns: u64| {
        (u128::from(wait.sampled_weight_ns) * u128::from(ns) / u128::from(wait.length_ns)) as u64
    };
    let rest_ns = wait.length_ns - throttled_ns;
    [
        Some(Wait { length_ns: throttled_ns, sampled_weight_ns: share(throttled_ns), ..throttled }),
        Some(Wait {
            start_ns: wait.start_ns + throttled_ns,
            length_ns: rest_ns,
            sampled_weight_ns: share(rest_ns),
            ..wait
        }),
    ]
}
