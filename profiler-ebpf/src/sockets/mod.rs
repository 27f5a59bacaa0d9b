//! The sockets that a blocked thread watches, found from its system call's arguments.

mod state;

use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use crate::kernel::task::{Task, field};
use crate::maps::scratch::{Scratch, WATCHED, WatchedFiles};
use hotwait_common::arch::{self, ARGUMENTS, FileCall};
use hotwait_common::settings::ABSENT;
use hotwait_common::socket::{Role, SocketAnswer};

const POLLIN: u64 = 1;
const POLLOUT: u64 = 4;
/// Beside those, in an entry's events.
const CONNECTS: u64 = 1 << 15;
/// Of each of `select`'s sets, which is as many as the C library has room for.
const SET_WORDS: usize = 16;

/// Fills in the socket of the scratch's wait, whose thread's registers are in the cursor.
#[inline(never)]
pub fn describe<S: StackSource>(source: S, scratch: &mut Scratch) {
    (scratch.wait.socket.rank, scratch.wait.socket.is_among_others) = (0, 0);
    if offset!(socket.task_files) == ABSENT {
        return;
    }
    list(source, scratch);
    repeat(WATCHED as u32, visit, &mut &mut *scratch);
    state::read_peer(&mut scratch.wait.socket);
}

/// Its rank is 0 if the descriptor is no socket.
#[inline(always)]
pub fn describe_descriptor(task: Task, descriptor: u32, answer: &mut SocketAnswer) {
    let (socket, (files, count)) = (&mut answer.socket, descriptors_of(task));
    let file = if descriptor < count { field(files, descriptor.wrapping_mul(8)) } else { 0 };
    // One that has just been closed may have been a socket.
    answer.is_answered &= u64::from(file != 0);
    socket.state.is_connecting = 0;
    socket.id = state::read(file, &mut socket.state);
    socket.rank = u32::from(socket.id != 0);
    state::read_peer(socket);
    state::read_own_end(answer);
}

/// Entries are laid out as a `pollfd` is, or are epoll's items.
#[inline(never)]
fn list<S: StackSource>(source: S, scratch: &mut Scratch) {
    let (watched, registers) = (&mut scratch.watched, &scratch.cursor.first);
    let [first, second] = registers.syscall_arguments();
    (watched.count, watched.is_epoll) = (0, 0);
    find_descriptors(source.task(), watched);
    let one = |events: u64| u64::from(first as u32) | events << 32;
    match arch::file_call(registers.syscall as i32) {
        None => {}
        Some(FileCall::Receive) => watched.push(one(POLLIN)),
        Some(FileCall::Send) => watched.push(one(POLLOUT)),
        Some(FileCall::Connect) => watched.push(one(CONNECTS)),
        Some(FileCall::Poll) => {
            let count = u64::from(second as u32).min(WATCHED as u64);
            if source.read_user(watched.entries.as_mut_ptr().cast(), count as u32 * 8, first) {
                watched.count = count;
            }
        }
        Some(FileCall::Select) => {
            let bytes = (u64::from(first as u32).div_ceil(64).min(SET_WORDS as u64) * 8) as u32;
            watched.sets = [0; 2 * SET_WORDS];
            let sets = watched.sets.as_mut_ptr();
            // A set that is absent stays empty.
            source.read_user(sets.cast(), bytes, second);
            source.read_user(
                sets.wrapping_add(SET_WORDS).cast(),
                bytes,
                registers.general[ARGUMENTS[2]],
            );
            watched.word = 0;
            repeat((2 * SET_WORDS + WATCHED) as u32, list_selected, &mut &mut *watched);
        }
        Some(FileCall::Epoll) => list_epoll(first as u32, watched),
    }
}

#[inline(never)]
fn find_descriptors(task: Task, watched: &mut WatchedFiles) {
    let (files, count) = descriptors_of(task);
    (watched.files, watched.descriptors) = (files, count.into());
}

