//! A virtual machine's part in each step of the walk. See [`hotwait_common::managed`].

use super::cache::{UnwindCache, cache_frame};
use super::memory::UserMemory;
use super::tables::KernelTables;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::StackSource;
use crate::maps::control::hash_seed;
use crate::maps::ring::{SENT, send_and_wake_if};
use crate::maps::scratch::Scratch;
use hotwait_common::frame::{Frame, StackKey};
use hotwait_common::managed;
use hotwait_common::message::tag;
use hotwait_common::unwind::Step;

/// Returns whether it has taken the step.
#[inline(never)]
pub fn step<S: StackSource>(source: S, scratch: &mut Scratch) -> bool {
    let Scratch { space, cursor, callee, managed, cache, .. } = scratch;
    let (tables, memory) = (KernelTables(space, cache), UserMemory(source));
    let step =
        managed::step(&space.virtual_machine, callee, cursor, &tables, &memory, &mut managed.frame);
    let Some(step) = step else { return false };
    if step != Step::NeedsTable {
        scratch.stack.push(Frame(0));
    }
    scratch.end_walk_unless_caller(step);
    true
}

/// Puts a key in the place of the frame that the step has added, if that is a virtual machine's.
#[inline(always)]
pub fn name_last_frame<S: StackSource>(source: S, scratch: &mut Scratch) {
    identify(source, scratch);
    if scratch.managed.frame.kind == 0 {
        scratch.has_jit_frames |= u64::from(scratch.callee.is_anonymous);
    } else {
        replace_last_frame(source, scratch);
        cache_if_lasting(scratch);
    }
}

/// Where the frame that the step has left lies in the cache.
#[inline(always)]
fn cache_key(Scratch { space, callee, .. }: &Scratch) -> u64 {
    callee.pc.wrapping_sub((callee.is_interrupted ^ 1).into()) ^ space.digest
}

#[inline(never)]
fn is_sent(scratch: &Scratch) -> bool {
    let key = scratch.managed.key;
    let entry = UnwindCache::get(scratch.cache).map(|it| it.entry_mut(cache_key(scratch)));
    if entry.as_ref().is_some_and(|it| it.sent == key) {
        return true;
    }
    let is_sent = SENT.get_ptr(StackKey::of_managed(key)).is_some();
    if let Some(entry) = entry.filter(|_| is_sent) {
        entry.sent = key;
    }
    is_sent
}

#[inline(never)]
fn cache_if_lasting(scratch: &Scratch) {
    let Scratch { space, managed, .. } = scratch;
    let rule = managed::lasting_rule(&space.virtual_machine, &managed.frame);
    if let Some(rule) = rule.filter(|_| scratch.has_lost_code == 0) {
        cache_frame(scratch.cache, cache_key(scratch), managed.key, rule);
    }
}

#[inline(never)]
pub fn mark_pause<S: StackSource>(source: S, scratch: &mut Scratch) {
    let (tid, memory) = (|| source.task().inner_tid(), UserMemory(source));
    if managed::leads_pause(&scratch.space.virtual_machine, &memory, tid, scratch.is_waker != 0) {
        scratch.stack.push(Frame::PAUSE);
    }
}

#[inline(never)]
fn identify<S: StackSource>(source: S, scratch: &mut Scratch) {
    let Scratch { space, cursor, callee, managed, .. } = scratch;
    let memory = UserMemory(source);
    managed::identify(&space.virtual_machine, callee, cursor, &memory, &mut managed.frame);
}

#[inline(never)]
fn replace_last_frame<S: StackSource>(source: S, scratch: &mut Scratch) {
    scratch.managed_steps += 1;
    let message = &mut scratch.managed;
    (message.tag, message.pid) = (tag::MANAGED, scratch.stack.header.pid);
    message.key = message.frame.key(hash_seed(), message.pid);
    scratch.stack.header.frames = scratch.stack.header.frames.wrapping_sub(1);
    scratch.stack.push(message.key);
    if is_sent(scratch) {
        return;
    }
    let message = &mut scratch.managed;
    message.time_ns = now_ns();
    let objects =
        managed::name_objects(&scratch.space.virtual_machine, &UserMemory(source), &message.frame);
    for (copy, address) in message.names.iter_mut().zip(objects) {
        // One that fails leaves zeros.
        source.read_user(copy.as_mut_ptr().cast(), copy.len() as u32, address);
    }
    let function = StackKey::of_managed(message.frame.function_key(hash_seed(), message.pid));
    // The recorder must name a function before it is freed. Waking it for each new place as well would
    // preempt threads at yet more places.
    let is_new_function = SENT.get_ptr(function).is_none();
    if !send_and_wake_if(message, is_new_function) {
        scratch.has_lost_code = 1;
        return;
    }
    // A failure only means that it is sent again.
    let _ = SENT.insert(StackKey::of_managed(message.key), 1, 0);
    let _ = SENT.insert(function, 1, 0);
}
