//! Cgroups, and the containers, pods and systemd units that they stand for.

mod hierarchy;
mod layout;
mod select;
mod state;

pub use select::{CgroupQuery, TargetCgroup};

use hotwait_capture::schema::Cgroup;
use state::Host;

/// With the containers and units that its path shows.
pub(crate) fn identify(path: Vec<u8>) -> Cgroup {
    let mut enclosing = Host::open().containers_of(&hotwait_text::decode(&path));
    Cgroup { container: enclosing.pop(), enclosing, path }
}
