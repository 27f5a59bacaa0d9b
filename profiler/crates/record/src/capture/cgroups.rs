//! From the probes' cgroup ids to the capture's cgroups.

use crate::container;
use hotwait_capture::Interner;
use hotwait_capture::schema::Cgroup;
use hotwait_common::message::{CgroupId, CgroupMessage, MAX_CGROUP_DEPTH};
use hotwait_sys::files;
use rustc_hash::FxHashMap;

struct PathComponent {
    /// `None` for a root.
    parent: Option<CgroupId>,
    name: Vec<u8>,
}

#[derive(Default)]
pub struct Cgroups {
    components: FxHashMap<CgroupId, PathComponent>,
    by_id: FxHashMap<CgroupId, u32>,
}

impl Cgroups {
    pub fn add(&mut self, message: &CgroupMessage) {
        let name = message.name.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        self.components.insert(
            message.id,
            PathComponent { parent: (message.level > 0).then_some(message.parent), name },
        );
    }

    /// Its number in the capture; `None` while its path has not arrived.
    pub fn intern(&mut self, id: CgroupId, interner: &mut Interner) -> Option<u32> {
        if let Some(known) = self.by_id.get(&id) {
            return Some(*known);
        }
        let path = self.path(id)?;
        // A rootless runtime's state is in a home folder, which may hang.
        let asked = path.clone();
        let found = files::with_timeout(files::TIMEOUT, move || container::identify(asked));
        let number = interner.define_cgroup(found.unwrap_or(Cgroup { path, ..Cgroup::default() }));
        self.by_id.insert(id, number);
        Some(number)
    }

    fn path(&self, mut id: CgroupId) -> Option<Vec<u8>> {
        let mut names = Vec::new();
        for _ in 0..=MAX_CGROUP_DEPTH {
            let component = self.components.get(&id)?;
            let Some(parent) = component.parent else {
                names.reverse();
                return Some([b"/".to_vec(), names.join(&b'/')].concat());
            };
            names.push(&component.name[..]);
            id = parent;
        }
        None
    }
}
