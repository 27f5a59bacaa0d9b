//! Removing from a stack the kernel frames that only hotwait's own probes have put there.

use crate::bpf::uprobes;
use crate::capture::KernelLocations;
use hotwait_common::frame::{Frame, FrameKind};

/// The kernel's frames between a tracepoint and a probe.
const TRACING_FRAMES: [&str; 4] = ["bpf_trace_run", "__bpf_trace_", "__traceiter_", "bpf_prog_"];
/// Those through which only the scheduler's tracepoints are reached.
const SCHEDULER_HOOKS: [&str; 2] = ["__bpf_trace_sched_", "__traceiter_sched_"];
/// Those through which a uprobe's traps are served.
const TRAPS: [&str; 6] = [
    "asm_exc_int3",
    "asm_exc_debug",
    "uprobe_notify_resume",
    "el0_dbg",
    "el0_brk64",
    "el0_softstp",
];

/// What the thread was running at the stack's leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Running {
    Target,
    /// One of hotwait's probes.
    Probe,
    /// The trap of a uprobe. The thread's totals count this time as its own, so its samples stay.
    Uprobe,
}

#[derive(Default)]
pub struct ProbeFrames {
    /// The kernel's names for our probes.
    pub own_functions: Vec<String>,
    pub has_uprobes: bool,
}

impl ProbeFrames {
    /// Moves the kernel's return addresses into their calls, and removes the frames of the probe that
    /// took the stack. In a uprobe, no kernel frame stays.
    pub fn trim(
        &self,
        frames: &mut Vec<Frame>,
        is_interrupted: bool,
        kernel: &mut KernelLocations,
    ) -> Running {
        let is_kernel = |frame: &Frame| matches!(frame.kind(), FrameKind::Kernel(_));
        let in_kernel = frames.iter().take_while(|it| is_kernel(it)).count();
        for frame in frames[..in_kernel].iter_mut().skip(is_interrupted.into()) {
            frame.0 = frame.0.wrapping_sub(1);
        }
        frames[..in_kernel].iter().for_each(|frame| kernel.refresh_for(frame.0));
        let name = |frame: &Frame| kernel.function_at(frame.0);
        let is_in_probe = is_interrupted && self.is_in_probe(frames[..in_kernel].iter().map(name));
        if !is_interrupted {
            // The probe itself has no name where the kernel hides those of BPF programs.
            let is_tracing =
                |it: &&Frame| name(it).is_none_or(|it| starts_with(it, &TRACING_FRAMES));
            let own = frames[..in_kernel].iter().take_while(is_tracing).count();
            // Where no kernel frame has a name, one stays to show that the kernel was there.
            frames.drain(..own.min(in_kernel.saturating_sub(1)));
        }
        let is_trap = |name: &str| {
            TRAPS.contains(&name)
                || name.starts_with("bpf_prog_") && name.ends_with(uprobes::PROGRAM)
        };
        if self.has_uprobes && frames.iter().filter_map(name).any(is_trap) {
            frames.retain(|it| !is_kernel(it));
            Running::Uprobe
        } else if is_in_probe {
            Running::Probe
        } else {
            Running::Target
        }
    }

    fn is_in_probe<'a>(&self, leaf_first: impl Iterator<Item = Option<&'a str>>) -> bool {
        leaf_first.enumerate().any(|(depth, name)| {
            name.is_some_and(|name| {
                // On its way into a probe.
                depth == 0 && starts_with(name, &TRACING_FRAMES[..1])
                    || self.own_functions.iter().any(|own| own == name)
                    || starts_with(name, &SCHEDULER_HOOKS)
            })
        })
    }
}

fn starts_with(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|it| name.starts_with(it))
}
