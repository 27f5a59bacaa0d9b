//! What is recorded.

use crate::bpf::probes::Selection;
use crate::container::TargetCgroup;
use hotwait_common::message::Comm;
use hotwait_sys::procfs;
use std::ffi::OsString;
use std::path::Path;

pub enum Target {
    Host,
    Processes(Vec<u32>),
    Cgroup(TargetCgroup),
    Names(Vec<OsString>),
    /// Held before its `exec`.
    Command {
        pid: u32,
        program: OsString,
        /// Otherwise its parent, the hotwait that ran sudo, passes signals on to it.
        is_child: bool,
    },
    /// A command that an earlier recording has launched, with the processes that it had by then.
    Launched {
        pid: u32,
        family: Vec<u32>,
    },
}

impl Target {
    /// Whether it is a few processes that the user is looking at closely.
    pub fn is_focused(&self) -> bool {
        matches!(self, Self::Command { .. } | Self::Launched { .. } | Self::Processes(_))
    }

    /// The process whose end is the recording's.
    pub fn command(&self) -> Option<u32> {
        match self {
            Self::Command { pid, .. } | Self::Launched { pid, .. } => Some(*pid),
            _ => None,
        }
    }

    /// Makes it fit for the next recording, which would not find a descendant whose parent has ended.
    /// `survivors` are the last recording's, where that came to its end.
    pub fn prepare_restart(&mut self, survivors: Option<Vec<u32>>) {
        if let Self::Command { pid, .. } = *self {
            *self = Self::Launched { pid, family: vec![pid] };
        }
        if let (Self::Launched { family: pids, .. } | Self::Processes(pids), Some(survivors)) =
            (self, survivors)
        {
            *pids = survivors;
        }
    }

    pub(super) fn selection(&self) -> Selection {
        match self {
            Self::Host => Selection::Host,
            Self::Processes(pids) | Self::Launched { family: pids, .. } => {
                Selection::Roots(pids.clone())
            }
            Self::Command { pid, .. } => Selection::Roots(vec![*pid]),
            Self::Cgroup(cgroup) => {
                Selection::Cgroup { number: cgroup.number, controller: cgroup.controller }
            }
            Self::Names(names) => Selection::Names(names.iter().map(task_name).collect()),
        }
    }

    pub fn has_ended(&self) -> bool {
        let has_ended = |pid: &u32| {
            procfs::status_field(pid, "State").is_none_or(|state| state.starts_with('Z'))
        };
        match self {
            Self::Processes(pids) => pids.iter().all(has_ended),
            _ => self.command().iter().any(has_ended),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Host => "the whole host".to_owned(),
            Self::Processes(pids) => {
                let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
                format!("pid {}", pids.join(", "))
            }
            Self::Launched { pid, .. } => format!("pid {pid}"),
            Self::Cgroup(cgroup) => cgroup.description.clone(),
            Self::Names(names) => {
                let names: Vec<String> = names.iter().map(hotwait_text::quoted).collect();
                format!("processes named {}", names.join(" or "))
            }
            Self::Command { program, .. } => {
                let name = Path::new(program).file_name().unwrap_or(program);
                hotwait_text::printable_bytes(name.as_encoded_bytes())
            }
        }
    }
}

/// Cut as the kernel cuts it.
fn task_name(name: &OsString) -> Comm {
    let mut comm = Comm::default();
    comm.iter_mut()
        .take(size_of::<Comm>() - 1)
        .zip(name.as_encoded_bytes())
        .for_each(|(place, byte)| *place = *byte);
    comm
}
