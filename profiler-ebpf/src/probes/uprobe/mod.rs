//! A thread has reached an instruction of an allocator's or of a timed function. Nothing of the
//! process is changed: a function's end is seen at its own return instructions.

mod allocation;

use crate::event;
use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::{Current, SamplePoint, StackSource};
use crate::kernel::task::Task;
use crate::maps::control::control;
use crate::maps::scratch;
use crate::maps::threads::Thread;
use crate::unwind::{stack, trap};
use aya_ebpf::helpers::bpf_get_attach_cookie;
use aya_ebpf::{EbpfContext, macros::uprobe, programs::ProbeContext};
use core::mem::offset_of;
use hotwait_common::arch::{self, UserRegisters};
use hotwait_common::event::{Call, Site, role, source};
use hotwait_common::frame::StackKey;

#[uprobe]
pub fn instruction(context: ProbeContext) -> u32 {
    let current = Current(context.as_ptr());
    let Some(thread) = Thread::of(Task::current()) else { return 0 };
    let Some(control) = control() else { return 0 };
    begin(current, thread);
    if !control.window.holds(thread.trap.started_ns) {
        return 0;
    }
    if site_of(current).has_any(Site::ENDS_ALLOCATION) {
        allocation::leave(current, site_of(current), thread);
    }
    let role = site_of(current).role();
    if role != role::NONE && allocation::enter(current, role, thread) {
        thread.allocator_call.stack = take_stack(current, thread);
    }
    let site = site_of(current);
    if site.timer().is_some() || site.has_any(Site::ENDS_CALL.and(Site::FOLLOWS_CALL)) {
        send_call(current, thread);
    }
    let trap_ns = control.trap_ns[site_of(current).class()];
    let own_ns = running_ns(thread, now_ns()).saturating_sub(thread.trap.running_ns);
    thread.trap.cost_ns = thread.trap.cost_ns.wrapping_add(own_ns).wrapping_add(trap_ns);
    0
}

#[inline(always)]
fn site_of(current: Current) -> Site {
    // SAFETY: the verifier checks the context.
    Site(unsafe { bpf_get_attach_cookie(current.0) })
}

#[inline(never)]
fn begin(current: Current, thread: &mut Thread) {
    thread.trap.started_ns = now_ns();
    thread.trap.running_ns = running_ns(thread, thread.trap.started_ns);
    thread.trap.pc = current.context_word(offset_of!(UserRegisters, pc) / 8);
    thread.trap.sp = current.context_word(offset_of!(UserRegisters, sp) / 8);
    thread.trap.return_address = match arch::LINK {
        Some(link) => current.context_word(link.0.into()) & !setting!(signature_bits),
        None => current.word(thread.trap.sp, 0),
    };
    thread.event.time_ns = thread.trap.started_ns;
    trap::note_probed(thread.trap.pc);
}

/// Without the scheduler's probes this is the time itself.
#[inline(never)]
fn running_ns(thread: &Thread, now_ns: u64) -> u64 {
    let times = &thread.account().times;
    let start_ns = control().map_or(0, |control| control.window.start_ns);
    let read = || {
        let since_ns = atomic::load(&times.since_ns).max(start_ns);
        atomic::load(&times.running_ns).wrapping_add(now_ns.saturating_sub(since_ns))
    };
    // The thread may be preempted between the two words.
    let sequence = atomic::load(&times.sequence);
    let first = read();
    if atomic::load(&times.sequence) == sequence { first } else { read() }
}

#[inline(never)]
fn take_stack(current: Current, thread: &Thread) -> StackKey {
    scratch::with_in_uprobe(|scratch| {
        stack::take(current, Some(thread), SamplePoint::UserInterrupted, scratch)
    })
    .unwrap_or(StackKey::NONE)
}

#[inline(always)]
fn send_call(current: Current, thread: &mut Thread) {
    thread.event.stack = StackKey::NONE;
    if site_of(current).timer().is_some() {
        thread.event.stack = take_stack(current, thread);
    }
    let trap = &mut thread.trap;
    trap.calls_sent += 1;
    let call: &mut Call = bytemuck::cast_mut(&mut thread.event.detail);
    call.site = site_of(current);
    (call.stack_pointer, call.serial) = (trap.sp, trap.calls_sent);
    (call.running_ns, call.cost_ns) = (trap.running_ns, trap.cost_ns);
    call.return_address =
        if call.site.has_any(Site::FOLLOWS_CALL) { trap.pc } else { trap.return_address };
    event::send_own(source::CALL, thread);
}
