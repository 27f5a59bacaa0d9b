//! From the probes' cgroup ids to the capture's cgroups.

use super::in_use::InUse;
use crate::container;
use crate::generational::GenerationalMap;
use hotwait_capture::Interner;
use hotwait_capture::schema::Cgroup;
use hotwait_common::message::{CgroupId, CgroupMessage, MAX_CGROUP_DEPTH};
use hotwait_sys::files;
use rustc_hash::FxHashMap;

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
    /// The paths of those whose runtimes did not answer in time, or had no name for them yet.
    unnamed: FxHashMap<CgroupId, Vec<u8>>,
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
        let (cgroup, is_named) = identify(self.path(id)?);
        Some(self.define(id, cgroup, is_named, interner))
    }

    /// Returns those of the unnamed ones that have got their names, and so new numbers.
    pub fn identify_again(&mut self, interner: &mut Interner) -> Vec<CgroupId> {
        self.unnamed.retain(|id, _| self.by_id.get(id).is_some());
        let found = self.unnamed.iter().map(|(id, path)| (*id, identify(path.clone())));
        let named = Vec::from_iter(found.filter(|(_, (_, is_named))| *is_named));
        let define = |(id, (cgroup, _))| {
            self.unnamed.remove(&id);
            self.define(id, cgroup, true, interner);
            id
        };
        named.into_iter().map(define).collect()
    }

    fn define(
        &mut self,
        id: CgroupId,
        cgroup: Cgroup,
        is_named: bool,
        interner: &mut Interner,
    ) -> u32 {
        self.unnamed.extend((!is_named).then(|| (id, cgroup.path.clone())));
        let number = interner.define_cgroup(cgroup);
        self.by_id.insert(id, number);
        number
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

/// With whether there is nothing more to learn of it.
fn identify(path: Vec<u8>) -> (Cgroup, bool) {
    // A rootless runtime's state is in a home folder, which may hang.
    let asked = path.clone();
    match files::with_timeout(files::TIMEOUT, move || container::identify(asked)) {
        Some(found) => {
            let is_named = found.container.as_ref().is_none_or(|it| !it.name.is_empty());
            (found, is_named)
        }
        None => (Cgroup { path, ..Cgroup::default() }, false),
    }
}
