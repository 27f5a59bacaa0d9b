//! Opening software perf events.

use super::{own_descriptor, requirements};
use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;

pub fn software_event(config: u32) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: PERF_TYPE_SOFTWARE, size, config: config.into(), ..Default::default() }
}

/// One event for each CPU that is online.
pub fn open_on_each_cpu(mut attributes: perf_event_attr) -> Result<Vec<OwnedFd>> {
    let cpus = aya::util::online_cpus().map_err(|(_, error)| error);
    let mut events = Vec::new();
    for cpu in cpus.context("can't list the CPUs: mount /sys")? {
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
            Ok(event) => events.push(event),
            // It has just gone offline.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let level = requirements::sysctl("perf_event_paranoid").unwrap_or(0);
                return Err(anyhow!(
                    "perf_event_open was refused (kernel.perf_event_paranoid is {level}; above 2 \
                     it takes CAP_SYS_ADMIN)\n  Run hotwait with sudo. In a container, CAP_BPF and \
                     CAP_PERFMON must be the host's, not a user namespace's, and the seccomp \
                     profile must allow perf_event_open."
                ));
            }
            Err(error) => {
                return Err(error).context(format!("perf_event_open failed on CPU {cpu}"));
            }
        }
    }
    Ok(events)
}
