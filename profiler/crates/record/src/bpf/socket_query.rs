//! Asking the probes about the socket behind one of a process's descriptors.

use super::shared::Mmap;
use super::syscall;
use hotwait_common::socket::SocketAnswer;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub const PROGRAM: &str = "socket_query";

pub struct SocketQuery {
    program: OwnedFd,
    answer: Mmap,
}

impl SocketQuery {
    pub(super) fn new(program: BorrowedFd, answer: BorrowedFd) -> io::Result<Self> {
        let answer = Mmap::new(answer, size_of::<SocketAnswer>())?;
        Ok(Self { program: program.try_clone_to_owned()?, answer })
    }

    /// `task` is the kernel's address of one of the process's threads. The answer's rank is 0 if the
    /// descriptor is no socket.
    pub fn ask(
        &self,
        (pid, task): (u32, u64),
        descriptor: u32,
        is_sending: bool,
    ) -> Option<SocketAnswer> {
        let arguments = [task, pid.into(), descriptor.into(), is_sending.into()];
        syscall::run(self.program.as_fd(), &arguments).ok()?;
        // SAFETY: the program has returned.
        let bytes = unsafe { self.answer.bytes(0, size_of::<SocketAnswer>()) };
        Some(bytemuck::pod_read_unaligned::<SocketAnswer>(bytes)).filter(|it| it.is_answered != 0)
    }
}
