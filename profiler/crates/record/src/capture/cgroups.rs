//! From the probes' cgroup ids to the capture's cgroups.

use super::in_use::InUse;
use crate::container;
use crate::generational::GenerationalMap;
use hotwait_capture::Interner;
use hotwait_capture::schema::Cgroup;
use hotwait_common::message::{CgroupId, CgroupMessage, MAX_CGROUP_DEPTH};
use hotwait_sys::files;

#[derive(Clone)]
struct PathComponent {
    /// `None` for a root.
    parent: Option<CgroupId>,
    name: Vec<u8>,
}

#[derive(Default)]
pub struct Cgroups {
    components: GenerationalMap<CgroupId, PathComponent>,
    by_id: GenerationalMap<CgroupId, u32>,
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
        if let Some(known) = self.by_id.renew(&id) {
            return Some(known);
        }
        let path = self.path(id)?;
        // A rootless runtime's state is in a home folder, which may hang.
        let asked = path.clone();
        let found = files::with_timeout(files::TIMEOUT, move || container::identify(asked));
        let number = interner.define_cgroup(found.unwrap_or(Cgroup { path, ..Cgroup::default() }));
        self.by_id.insert(id, number);
        Some(number)
    }

    /// The probes must send the paths again after this.
    pub fn keep_recent(&mut self, in_use: &mut InUse) {
        self.components.rotate();
        self.by_id.rotate();
        in_use.cgroups.extend(self.by_id.values());
    }

    fn path(&self, mut id: CgroupId) -> Option<Vec<u8>> {
        let mut names = Vec::new();
        for _ in 0..=MAX_CGROUP_DEPTH {
            let component = self.components.get(&id)?;
            let Some(parent) = component.parent else {
                names.reverse();
                return Some([b"/".to_vec(), names.join(&b'/')].concat());
            };
            names.push(component.name);
            id = parent;
        }
        None
    }
}
