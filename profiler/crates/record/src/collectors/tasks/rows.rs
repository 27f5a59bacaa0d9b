//! From the sampler's sums and moments to the capture's rows.

use crate::capture::CaptureBuilder;
use crate::process::Processes;
use crate::tasks::{File, Sighting, Sum, SumKey, TICK_NS};
use hotwait_capture::schema::{
    Futex, Location, LocationKind, Socket, TaskWaitKind, TaskWaits, Wait,
};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::frame::{CodeOffset, ModuleId, ProcessAddress};
use hotwait_runtimes::tasks::{Kind, Place, TaskFrame};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// A process with tasks.
#[derive(Clone, Copy)]
pub struct Owner {
    pub pid: u32,
    pub thread: ThreadId,
}

pub struct Rows<'a> {
    pub capture: &'a mut CaptureBuilder,
    pub processes: &'a Processes,
    /// The origin of the sampler's times lies this long before the capture's start.
    pub lead_ns: u64,
    /// Its keys keep their addresses to themselves.
    pub stacks: FxHashMap<*const Place, (Arc<Place>, StackId)>,
}

impl Rows<'_> {
    /// From the sampler's clock to the capture's.
    pub fn time(&self, ns: u64) -> u64 {
        self.capture.time(self.capture.window.start_ns + ns.saturating_sub(self.lead_ns))
    }

    pub fn sum(&mut self, owner: Owner, key: &SumKey, sum: &Sum) -> Wait {
        let wait = self.wait(owner, &key.sighting);
        let [start_ns, end_ns] = [sum.ticks.start, sum.ticks.end].map(|it| self.time(it * TICK_NS));
        let start_ns = start_ns.min(end_ns.saturating_sub(1));
        let SumKey { is_open, is_return, has_client, holds_lock, .. } = *key;
        Wait {
            start_ns,
            span_ns: (end_ns - start_ns).max(1),
            length_ns: sum.length_ns / 1000 * 1000,
            // 0 would mean that it weighs its length.
            sampled_weight_ns: (sum.weight_ns as u64).max(1),
            sample_weight_ns: Some((sum.variance / sum.weight_ns.max(1.0)) as u64),
            is_open,
            task: wait.task.map(|it| TaskWaits {
                count: sum.count,
                is_return,
                has_client,
                holds_lock,
                ..it
            }),
            ..wait
        }
    }

    /// Without times.
    pub fn wait(&mut self, owner: Owner, sighting: &Sighting) -> Wait {
        let (role, peer) = match &sighting.file {
            File::Socket(role, peer) => (Some(*role), peer.as_deref()),
            _ => (None, None),
        };
        let location = |name: &str| Location {
            kind: LocationKind::Peer.into(),
            name: name.into(),
            ..Location::default()
        };
        let socket = role.map(|role| Socket {
            role: role as i32,
            peer: peer.map(|it| self.capture.interner.location(location(it)).0),
            ..Socket::default()
        });
        Wait {
            thread: owner.thread.0,
            stack: self.stack(sighting.module, &sighting.place.0).0,
            is_runnable: sighting.kind() == Kind::Runnable,
            futex: (sighting.lock != 0).then(|| self.lock(owner.pid, sighting.lock)),
            socket,
            site: peer
                .filter(|_| sighting.is_for_peer())
                .map_or(0, |it| FxBuildHasher.hash_one(it) as u32),
            task: Some(TaskWaits { kind: kind_of(sighting).into(), ..TaskWaits::default() }),
            ..Wait::default()
        }
    }

    fn lock(&mut self, pid: u32, address: u64) -> Futex {
        let CaptureBuilder { files, interner, .. } = &mut *self.capture;
        let variable = self.processes.variable_at(pid, u64::MAX, ProcessAddress(address));
        let variable = variable.map(|(module, at)| {
            files.variable(module, at, &self.processes.executables, interner).0
        });
        Futex { address, operation: 0, variable }
    }

    fn stack(&mut self, module: ModuleId, place: &Arc<Place>) -> StackId {
        let (capture, executables) = (&mut *self.capture, &self.processes.executables);
        let intern = || {
            let CaptureBuilder { files, interner, .. } = &mut *capture;
            let location = |frame: &TaskFrame| match frame {
                TaskFrame::Native(address) => {
                    let offset = address.wrapping_sub(executables.get(module)?.image.code_base);
                    files.code(module, CodeOffset(offset as u32), executables, interner)
                }
                TaskFrame::Interpreted(frame) => {
                    Some(interner.function(hotwait_symbolize::stored(frame.clone()), true))
                }
            };
            let locations = Vec::from_iter(place.frames.iter().filter_map(location));
            (Arc::clone(place), capture.stack(&locations, place.incomplete))
        };
        self.stacks.entry(Arc::as_ptr(place)).or_insert_with(intern).1
    }
}

fn kind_of(sighting: &Sighting) -> TaskWaitKind {
    match sighting.kind() {
        Kind::Runnable => TaskWaitKind::Runnable,
        Kind::Mutex => TaskWaitKind::Mutex,
        Kind::Rwlock => TaskWaitKind::Rwlock,
        Kind::Condvar => TaskWaitKind::Condvar,
        Kind::Semaphore => TaskWaitKind::Semaphore,
        Kind::Join => TaskWaitKind::Join,
        Kind::Sleep => TaskWaitKind::Sleep,
        Kind::File if sighting.file == File::NoSocket => TaskWaitKind::Pipe,
        Kind::File => TaskWaitKind::Net,
        Kind::Channel => TaskWaitKind::Channel,
        Kind::Select => TaskWaitKind::Select,
        Kind::Await => TaskWaitKind::Await,
        Kind::Gc => TaskWaitKind::Gc,
        Kind::Other => TaskWaitKind::Other,
    }
}
