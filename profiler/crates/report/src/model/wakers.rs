//! What the thread or interrupt that ended a wait is called.

use super::names::{IRQ, NameKind, process_name};
use super::profile::Profile;
use super::wait_kind::{WaitKind, starts_with_any};
use hotwait_capture::StackId;
use hotwait_capture::schema::{TaskWaitKind, Wait, WakerKind};

pub const OUTSIDE: &str = "[outside]";
pub const UNKNOWN_WAKER: &str = "[unknown waker]";
pub const STILL_WAITING: &str = "[still waiting]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptSource {
    Timer,
    Disk,
    Network,
}

/// Kernel functions, by the start of their names. The innermost decides, as a softirq for the
/// network may run at the end of a timer's interrupt.
const INTERRUPT_SOURCES: &[(InterruptSource, &[&str])] = &[
    (
        InterruptSource::Network,
        &["sock_def_", "sk_stream_", "tcp_", "udp_", "udpv6_", "net_rx_action", "__netif_receive"],
    ),
    (
        InterruptSource::Disk,
        &["blk_", "bio_endio", "folio_end_", "end_page_", "iomap_dio_", "nvme_", "scsi_"],
    ),
    (
        InterruptSource::Timer,
        &["hrtimer_", "__hrtimer_", "process_timeout", "call_timer_fn", "run_timer_softirq"],
    ),
];

/// These wake a thread for a signal, or to end it with its process.
const SIGNAL_FUNCTIONS: &[&str] = &["zap_other_threads", "complete_signal", "do_group_exit"];
const KERNEL_THREAD: &str = "kthread";

impl Profile {
    /// Who ended the wait: a process's name, or a label.
    pub(crate) fn waker_name(&self, wait: &Wait) -> String {
        match wait.waker.map(|waker| (waker.thread_id(), waker.kind())) {
            Some((Some(thread), _)) => process_name(self.thread(thread)),
            Some((_, WakerKind::Interrupt)) => IRQ.to_owned(),
            Some(_) => OUTSIDE.to_owned(),
            None if wait.is_open && !wait.is_of_tasks() => STILL_WAITING.to_owned(),
            None => UNKNOWN_WAKER.to_owned(),
        }
    }

    /// The waker in a word: where a recorded thread did it, or else who.
    pub(crate) fn waker_call_site(&self, wait: &Wait) -> String {
        let stack = wait.waker_stack();
        match wait.waker.and_then(|waker| waker.thread_id()) {
            Some(thread) if self.has_user_frames(stack) => {
                let (call_site, name) =
                    (self.call_site(stack, WaitKind::Other), process_name(self.thread(thread)));
                if name == process_name(self.thread(wait.thread_id())) {
                    call_site
                } else {
                    format!("{call_site} ({name})")
                }
            }
            _ => self.waker_name(wait),
        }
    }

    /// As [`Profile::waker_call_site`], but with `[timer]`, `[disk]` or `[network]` for `[irq]`.
    pub(crate) fn ended_by(&self, wait: &Wait) -> String {
        let of_tasks = match wait.task.map(|it| it.kind()) {
            Some(TaskWaitKind::Gc) => return "garbage collection".to_owned(),
            Some(TaskWaitKind::Runnable) => return "other tasks".to_owned(),
            Some(TaskWaitKind::Sleep) => Some(InterruptSource::Timer),
            Some(TaskWaitKind::Net) => Some(InterruptSource::Network),
            _ => None,
        };
        match of_tasks.or_else(|| self.interrupt_source(wait)) {
            Some(InterruptSource::Timer) => "[timer]".to_owned(),
            Some(InterruptSource::Disk) => "[disk]".to_owned(),
            Some(InterruptSource::Network) => "[network]".to_owned(),
            None => self.waker_call_site(wait),
        }
    }

    pub(super) fn interrupt_source(&self, wait: &Wait) -> Option<InterruptSource> {
        let waker = wait.waker.filter(|waker| waker.kind() == WakerKind::Interrupt)?;
        self.frames(waker.stack_id()).find_map(|id| {
            let name = &self.names()[id].text;
            let source = INTERRUPT_SOURCES.iter().find(|(_, starts)| starts_with_any(name, starts));
            source.map(|(source, _)| *source)
        })
    }

    pub(super) fn is_ended_by_signal(&self, wait: &Wait) -> bool {
        self.kernel_functions(wait.waker_stack()).any(|it| starts_with_any(it, SIGNAL_FUNCTIONS))
    }

    /// Its process was ending, so its waker had nothing to do with it.
    pub(crate) fn is_ended_by_exit(&self, wait: &Wait) -> bool {
        self.kernel_functions(wait.waker_stack()).any(|it| it == SIGNAL_FUNCTIONS[0])
    }

    pub(super) fn is_ended_by_kernel_thread(&self, wait: &Wait) -> bool {
        self.kernel_functions(wait.waker_stack()).any(|it| it == KERNEL_THREAD)
    }

    /// Leaf first.
    pub(crate) fn kernel_functions(&self, stack: StackId) -> impl Iterator<Item = &str> {
        let frames = self.frames(stack).map(|id| &self.names()[id]);
        frames.take_while(|name| name.kind == NameKind::Kernel).map(|name| &*name.text)
    }

    fn has_user_frames(&self, stack: StackId) -> bool {
        self.frames(stack)
            .any(|id| !matches!(self.names()[id].kind, NameKind::Kernel | NameKind::Label))
    }
}
