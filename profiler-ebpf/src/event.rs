//! Sending an event: a counter's overflow, a page fault, an allocation or a call.

use crate::kernel::task::Task;
use crate::maps::control::count_at;
use crate::maps::ring::send;
use crate::maps::threads::Thread;
use hotwait_common::counter::Counter;
use hotwait_common::event::EventMessage;
use hotwait_common::message::tag;

/// Its stack, time and detail are filled in already.
#[inline(always)]
pub fn send_from(source: u32, thread: &Thread, event: &mut EventMessage) {
    (event.tag, event.source) = (tag::EVENT, source);
    thread.describe(Task::current(), &mut event.thread);
    if !send(event) {
        lose(source);
    }
}

/// The same for the thread's own message.
#[inline(never)]
pub fn send_own(source: u32, thread: &mut Thread) {
    // SAFETY: describing a thread reads none of its message.
    send_from(source, unsafe { &*core::ptr::from_ref(thread) }, &mut thread.event);
}

#[inline(always)]
pub fn lose(source: u32) {
    count_at(Counter::losses(source), 1);
}
