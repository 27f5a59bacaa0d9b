//! Opening and controlling perf events.

use anyhow::{Context, Result, anyhow};
use hotwait_sys::procfs::sysctl;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, FromRawFd};

pub fn software_event(config: u32) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: PERF_TYPE_SOFTWARE, size, config: config.into(), ..Default::default() }
}

/// For one task on any CPU, or for every task on one; the other is -1.
pub fn open_for(
    mut attributes: perf_event_attr,
    task: i32,
    cpu: i32,
    leader: Option<&File>,
) -> io::Result<File> {
    let (leader, flags) = (leader.map_or(-1, File::as_raw_fd), PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: the attributes state their own size, and the result is a new descriptor.
    unsafe {
        let result =
            perf_event_open_sys::perf_event_open(&mut attributes, task, cpu, leader, flags);
        checked(result).map(|descriptor| File::from_raw_fd(descriptor))
    }
}

pub fn control(event: &File, call: unsafe fn(i32, u32) -> i32, argument: u32) -> io::Result<()> {
    // SAFETY: these calls take a perf event and an integer.
    checked(unsafe { call(event.as_raw_fd(), argument) }).map(drop)
}

/// Has an event write its records into another's ring.
pub fn share_ring(event: &File, owner: &File) -> io::Result<()> {
    let (event, owner) = (event.as_raw_fd(), owner.as_raw_fd());
    // SAFETY: the call takes two perf events.
    checked(unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event, owner) }).map(drop)
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// `None` if the CPU has just gone offline.
pub fn open(attributes: perf_event_attr, cpu: u32) -> Result<Option<File>> {
    match open_for(attributes, -1, cpu as i32, None) {
        Ok(event) => Ok(Some(event)),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let level = sysctl("perf_event_paranoid").unwrap_or(0);
            Err(anyhow!(
                "perf_event_open was refused (kernel.perf_event_paranoid is {level}; above 2 it \
                 takes CAP_SYS_ADMIN)\n  Run hotwait with sudo. In a container, CAP_BPF and \
                 CAP_PERFMON must be the host's, not a user namespace's, and the seccomp profile \
                 must allow perf_event_open."
            ))
        }
        Err(error) => Err(error).context(format!("perf_event_open failed on CPU {cpu}")),
    }
}

/// The last word of what the event counts; 0 if it can't be read.
pub fn read(mut event: &File) -> u64 {
    let mut words = [0u64; 2];
    let bytes = event.read(bytemuck::cast_slice_mut(&mut words)).unwrap_or(0);
    words[..bytes / 8].last().copied().unwrap_or(0)
}
