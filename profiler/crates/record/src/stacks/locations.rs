//! From a stack's frames to the capture's locations.

use super::jit::{frame_of, nameless};
use super::managed::Named;
use super::tracker::ProcessTracker;
use crate::capture::CaptureBuilder;
use hotwait_capture::LocationId;
use hotwait_common::frame::{Frame, FrameKind};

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
    let location = |frame: &Frame| match frame.kind() {
        FrameKind::Jit(address) => jit.named(pid, address, time_ns, processes, interner),
        FrameKind::Managed => match managed.named(*frame, interner) {
            Named::Address(address) => jit.named(pid, address, time_ns, processes, interner),
            Named::Location(location) => location,
        },
        FrameKind::Kernel(address) => kernel.code(address, interner),
        FrameKind::Native(module, offset) => {
            let found = files.code(module, offset, &processes.executables, interner);
            found.unwrap_or_else(|| nameless(interner))
        }
        _ => nameless(interner),
    };
    frames.iter().map(location).collect()
}

/// Adds a frame under the managed code that has set off the collection, or else as the innermost one.
pub fn mark_pause(locations: &mut Vec<LocationId>, capture: &mut CaptureBuilder) {
    let in_kernel = locations.iter().take_while(|it| capture.kernel.contains(**it)).count();
    let native = locations[in_kernel..].iter().position(|it| capture.files.get(*it).is_none());
    let pause = capture.interner.function(frame_of("[garbage collection]".into()), true);
    locations.insert(in_kernel + native.unwrap_or(0), pause);
}
