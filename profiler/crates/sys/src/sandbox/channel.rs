//! Messages between a worker and its parent: a length, that many bytes, and perhaps an open file.

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// A pause counts for no more than this, so neither a download nor Ctrl-Z uses up a worker's time.
const TICK: Duration = Duration::from_millis(500);
/// A message's buffer grows only as its bytes arrive, whatever length it claims.
const READ_BYTES: usize = 256 << 10;

pub struct Channel {
    socket: UnixStream,
    /// On the parent's side: the time that is left, and when that was so.
    time_left: Cell<Option<(Duration, Instant)>>,
}

impl Channel {
    pub(super) fn to_parent(socket: UnixStream) -> Self {
        Self { socket, time_left: Cell::new(None) }
    }

    pub(super) fn to_worker(socket: UnixStream, timeout: Duration) -> io::Result<Self> {
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        Ok(Self { socket, time_left: Cell::new(Some((timeout, Instant::now()))) })
    }

    /// Sending and receiving fail with `TimedOut` once they have taken this long, all together.
    pub fn set_timeout(&self, timeout: Duration) {
        self.time_left.set(Some((timeout, Instant::now())));
    }

    pub fn extend_timeout(&self, by: Duration) {
        self.time_left.set(self.time_left.get().map(|(left, since)| (left + by, since)));
    }

    pub fn send(&self, message: &[u8], file: Option<&File>) -> io::Result<()> {
        let length = u32::try_from(message.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        self.write(&length.to_ne_bytes(), file)?;
        self.write(message, None)
    }

    /// A longer message than `max_bytes` is `InvalidData`.
    pub fn receive(&self, max_bytes: usize) -> io::Result<(Vec<u8>, Option<File>)> {
        let (mut length, mut message) = ([0; 4], Vec::new());
        let file = self.read(&mut length)?;
        let length = u32::from_ne_bytes(length) as usize;
        if length > max_bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        while message.len() < length {
            let start = message.len();
            message.resize(length.min(start + READ_BYTES), 0);
            self.read(&mut message[start..])?;
        }
        Ok((message, file))
    }

    fn write(&self, mut bytes: &[u8], mut file: Option<&File>) -> io::Result<()> {
        while !bytes.is_empty() {
            let descriptors = Vec::from_iter(file.map(File::as_fd));
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if file.is_some() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            let sent = self.in_time(|| {
                sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
            })?;
            (bytes, file) = (&bytes[sent..], None);
        }
        Ok(())
    }

    fn read(&self, mut bytes: &mut [u8]) -> io::Result<Option<File>> {
        let mut file = None;
        while !bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let read = self.in_time(|| {
                let buffers = &mut [IoSliceMut::new(bytes)];
                recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
            })?;
            if read.bytes == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(RecvAncillaryMessage::ScmRights(mut sent)) = control.drain().next() {
                file = sent.next().map(File::from);
            }
            bytes = &mut bytes[read.bytes..];
        }
        Ok(file)
    }

    fn in_time<T>(&self, mut call: impl FnMut() -> rustix::io::Result<T>) -> io::Result<T> {
        loop {
            if let Some((left, since)) = self.time_left.get() {
                let left = left.checked_sub(since.elapsed().min(2 * TICK));
                self.set_timeout(left.ok_or(io::ErrorKind::TimedOut)?);
            }
            match retry_on_intr(&mut call) {
                Err(Errno::AGAIN) => {}
                done => return Ok(done?),
            }
        }
    }
}