/// The array of its open files, and its length.
#[inline(always)]
fn descriptors_of(task: Task) -> (u64, u32) {
    let table = field(field(task.0, offset!(socket.task_files)), offset!(socket.files_table));
    (field(table, offset!(socket.table_files)), field(table, offset!(socket.table_size)))
}

extern "C" fn list_selected(_: u64, watched: &mut &mut WatchedFiles) -> u64 {
    let word = watched.word;
    let Some(bits) = watched.sets.get_mut(word as usize) else { return BREAK };
    if *bits == 0 {
        watched.word += 1;
        return CONTINUE;
    }
    let below = bits.wrapping_sub(1);
    let descriptor = word % SET_WORDS as u64 * 64 + u64::from((!*bits & below).count_ones());
    *bits &= below;
    watched.push(descriptor | if word < SET_WORDS as u64 { POLLIN } else { POLLOUT } << 32);
    CONTINUE
}

/// The item that has ended the wait comes first, as a large tree is not visited whole.
#[inline(never)]
fn list_epoll(descriptor: u32, watched: &mut WatchedFiles) {
    let epoll: u64 = field(file_of(descriptor, watched), offset!(socket.file_data));
    let head = epoll.wrapping_add(offset!(socket.epoll_ready).into());
    let ready: u64 = field(head, 0);
    if ready != head && ready != 0 {
        watched.push(ready.wrapping_sub(offset!(socket.item_link).into()));
    }
    // An item opens with its node of the tree.
    watched.root = watched.count;
    watched.push(field(epoll, offset!(socket.epoll_root)));
    watched.is_epoll = 1;
}

#[inline(always)]
fn file_of(descriptor: u32, watched: &WatchedFiles) -> u64 {
    if u64::from(descriptor) < watched.descriptors {
        field(watched.files, descriptor.wrapping_mul(8))
    } else {
        0
    }
}

extern "C" fn visit(index: u64, scratch: &mut &mut Scratch) -> u64 {
    if index >= scratch.watched.count {
        return BREAK;
    }
    open_entry(index, &mut scratch.watched);
    consider(scratch);
    if scratch.wait.socket.rank == Role::HIGHEST_RANK { BREAK } else { CONTINUE }
}

/// Finds an entry's file and events. An item of epoll's adds its children to the list.
#[inline(never)]
fn open_entry(index: u64, watched: &mut WatchedFiles) {
    let entry = watched.entries[index as usize % WATCHED];
    if watched.is_epoll == 0 {
        (watched.file, watched.events) = (file_of(entry as u32, watched), entry >> 32 & 0xffff);
        return;
    }
    watched.file = field(entry, offset!(socket.item_file));
    watched.events = field::<u64>(entry, offset!(socket.item_events)) & (POLLIN | POLLOUT);
    if index >= watched.root {
        let [_, right, left]: [u64; 3] = field(entry, 0);
        push_item(left, watched);
        push_item(right, watched);
    }
}

#[inline(never)]
fn push_item(item: u64, watched: &mut WatchedFiles) {
    if item != 0 {
        watched.push(item);
    }
}

#[inline(never)]
fn consider(scratch: &mut Scratch) {
    let (watched, best) = (&mut scratch.watched, &mut scratch.wait.socket);
    if watched.file == 0 {
        return;
    }
    watched.socket.is_connecting = u16::from(watched.events & CONNECTS != 0);
    watched.socket.is_sending = u16::from(watched.events & (POLLIN | POLLOUT) == POLLOUT);
    let id = state::read(watched.file, &mut watched.socket);
    if id == 0 {
        best.is_among_others = 1;
        return;
    }
    rank(watched);
    best.is_among_others |= u64::from(watched.role < Role::Connected as u32);
    if watched.rank > best.rank {
        (best.rank, best.role, best.id) = (watched.rank, watched.role, id);
        best.state = watched.socket;
    }
}

/// Through the scratch, so that its many outcomes are one to the verifier.
#[inline(never)]
fn rank(watched: &mut WatchedFiles) {
    let role = watched.socket.role();
    (watched.role, watched.rank) = (role as u32, role.rank(watched.socket.is_ready()));
}
