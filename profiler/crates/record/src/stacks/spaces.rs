//! Publishing each process's mappings to the probes.

use crate::bpf::probes::{Plain, SpaceMaps};
use crate::process::{Current, Layout, Program};
use bytemuck::Zeroable;
use hotwait_common::frame::mix;
use hotwait_common::interpreter::{InterpreterInfo, MAX_WALKERS, Walker};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_common::table::{AddressSpace, MAPPING_BITS, Span};
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

const REST_NS: u64 = 500_000_000;

struct Published {
    layout: Rc<Layout>,
    range: Range<u32>,
    digest: u64,
}

pub struct Spaces {
    maps: SpaceMaps,
    free: RangeAllocator<u32>,
    published: FxHashMap<u32, Published>,
    /// With their keys, in the order of those.
    walkers: Vec<(u64, Arc<Walker>)>,
    /// A probe may still be reading a range that was just replaced, so each rests a while.
    resting: [Vec<Range<u32>>; 2],
    recycled_ns: u64,
    seed: u64,
    /// What found no room, to be tried again when there is more.
    waiting: FxHashMap<u32, (Current, RuntimeInfo)>,
}

impl Spaces {
    pub fn new(maps: SpaceMaps) -> Self {
        let free = RangeAllocator::new(0..maps.mappings.capacity());
        Self {
            maps,
            free,
            published: FxHashMap::default(),
            walkers: Vec::new(),
            resting: Default::default(),
            recycled_ns: 0,
            seed: RandomState::new().hash_one(0),
            waiting: FxHashMap::default(),
        }
    }

    /// Whatever can't be published is withdrawn, so that its samples are copied instead.
    pub fn publish(&mut self, pid: u32, current: Option<Current>, virtual_machine: RuntimeInfo) {
        let mut before = self.published.remove(&pid);
        self.waiting.remove(&pid);
        let is_published = current.clone().is_some_and(|(as_of_ns, layout)| {
            let same = before.take_if(|it| Rc::ptr_eq(&it.layout, &layout));
            let Some(published) = same.or_else(|| self.write(&layout)) else { return false };
            let Published { ref range, digest, .. } = published;
            let space = AddressSpace {
                as_of_ns,
                mappings: Span { first: range.start, count: range.end - range.start },
                digest,
                has_anonymous_code: layout.program.has_anonymous_code.into(),
                interpreter: self
                    .publish_interpreter(&layout.program)
                    .unwrap_or(Zeroable::zeroed()),
                virtual_machine,
            };
            self.published.insert(pid, published);
            self.maps.spaces.insert(pid, Plain(space), 0).is_ok()
        });
        if !is_published {
            // It may never have been there.
            let _ = self.maps.spaces.remove(&pid);
            self.waiting.extend(current.map(|current| (pid, (current, virtual_machine))));
        }
        self.resting[0].extend(before.map(|it| it.range));
    }

    pub fn recycle(&mut self, now_ns: u64) {
        if now_ns < self.recycled_ns + REST_NS {
            return;
        }
        self.recycled_ns = now_ns;
        self.resting[1].drain(..).for_each(|range| self.free.free_range(range));
        self.resting.swap(0, 1);
        for (pid, (current, virtual_machine)) in std::mem::take(&mut self.waiting) {
            self.publish(pid, Some(current), virtual_machine);
        }
    }

    fn publish_interpreter(&mut self, program: &Program) -> Option<InterpreterInfo> {
        let interpreter = program.interpreter.as_ref()?;
        let known = self.walkers.iter().find(|(_, it)| *it == interpreter.walker).map(|it| it.0);
        let walker = known.or_else(|| self.add_walker(&interpreter.walker))?;
        Some(InterpreterInfo {
            walker,
            load_bias: interpreter.load_bias,
            jit: program.jit_frames(),
        })
    }

    fn add_walker(&mut self, walker: &Arc<Walker>) -> Option<u64> {
        let key = self.walkers.last().map_or(1, |(last, _)| last + 1);
        if self.walkers.len() == MAX_WALKERS as usize {
            let interpreters =
                self.published.values().filter_map(|it| it.layout.program.interpreter.as_ref());
            let is_unused =
                |(_, old): &mut (u64, _)| interpreters.clone().all(|it| it.walker != *old);
            for (key, _) in self.walkers.extract_if(.., is_unused) {
                self.maps.walkers.remove(&key).ok()?;
            }
        }
        self.maps.walkers.insert(key, Plain(**walker), 0).ok()?;
        self.walkers.push((key, Arc::clone(walker)));
        Some(key)
    }

    fn write(&mut self, layout: &Rc<Layout>) -> Option<Published> {
        let count =
            Some(layout.mappings().len()).filter(|it| (1..=1 << MAPPING_BITS).contains(it))?;
        let range = self.free.allocate_range(count as u32).ok()?;
        let mappings: Vec<_> = layout.mappings().copied().collect();
        self.maps.mappings.write(range.start, &mappings);
        // A virtual machine's frames mean something else in each process.
        let Program { exec_id, virtual_machine, .. } = layout.program;
        let process = virtual_machine.map_or([0; 2], |_| [exec_id.pid.into(), exec_id.time_ns]);
        let words = bytemuck::cast_slice(&mappings).iter().copied().chain(process);
        let digest = words.fold(self.seed, mix);
        Some(Published { layout: Rc::clone(layout), range, digest })
    }
}
