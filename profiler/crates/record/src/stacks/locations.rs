//! From a stack's frames to the capture's locations.

use super::jit::{JitLocation, frame_of, nameless};
use super::managed::Named;
use super::tracker::ProcessTracker;
use crate::capture::CaptureBuilder;
use hotwait_capture::LocationId;
use hotwait_common::frame::{Frame, FrameKind};
use hotwait_runtimes::jit::Caller;

const HIDDEN_CALLER: &str = "[hidden caller]";

/// Those of a process's frames, leaf first, as they were at one time.
pub fn locations(
    pid: u32,
    time_ns: u64,
    frames: &[Frame],
    tracker: &mut ProcessTracker,
    capture: &mut CaptureBuilder,
) -> Vec<LocationId> {
    let CaptureBuilder { interner, files, kernel, .. } = capture;
    let ProcessTracker { processes, jit, managed, .. } = tracker;
    managed.read_names(interner);
    let (mut locations, mut callee) = (Vec::with_capacity(frames.len()), None::<JitLocation>);
    for frame in frames {
        let plain = |location| JitLocation { location, caller: Caller::Shown };
        let named = match frame.kind() {
            FrameKind::Jit(address) => jit.named(pid, address, time_ns, processes, interner),
            FrameKind::Managed => match managed.named(*frame, interner) {
                Named::Address(address) => jit.named(pid, address, time_ns, processes, interner),
                Named::Location(location) => plain(location),
            },
            FrameKind::Kernel(address) => plain(kernel.code(address, interner)),
            FrameKind::Native(module, offset) => {
                let found = files.code(module, offset, &processes.executables, interner);
                plain(found.unwrap_or_else(|| nameless(interner)))
            }
            _ => plain(nameless(interner)),
        };
        let is_itself = callee.is_some_and(|it| it.location == named.location);
        let is_replaced = is_itself && callee.is_some_and(|it| it.caller == Caller::Replaced);
        if is_replaced || callee.is_some_and(|it| it.caller == Caller::Skipped) {
            locations.push(interner.function(frame_of(HIDDEN_CALLER.into()), false));
        }
        locations.extend((!is_replaced).then_some(named.location));
        callee = Some(named);
    }
    locations
}
