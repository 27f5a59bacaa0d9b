//! From the probes' cgroup ids to the capture's cgroups.

use crate::container;
use hotwait_capture::schema::{Cgroup, Chunk};
use hotwait_common::message::{CgroupId, CgroupMessage, MAX_CGROUP_DEPTH};
use hotwait_sys::files;
use rustc_hash::FxHashMap;

struct Step {
    /// `None` for a root.
    parent: Option<CgroupId>,
    name: Vec<u8>,
}

#[derive(Default)]
pub struct Cgroups {
    steps: FxHashMap<CgroupId, Step>,
    by_id: FxHashMap<CgroupId, u32>,
    defined: u32,
}

impl Cgroups {
    pub fn add(&mut self, message: &CgroupMessage) {
        let name = message.name.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        self.steps.insert(
            message.id,
            Step { parent: (message.level > 0).then_some(message.parent), name },
        );
    }

    /// `None` while its path has not arrived.
    pub fn number(&mut self, id: CgroupId, chunk: &mut Chunk) -> Option<u32> {
        if let Some(known) = self.by_id.get(&id) {
            return Some(*known);
        }
        let path = self.path(id)?;
        // A rootless runtime's state is in a home folder, which may hang.
        let asked = path.clone();
        let found = files::with_timeout(files::TIMEOUT, move || container::identify(asked));
        chunk.cgroups.push(found.unwrap_or(Cgroup { path, ..Cgroup::default() }));
        self.by_id.insert(id, self.defined);
        self.defined += 1;
        Some(self.defined - 1)
    }

    fn path(&self, mut id: CgroupId) -> Option<Vec<u8>> {
        let mut names = Vec::new();
        for _ in 0..=MAX_CGROUP_DEPTH {
            let step = self.steps.get(&id)?;
            let Some(parent) = step.parent else {
                names.reverse();
                return Some([b"/".to_vec(), names.join(&b'/')].concat());
            };
            names.push(&step.name[..]);
            id = parent;
        }
        None
    }
}
