//! Opening software perf events.

use super::{own_descriptor, requirements};
use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr};
use std::fs::File;
use std::io::{ErrorKind, Read};

pub fn software_event(config: u32) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: PERF_TYPE_SOFTWARE, size, config: config.into(), ..Default::default() }
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).context("can't list the CPUs: mount /sys")
}

/// `None` if the CPU has just gone offline.
pub fn open(mut attributes: perf_event_attr, cpu: u32) -> Result<Option<File>> {
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes state their own size, and the result is a new descriptor.
    let event = unsafe {
        own_descriptor(perf_event_open_sys::perf_event_open(
            &mut attributes,
            -1,
            cpu as i32,
            -1,
            flags,
        ))
    };
    match event {
        Ok(event) => Ok(Some(event.into())),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let level = requirements::sysctl("perf_event_paranoid").unwrap_or(0);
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
