//! Which cgroup a task is in.

use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::task::{Task, field, read_string};
use crate::maps::ring::send_in_place;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use hotwait_common::message::{CgroupId, CgroupMessage, MAX_CGROUP_DEPTH, tag};
use hotwait_common::settings::ABSENT;

const HIERARCHY_SHIFT: u32 = 56;

/// The cgroups whose paths the recorder has.
#[map]
static CGROUPS_SENT: LruHashMap<CgroupId, u8> = LruHashMap::with_max_entries(1 << 12, 0);

/// The address of a `struct cgroup`; 0 above the root.
#[derive(Clone, Copy)]
struct Cgroup(u64);

impl Cgroup {
    /// That of a controller, or else the v2 one.
    #[inline(always)]
    fn of(task: Task, controller: u32) -> Self {
        let set = field(task.0, offset!(cgroup.task_set));
        Self(if controller == ABSENT {
            field(set, offset!(cgroup.unified))
        } else {
            field(field(set, controller), offset!(cgroup.state_cgroup))
        })
    }

    #[inline(always)]
    fn parent(self) -> Self {
        Self(field(self.0, offset!(cgroup.parent)))
    }

    #[inline(always)]
    fn level(self) -> u32 {
        field(self.0, offset!(cgroup.level))
    }

    #[inline(always)]
    fn node(self) -> u64 {
        field(self.0, offset!(cgroup.node))
    }

    /// Its folder's inode number.
    #[inline(always)]
    fn number(self) -> u64 {
        field(self.node(), offset!(cgroup.node_id))
    }

    #[inline(never)]
    fn id(self) -> CgroupId {
        let root = field(self.0, offset!(cgroup.root));
        let hierarchy: u32 = field(root, offset!(cgroup.root_hierarchy));
        CgroupId(self.number() | u64::from(hierarchy) << HIERARCHY_SHIFT)
    }
}

/// The task's cgroup, whose path the recorder is sent if it lacks it. Where v1 hierarchies put the
/// task in several, the deepest says the most.
#[inline(never)]
pub fn identify(task: Task) -> CgroupId {
    if offset!(cgroup.task_set) == ABSENT {
        return CgroupId(0);
    }
    let mut deepest = Cgroup::of(task, ABSENT);
    for controller in [offset!(cgroup.controllers[0]), offset!(cgroup.controllers[1])] {
        deepest = deeper(deepest, Cgroup::of(task, controller));
    }
    let id = deepest.id();
    if CGROUPS_SENT.get_ptr(id).is_none() {
        repeat(MAX_CGROUP_DEPTH + 1, send_step, &mut deepest);
        if deepest.0 == 0 {
            // A failure only means that the path is sent again.
            let _ = CGROUPS_SENT.insert(id, 1, 0);
        }
    }
    id
}

#[inline(never)]
fn deeper(first: Cgroup, second: Cgroup) -> Cgroup {
    if first.level() > second.level() { first } else { second }
}

extern "C" fn send_step(_: u64, cgroup: &mut Cgroup) -> u64 {
    let parent = cgroup.parent();
    let is_sent = send_in_place(|message: &mut CgroupMessage| {
        (message.tag, message.level) = (tag::CGROUP, cgroup.level());
        (message.id, message.parent) = (cgroup.id(), parent.id());
        read_string(&mut message.name, field(cgroup.node(), offset!(cgroup.node_name)));
    });
    if is_sent {
        *cgroup = parent;
    }
    if is_sent && parent.0 != 0 { CONTINUE } else { BREAK }
}

/// Whether the task is in or beneath the target's cgroup, which has this inode number.
#[inline(never)]
pub fn is_inside(task: Task, number: u64) -> bool {
    extern "C" fn climb(_: u64, (cgroup, wanted): &mut (Cgroup, u64)) -> u64 {
        if cgroup.0 == 0 || cgroup.number() == *wanted {
            return BREAK;
        }
        *cgroup = cgroup.parent();
        CONTINUE
    }

    let mut search = (Cgroup::of(task, offset!(cgroup.target_controller)), number);
    repeat(MAX_CGROUP_DEPTH, climb, &mut search);
    search.0.number() == number
}
