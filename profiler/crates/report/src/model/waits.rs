//! Each wait with what the views need to know of it: its kind, its call site, and whether it is idle.

use super::conventions::GIL_VARIABLES;
use super::names::{ANONYMOUS_CODE, NameId, NameKind, module_file_name, process_name};
use super::profile::Profile;
use super::wait_kind::{Architecture, Evidence, KERNEL_LOCKS, WaitKind, classify, starts_with_any};
use hotwait_capture::schema::{LocationKind, Wait};
use hotwait_capture::{LocationId, StackId};
use hotwait_text::decode;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// No frame in these files is a wait's call site.
const RUNTIME_LIBRARIES: &[&str] =
    &["libc.so", "libc-2", "libpthread", "ld-musl", "ld-linux", "libstdc++", "libc++"];
/// Nor are these kernel functions, which put a task to sleep or wake it.
const SCHEDULER_FUNCTIONS: &[&str] = &[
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
pub struct WaitSite {
    pub kind: WaitKind,
    pub is_idle: bool,
    /// The evidence for that verdict, in a short sentence.
    pub reason: String,
    pub call_site: String,
    /// The other end of its socket.
    pub peer: Option<String>,
}

#[derive(Clone)]
pub struct ClassifiedWait<'a> {
    pub wait: &'a Wait,
    pub site: Rc<WaitSite>,
    /// The time that it stands for inside the range.
    pub weight_ns: u64,
}

impl ClassifiedWait<'_> {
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
    pub(crate) fn all_waits(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        let mut sites = FxHashMap::default();
        self.capture.waits.iter().filter_map(move |wait| {
            let weight_ns = self.share_in_range(wait.weight_ns(), wait.times());
            if weight_ns == 0 {
                return None;
            }
            let process = &self.thread(wait.thread_id()).process_name;
            let key = (
                process,
                wait.stack_id(),
                wait.is_runnable,
                wait.is_throttled,
                wait.syscall,
                wait.in_iowait,
                wait.futex.and_then(|futex| futex.variable_id()),
                wait.socket,
            );
            let site = Rc::clone(sites.entry(key).or_insert_with(|| Rc::new(self.site(wait))));
            Some(ClassifiedWait { wait, site, weight_ns })
        })
    }

    /// Those that pass the filters.
    pub(crate) fn waits(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        self.all_waits().filter(|classified| self.passes(classified))
    }

    pub(crate) fn passes(&self, classified: &ClassifiedWait) -> bool {
        self.passes_unfocused(classified) && self.focus.keeps([classified.wait.stack_id()])
    }

    pub(super) fn passes_unfocused(
        &self,
        ClassifiedWait { wait, site, .. }: &ClassifiedWait,
    ) -> bool {
        let filter = &self.filter;
        self.is_selected(wait.thread_id())
            && wait.length_ns >= filter.min_wait_ns
            && (filter.wait_kinds.is_empty() || filter.wait_kinds.contains(&site.kind))
            && !(site.is_idle && filter.shows_idle == Some(false))
    }

    fn site(&self, wait: &Wait) -> WaitSite {
        let kind = if wait.is_throttled {
            WaitKind::Throttled
        } else if wait.is_runnable {
            WaitKind::Runnable
        } else {
            classify(&self.evidence(wait))
        };
        let stack = format!(
            ";{};{};",
            process_name(self.thread(wait.thread_id())),
            self.frame_names(wait.stack_id()).join(";")
        );
        WaitSite {
            kind,
            is_idle: self.rules.is_idle(kind, &stack),
            reason: String::new(),
            call_site: self.call_site(wait.stack_id(), kind),
            peer: wait.socket.and_then(|it| Some(self.location(it.peer_id()?)?.name.clone())),
        }
    }

    /// A stack's frames, root first.
    pub(crate) fn frame_names(&self, stack: StackId) -> Vec<String> {
        let mut frames: Vec<String> =
            self.frames(stack).map(|id| self.names()[id].to_string()).collect();
        frames.reverse();
        frames
    }

    fn evidence(&self, wait: &Wait) -> Evidence<'_> {
        let variable = wait.futex.and_then(|futex| self.names_at(futex.variable_id()?).first());
        let mut evidence = Evidence {
            architecture: Architecture::named(
                &self.capture.span_of(wait.thread_id()).recording.architecture,
            ),
            syscall: wait.syscall,
            in_iowait: wait.in_iowait,
            is_on_gil: variable
                .and_then(|id| self.names()[*id].text.split('+').next())
                .is_some_and(|name| GIL_VARIABLES.contains(&name)),
            kernel: Vec::new(),
            user: Vec::new(),
        };
        for location in self.stack(wait.stack_id()) {
            for name in self.names_at(location).iter().rev().map(|id| &self.names()[*id]) {
                let side = if name.kind == NameKind::Kernel {
                    &mut evidence.kernel
                } else {
                    &mut evidence.user
                };
                side.push(&name.text);
            }
            let entry = self.capture.symbol(location).map(|symbol| symbol.entered_through.as_str());
            evidence.user.extend(entry.filter(|name| !name.is_empty()));
        }
        evidence
    }

    /// The innermost frame that belongs to the program itself: one with a name, if there is any.
    /// A runtime's own frames yield to those of the code that it runs.
    /// For a kernel lock, or a stack that has no such frame, it is one in the kernel.
    pub(crate) fn call_site(&self, stack: StackId, kind: WaitKind) -> String {
        let of_program = |location: &LocationId| {
            let Some(location) = self.location(*location) else { return false };
            let file = decode(module_file_name(location, &self.capture));
            location.kind() == LocationKind::Native && !starts_with_any(&file, RUNTIME_LIBRARIES)
        };
        let name = |id: NameId| &self.names()[id];
        let own = || {
            let frames = self.stack(stack).filter(of_program);
            let frames =
                frames.flat_map(|location| self.names_at(location).iter().rev().copied().map(name));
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
            let is_managed = |it: &LocationId| {
                self.location(*it).is_none_or(|it| it.kind() == LocationKind::Jit)
            };
            let frames = self.stack(stack).filter(is_managed).flat_map(|it| self.names_at(it));
            let mut texts = frames.map(|id| &name(*id).text);
            texts.find(|it| *it != ANONYMOUS_CODE && !self.rules.skips(kind, it)).cloned()
        };
        let in_kernel = || {
            let is_generic = |text| {
                starts_with_any(text, SCHEDULER_FUNCTIONS) || starts_with_any(text, KERNEL_LOCKS)
            };
            let mut frames = self.frames(stack).map(name);
            frames
                .find(|name| name.kind == NameKind::Kernel && !is_generic(&name.text))
                .map(ToString::to_string)
        };
        let innermost_in_user = || {
            self.frames(stack)
                .map(name)
                .find(|it| it.kind != NameKind::Kernel)
                .map(|it| it.text.clone())
        };
        let call_site = if kind == WaitKind::KernelLock {
            in_kernel()
        } else {
            managed().or_else(in_program).or_else(innermost_in_user)
        };
        call_site.or_else(in_kernel).unwrap_or_else(|| "[no stack]".to_owned())
    }
}
