//! Sending a stack's bytes, for the recorder to unwind once it has the mappings and tables.

use super::signal_stack;
use crate::kernel::atomic;
use crate::kernel::constants::offset;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::StackSource;
use crate::kernel::task::{Task, field, read_into};
use crate::maps::control::control;
use crate::maps::ring::EVENTS;
use crate::maps::scratch::{CopiedPages, Scratch};
use crate::maps::threads::Thread;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_RING_SIZE, bpf_dynptr};
use aya_ebpf::helpers::{
    bpf_dynptr_data, bpf_ringbuf_discard_dynptr, bpf_ringbuf_reserve_dynptr,
    bpf_ringbuf_submit_dynptr,
};
use core::mem::MaybeUninit;
use hotwait_common::arch::RED_ZONE;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{CopyHeader, MAX_COPY_PAGES, PAGE_BYTES, tag};

const PAGE: u64 = PAGE_BYTES as u64;
const HEADER_BYTES: u32 = size_of::<CopyHeader>() as u32;
const FEW_PAGES: u64 = 4;
/// Of a stack whose end is not known.
const USUAL_PAGES: u64 = 16;
/// A stack that is too long mostly has one huge frame, so its middle is left out, and these are kept
/// of its root's end.
const OUTER_PAGES: u64 = 24;
/// Stacks are taken to be no larger than this, in telling which one a thread is on.
const MAX_STACK_BYTES: u64 = 1 << 30;

/// Copies the stack from the cursor on. `so_far` holds the frames beneath it.
#[inline(never)]
pub fn send<S: StackSource>(
    source: S,
    thread: &Thread,
    so_far: StackKey,
    scratch: &mut Scratch,
) -> StackKey {
    let base = page_below(scratch.cursor.stack_pointer());
    plan(source, base, &mut scratch.copied);
    // Many short stacks say more than a few whole ones and a full ring.
    let room = EVENTS.query(BPF_RB_RING_SIZE.into()) / 4 * 3;
    let is_tight = EVENTS.query(BPF_RB_AVAIL_DATA.into()) > room;
    scratch.copied.all =
        scratch.copied.all.min(if is_tight { FEW_PAGES } else { MAX_COPY_PAGES as u64 });
    let bytes = HEADER_BYTES + scratch.copied.all as u32 * PAGE_BYTES as u32;
    let mut reservation = MaybeUninit::<bpf_dynptr>::uninit();
    let reservation = reservation.as_mut_ptr();
    // SAFETY: `RingBuf` is its map's definition, a reservation is aligned, and any bytes are a valid header.
    let header = unsafe {
        bpf_ringbuf_reserve_dynptr((&raw const EVENTS).cast_mut().cast(), bytes, 0, reservation);
        bpf_dynptr_data(reservation, 0, HEADER_BYTES).cast::<CopyHeader>().as_mut()
    };
    let Some(header) = header else {
        // SAFETY: even one that failed must be given back.
        unsafe { bpf_ringbuf_discard_dynptr(reservation, 0) };
        return StackKey::NONE;
    };
    let pages = &scratch.copied;
    header.readable = 0;
    // Page by page, since a read is all or nothing and a stack may have untouched pages.
    for page in 0..MAX_COPY_PAGES as u32 {
        let offset = HEADER_BYTES + page * PAGE_BYTES as u32;
        // SAFETY: the helper checks the bounds.
        let into = unsafe { bpf_dynptr_data(reservation, offset, PAGE_BYTES as u32) };
        if into.is_null() {
            break;
        }
        if source.read_user(into, PAGE_BYTES as u32, page_address(pages, base, page.into())) {
            header.readable |= 1 << page;
        }
    }
    let serial = control().map_or(0, |control| atomic::add(&mut control.next_copy, 1));
    let id = StackKey::of_copy(serial);
    header.tag = tag::COPY;
    header.pid = thread.pid;
    header.id = id;
    header.so_far = so_far;
    header.time_ns = now_ns();
    header.mappings_changed_ns = scratch.mappings_changed_ns;
    header.base = base;
    header.code = source.word(scratch.cursor.first.pc, 0);
    (header.first_pages, header.second_base) = (pages.first, pages.second_base);
    read_into(&mut header.cursor, &raw const scratch.cursor as u64);
    // SAFETY: this is the reservation, and it is not used again.
    unsafe { bpf_ringbuf_submit_dynptr(reservation, BPF_RB_FORCE_WAKEUP.into()) };
    id
}

#[inline(never)]
fn page_address(pages: &CopiedPages, base: u64, page: u64) -> u64 {
    match page.checked_sub(pages.first) {
        Some(later) => pages.second_base.wrapping_add(later * PAGE),
        None => base.wrapping_add(page * PAGE),
    }
}

#[inline(never)]
fn plan<S: StackSource>(source: S, base: u64, pages: &mut CopiedPages) {
    let task = source.task();
    let signal_bytes: u64 = field(task.0, offset!(task_signal_stack_bytes));
    let signal_end = field::<u64>(task.0, offset!(task_signal_stack)).wrapping_add(signal_bytes);
    let on_signal_stack = signal_end.wrapping_sub(base);
    (pages.first, pages.second_base) = (0, base);
    if signal_bytes != 0 && on_signal_stack < signal_bytes.wrapping_add(PAGE) {
        pages.first = on_signal_stack / PAGE + 1;
        pages.second_base = signal_end;
        signal_stack::find_interrupted(source, &mut pages.second_base);
        pages.second_base = page_below(pages.second_base);
    }
    pages.all = pages.first + pages_to_root(task, pages.second_base);
    if pages.first == 0 && pages.all > MAX_COPY_PAGES as u64 {
        pages.first = MAX_COPY_PAGES as u64 - OUTER_PAGES;
        pages.second_base = base.wrapping_add((pages.all - OUTER_PAGES) * PAGE);
    }
}

/// The first page that a function with this stack pointer may use.
#[inline(always)]
fn page_below(stack_pointer: u64) -> u64 {
    stack_pointer.wrapping_sub(RED_ZONE) & !(PAGE - 1)
}

/// The main thread's stack ends at `start_stack`, and another's at its thread control block.
#[inline(never)]
fn pages_to_root(task: Task, base: u64) -> u64 {
    let main_end: u64 = field(task.mm(), offset!(mm_start_stack));
    let thread_end: u64 = field(task.0, offset!(task_thread_pointer));
    let bytes = main_end.wrapping_sub(base).min(thread_end.wrapping_sub(base));
    if bytes < MAX_STACK_BYTES { bytes / PAGE + 1 } else { USUAL_PAGES }
}
