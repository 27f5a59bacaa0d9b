//! Each wait with what the views need to know of it: its kind, its place, and whether it is idle.

use super::kind;
use super::kind::Architecture;
use super::kind::{Evidence, KERNEL_LOCKS, starts_with_any};
use super::names;
use super::names::NameId;
use super::{NameKind, Profile, WaitKind, process_name};
use hotwait_capture::schema::{LocationKind, Wait, Waker, WakerKind};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// The GIL's are the only futexes in this variable.
const GIL_HOME: &str = "_PyRuntime";

pub const OUTSIDE: &str = "[outside]";
pub const UNKNOWN_WAKER: &str = "[unknown waker]";
pub const STILL_WAITING: &str = "[still waiting]";

/// No frame in these files is a wait's place.
const RUNTIME_LIBRARIES: &[&str] =
    &["libc.so", "libc-2", "libpthread", "ld-musl", "ld-linux", "libstdc++", "libc++"];
/// Nor are these kernel functions, which put a task to sleep or wake it.
const KERNEL_PLUMBING: &[&str] = &[
    "schedule",
    "__schedule",
    "preempt_schedule",
    "io_schedule",
    "finish_task_switch",
    "__cond_resched",
    "try_to_wake_up",
    "wake_up",
    "__wake_up",
    "default_wake",
    "autoremove_wake",
    "wait_for_",
    "__wait_for_",
    "rwsem_",
    "up_read",
    "up_write",
    "__mutex_unlock",
    "mutex_unlock",
];

/// What all waits with one stack have in common.
pub struct Site {
    pub kind: WaitKind,
    pub is_idle: bool,
    pub place: String,
}

#[derive(Clone)]
pub struct Waited<'a> {
    pub wait: &'a Wait,
    pub site: Rc<Site>,
    /// The time that it stands for inside the range.
    pub weight_ns: u64,
}

impl Waited<'_> {
    pub fn times(&self) -> Range<u64> {
        self.wait.times()
    }

    /// How many waits it stands for.
    pub fn count(&self) -> f64 {
        if self.wait.sampled_weight_ns == 0 {
            1.0
        } else {
            self.weight_ns as f64 / self.wait.length_ns.max(1) as f64
        }
    }
}

