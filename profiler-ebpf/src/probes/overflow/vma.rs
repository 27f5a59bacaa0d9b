//! Which mapping a page fault is in.

use crate::kernel::constants::offset;
use crate::kernel::task::{Task, field, read_string};
use crate::maps::control::hash_seed;
use crate::maps::ring::{SENT, send_in_place};
use crate::maps::scratch::Scratch;
use aya_ebpf::helpers::bpf_find_vma;
use core::ffi::c_void;
use hotwait_common::event::{Fault, FileMessage, segment};
use hotwait_common::frame::{CodeId, StackKey, mix};
use hotwait_common::message::tag;

/// Completes the scratch's fault, which has its address. Call this once its stack is taken.
#[inline(never)]
pub fn describe(mut scratch: &mut Scratch) {
    let fault: &mut Fault = bytemuck::cast_mut(&mut scratch.event.detail);
    fault.kind = segment::UNKNOWN;
    let (task, address) = (Task::current().as_ptr(), fault.address);
    // SAFETY: the kernel calls `visit` with the context, if it can lock the mappings at once.
    unsafe { bpf_find_vma(task, address, visit as *mut c_void, (&raw mut scratch).cast(), 0) };
}

extern "C" fn visit(_task: u64, mapping: u64, scratch: &mut &mut Scratch) -> u64 {
    let stack_pointer = scratch.cursor.first.sp;
    let fault: &mut Fault = bytemuck::cast_mut(&mut scratch.event.detail);
    fault.start = field(mapping, offset!(segment.start));
    fault.end = field(mapping, offset!(segment.end));
    let (file, mm): (u64, _) = (field(mapping, offset!(segment.file)), Task::current().mm());
    let holds = |address: u64| (fault.start..=fault.end).contains(&address);
    fault.kind = if file != 0 {
        fault.file = name(field(file, offset!(segment.file_entry)));
        segment::FILE
    } else if holds(field(mm, offset!(mm_start_stack))) || holds(stack_pointer) {
        segment::STACK
    } else if fault.address >= field(mm, offset!(segment.heap_start))
        && fault.address < field(mm, offset!(segment.heap_end))
    {
        segment::HEAP
    } else {
        segment::ANONYMOUS
    };
    0
}

/// Sends the name of a directory entry, unless the recorder has it.
#[inline(never)]
fn name(entry: u64) -> CodeId {
    let id =
        CodeId::of_hash(mix(mix(hash_seed(), entry), field(entry, offset!(segment.entry_hash))));
    let is_sent = SENT.get_ptr(StackKey::of_code(id)).is_none()
        && send_in_place(|message: &mut FileMessage| {
            (message.tag, message.id) = (tag::FILE, id);
            read_string(&mut message.name, field(entry, offset!(segment.entry_name)));
        });
    if is_sent {
        // A failure only means that the name is sent again.
        let _ = SENT.insert(StackKey::of_code(id), 1, 0);
    }
    id
}
