//! The socket behind a descriptor that a parked task waits for. It is attached to nothing: the recorder
//! runs it. Taking the descriptor with `pidfd_getfd` would move the socket into the recorder's cgroup.

use crate::kernel::task::Task;
use crate::maps::threads::Thread;
use crate::sockets;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use hotwait_common::socket::SocketAnswer;

#[map]
static SOCKET_ANSWER: Array<SocketAnswer> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Its arguments are a thread, that thread's pid, the descriptor, and whether the wait is for room to
/// send.
#[raw_tracepoint]
pub fn socket_query(context: RawTracePointContext) -> u32 {
    let (task, pid) = (Task(context.arg(0)), context.arg::<u64>(1));
    let Some(answer) = SOCKET_ANSWER.get_ptr_mut(0) else { return 0 };
    // SAFETY: an array's entry lives as long as the program.
    let answer = unsafe { &mut *answer };
    // The address may have gone to another task.
    answer.is_answered = Thread::entry(task).is_some_and(|it| u64::from(it.pid) == pid).into();
    answer.socket.state.is_sending = context.arg::<u64>(3) as u16;
    sockets::describe_descriptor(task, context.arg::<u64>(2) as u32, answer);
    0
}