impl Profile {
    /// Every thread's waits that reach into the range.
    pub(super) fn all_waits(&self) -> impl Iterator<Item = Waited<'_>> {
        let mut sites = FxHashMap::default();
        self.capture.waits.iter().filter_map(move |wait| {
            let weight_ns = self.share_in_range(wait.weight_ns(), wait.times());
            if weight_ns == 0 {
                return None;
            }
            let process = &self.thread(wait.thread).process_name;
            let key = (
                process,
                wait.stack,
                wait.is_runnable,
                wait.is_throttled,
                wait.syscall,
                wait.in_iowait,
                wait.futex.and_then(|futex| futex.variable),
            );
            let site = Rc::clone(sites.entry(key).or_insert_with(|| Rc::new(self.site(wait))));
            Some(Waited { wait, site, weight_ns })
        })
    }

    /// Those that pass the filters.
    pub(super) fn waits(&self) -> impl Iterator<Item = Waited<'_>> {
        self.all_waits().filter(|waited| self.passes(waited))
    }

    pub(super) fn passes(&self, waited: &Waited) -> bool {
        self.passes_unfocused(waited) && self.focus.keeps([waited.wait.stack])
    }

    pub(super) fn passes_unfocused(&self, Waited { wait, site, .. }: &Waited) -> bool {
        let filter = &self.filter;
        self.is_selected[wait.thread as usize]
            && wait.length_ns >= filter.min_wait_ns
            && (filter.wait_kinds.is_empty() || filter.wait_kinds.contains(&site.kind))
            && !(site.is_idle && filter.shows_idle == Some(false))
    }

    fn site(&self, wait: &Wait) -> Site {
        let kind = if wait.is_throttled {
            WaitKind::Throttled
        } else if wait.is_runnable {
            WaitKind::Runnable
        } else {
            kind::classify(&self.evidence(wait))
        };
        let stack = format!(
            ";{};{};",
            process_name(self.thread(wait.thread)),
            self.folded(wait.stack).join(";")
        );
        Site {
            kind,
            is_idle: self.rules.is_idle(kind, &stack),
            place: self.place(wait.stack, kind),
        }
    }

    /// A stack's frames, root first.
    pub(super) fn folded(&self, stack: u32) -> Vec<String> {
        let mut frames: Vec<String> =
            self.frames(stack).map(|id| self.names.table[id].to_string()).collect();
        frames.reverse();
        frames
    }

    fn evidence(&self, wait: &Wait) -> Evidence<'_> {
        let variable = wait.futex.and_then(|futex| self.names.at(futex.variable?).first());
        let mut evidence = Evidence {
            architecture: Architecture::named(
                &self.capture.part_of(wait.thread).recording.architecture,
            ),
            syscall: wait.syscall,
            in_iowait: wait.in_iowait,
            is_on_gil: variable
                .is_some_and(|id| self.names.table[*id].text.split('+').next() == Some(GIL_HOME)),
            kernel: Vec::new(),
            user: Vec::new(),
        };
        for location in self.capture.stack(wait.stack) {
            for name in self.names.at(location).iter().rev().map(|id| &self.names.table[*id]) {
                let side = if name.kind == NameKind::Kernel {
                    &mut evidence.kernel
                } else {
                    &mut evidence.user
                };
                side.push(&name.text);
            }
            let entry =
                self.capture.symbols.get(&location).map(|symbol| symbol.entered_through.as_str());
            evidence.user.extend(entry.filter(|name| !name.is_empty()));
        }
        evidence
    }

    /// The innermost frame that is the program's own business: one with a name, if there is any.
    /// A runtime's own frames yield to those of the code that it runs.
    /// For a kernel lock, or a stack that has no such frame, it is one in the kernel.
    pub(super) fn place(&self, stack: u32, kind: WaitKind) -> String {
        let of_program = |location: &u32| {
            let location = &self.capture.locations[*location as usize];
            let file = String::from_utf8_lossy(names::file_name(location, &self.capture));
            location.kind() == LocationKind::Native && !starts_with_any(&file, RUNTIME_LIBRARIES)
        };
        let name = |id: NameId| &self.names.table[id];
        let own = || {
            let frames = self.capture.stack(stack).filter(of_program);
            let frames =
                frames.flat_map(|location| self.names.at(location).iter().rev().copied().map(name));
            frames.filter(|name| !self.rules.skips(kind, &name.text))
        };
        let in_program = || {
            Some(
                own()
                    .find(|name| name.kind != NameKind::Address)
                    .or_else(|| own().next())?
                    .text
                    .clone(),
            )
        };
        let managed = || {
            let is_managed =
                |it: &u32| self.capture.locations[*it as usize].kind() == LocationKind::Jit;
            let frames =
                self.capture.stack(stack).filter(is_managed).flat_map(|it| self.names.at(it));
            let mut texts = frames.map(|id| &name(*id).text);
            texts.find(|it| *it != names::ANONYMOUS_CODE && !self.rules.skips(kind, it)).cloned()
        };
        let in_kernel = || {
            let is_plumbing = |text| {
                starts_with_any(text, KERNEL_PLUMBING) || starts_with_any(text, KERNEL_LOCKS)
            };
            let mut frames = self.frames(stack).map(name);
            frames
                .find(|name| name.kind == NameKind::Kernel && !is_plumbing(&name.text))
                .map(ToString::to_string)
        };
        let innermost_in_user = || {
            self.frames(stack)
                .map(name)
                .find(|it| it.kind != NameKind::Kernel)
                .map(|it| it.text.clone())
        };
        let place = if kind == WaitKind::KernelLock {
            in_kernel()
        } else {
            managed().or_else(in_program).or_else(innermost_in_user)
        };
        place.or_else(in_kernel).unwrap_or_else(|| "[no stack]".to_owned())
    }

    /// Who ended the wait: a process's name, or a label.
    pub(super) fn waker_name(&self, wait: &Wait) -> String {
        match wait.waker {
            Some(Waker { thread: Some(thread), .. }) => process_name(self.thread(thread)),
            Some(waker) if waker.kind() == WakerKind::Interrupt => names::IRQ.to_owned(),
            Some(_) => OUTSIDE.to_owned(),
            None if wait.is_open => STILL_WAITING.to_owned(),
            None => UNKNOWN_WAKER.to_owned(),
        }
    }

    /// The waker in a word: where a recorded thread did it, or else who.
    pub(super) fn waker_place(&self, wait: &Wait) -> String {
        match wait.waker {
            Some(Waker { thread: Some(thread), stack, .. }) if self.has_user_frames(stack) => {
                let (place, name) =
                    (self.place(stack, WaitKind::Other), process_name(self.thread(thread)));
                if name == process_name(self.thread(wait.thread)) {
                    place
                } else {
                    format!("{place} ({name})")
                }
            }
            _ => self.waker_name(wait),
        }
    }

    fn has_user_frames(&self, stack: u32) -> bool {
        self.frames(stack)
            .any(|id| !matches!(self.names.table[id].kind, NameKind::Kernel | NameKind::Label))
    }
}
