//! Which of a stack's frames are the program's own, and which of those a wait is listed under.

use super::arithmetic::add_to;
use super::names::{ANONYMOUS_CODE, Name, NameId, NameKind, module_file_name};
use super::profile::Profile;
use super::rules::{Action, Kinds};
use super::wait_kind::{FILE_LOCKS, KERNEL_LOCKS, WaitKind, starts_with_any};
use clap::ValueEnum;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{LocationId, StackId, sum};
use hotwait_text::decode;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::collections::BTreeMap;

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

/// What the rules say of each location's frames, asked once.
#[derive(Default)]
pub struct FrameCache {
    by_location: OnceCell<Vec<OnceCell<Box<[Frame]>>>>,
    has_pauses: OnceCell<bool>,
}

/// One that is neither the kernel's nor the C library's.
#[derive(Clone, Copy)]
struct Frame {
    name: NameId,
    /// Interpreted, or compiled at run time.
    is_managed: bool,
    skipped: Kinds,
    in_library: Kinds,
    /// Whether an event loop runs beneath it, if it says so.
    has_loop: Option<bool>,
    is_pause: bool,
}

impl Frame {
    fn is_own(&self, kind: WaitKind) -> bool {
        !self.skipped.contains(kind) && !self.in_library.contains(kind)
    }
}

impl Profile {
    /// The innermost frame that belongs to the program itself: one with a name, if there is any.
    /// A runtime's own frames yield to those of the code that it runs.
    /// For a lock of the kernel's own, or a stack that has no such frame, it is one in the kernel.
    pub(crate) fn call_site(&self, stack: StackId, kind: WaitKind) -> String {
        let name = |id: NameId| &self.names()[id];
        let innermost = |is_wanted: &dyn Fn(&Frame, &Name) -> bool| {
            let mut frames = self.user_frames(stack).filter(|it| !it.skipped.contains(kind));
            frames.find(|it| is_wanted(it, name(it.name))).map(|it| name(it.name).text.clone())
        };
        let named = |is_managed: bool| {
            let is_named = |it: &Frame, name: &Name| {
                it.is_managed == is_managed
                    && name.kind != NameKind::Address
                    && name.text != ANONYMOUS_CODE
            };
            innermost(&|it, name| is_named(it, name) && it.is_own(kind))
                .or_else(|| innermost(&is_named))
        };
        let in_user = || {
            named(true)
                .or_else(|| named(false))
                .or_else(|| innermost(&|it, _| !it.is_managed))
                .or_else(|| {
                    let mut frames = self.frames(stack).map(name);
                    frames.find(|it| it.kind != NameKind::Kernel).map(|it| it.text.clone())
                })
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
        let is_file_lock =
            |it: &Name| it.kind == NameKind::Kernel && starts_with_any(&it.text, FILE_LOCKS);
        let is_kernels =
            kind == WaitKind::KernelLock && !self.frames(stack).map(name).any(is_file_lock);
        let call_site = if is_kernels { None } else { in_user() };
        call_site.or_else(in_kernel).unwrap_or_else(|| "[no stack]".to_owned())
    }

    /// The program's own frames, root first. A label such as `[unknown Java code]` counts, as it
    /// stands for a method whose name is unknown.
    pub(crate) fn program_frames(&self, stack: StackId, kind: WaitKind) -> Vec<NameId> {
        let has_managed = self.user_frames(stack).any(|it| it.is_managed);
        let frames = self
            .user_frames(stack)
            .filter(|it| it.is_managed == has_managed && self.is_in_program(it, kind));
        let mut frames: Vec<NameId> = frames.map(|it| it.name).collect();
        frames.reverse();
        frames
    }

    fn is_in_program(&self, frame: &Frame, kind: WaitKind) -> bool {
        frame.is_own(kind) || self.names()[frame.name].text.starts_with('[')
    }

    /// For each of a location's frames, unless it is the kernel's or the C library's: whether it is
    /// managed code, and a bit for each kind of wait in which it is the program's own.
    pub(crate) fn ownership_at(&self, location: LocationId) -> Vec<(bool, u32)> {
        let kinds = |frame: &Frame| {
            let own =
                WaitKind::value_variants().iter().filter(|it| self.is_in_program(frame, **it));
            own.map(|kind| 1 << *kind as u32).sum()
        };
        self.user_frames_at(location).iter().map(|it| (it.is_managed, kinds(it))).collect()
    }

    pub(crate) fn is_in_event_loop(&self, stack: StackId) -> bool {
        self.user_frames(stack).find_map(|it| it.has_loop) == Some(true)
    }

    /// Whether its thread has stopped the program to collect garbage.
    pub(crate) fn is_in_pause(&self, stack: StackId) -> bool {
        self.has_pauses() && self.user_frames(stack).any(|it| it.is_pause)
    }

    pub(crate) fn has_managed_code(&self, stack: StackId) -> bool {
        self.user_frames(stack).any(|it| it.is_managed && !it.is_pause)
    }

    /// Whether any stack may be in a pause.
    pub(crate) fn has_pauses(&self) -> bool {
        *self
            .frame_cache
            .has_pauses
            .get_or_init(|| self.names().all().iter().any(|it| self.is_pause(it)))
    }

    fn is_pause(&self, name: &Name) -> bool {
        !self.rules.kinds_for(Action::Pause, name.text.as_bytes()).is_empty()
    }

    /// The stack without its kernel frames.
    pub(crate) fn user_stack(&self, mut stack: StackId) -> StackId {
        while self
            .stack(stack)
            .next()
            .and_then(|it| self.location(it))
            .is_some_and(|it| it.kind() == LocationKind::Kernel)
        {
            stack = self.callers_of(stack);
        }
        stack
    }

    /// As [`Profile::user_stack`], but a kernel thread keeps its frames.
    pub(crate) fn own_stack(&self, stack: StackId) -> StackId {
        Some(self.user_stack(stack)).filter(|it| *it != StackId::EMPTY).unwrap_or(stack)
    }

    /// The innermost function of the program's own that has most of these stacks' weight beneath it, with
    /// that weight. Without one, it is the call site that has the most.
    pub(crate) fn common_place(
        &self,
        stacks: impl IntoIterator<Item = (StackId, WaitKind, u64)>,
    ) -> (String, u64) {
        let mut weights = FxHashMap::<_, u64>::default();
        for (stack, kind, ns) in stacks {
            add_to(weights.entry((self.own_stack(stack), kind)).or_default(), ns);
        }
        // Each name's weight, and the sum of its depths by weight.
        let mut names = FxHashMap::<NameId, (u64, f64)>::default();
        for ((stack, kind), ns) in &weights {
            let mut seen = FxHashSet::default();
            for (depth, name) in self
                .program_frames(*stack, *kind)
                .into_iter()
                .enumerate()
                .filter(|it| seen.insert(it.1))
            {
                let sums = names.entry(name).or_default();
                *sums = (sums.0.saturating_add(*ns), sums.1 + depth as f64 * *ns as f64);
            }
        }
        let mut functions = BTreeMap::<String, (u64, f64, (u64, &str))>::default();
        for (name, (ns, depths)) in names.into_iter().map(|(id, sums)| (&self.names()[id], sums)) {
            if name.names_function() {
                let sums = functions.entry(name.of_function()).or_default();
                *sums = (sums.0.saturating_add(ns), sums.1 + depths, sums.2.max((ns, &name.text)));
            }
        }
        let total_ns = sum(weights.values().copied());
        let common = functions.values().filter(|it| it.0 > total_ns / 3 * 2);
        if let Some((ns, _, (_, text))) =
            common.max_by(|a, b| (a.1 / a.0 as f64).total_cmp(&(b.1 / b.0 as f64)))
        {
            return ((*text).to_owned(), total_ns.min(*ns));
        }
        let mut sites = BTreeMap::<String, u64>::default();
        weights.iter().for_each(|((stack, kind), ns)| {
            add_to(sites.entry(self.call_site(*stack, *kind)).or_default(), *ns)
        });
        sites.into_iter().max_by_key(|it| it.1).unwrap_or_default()
    }

    /// Leaf first.
    fn user_frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        let cache = self
            .frame_cache
            .by_location
            .get_or_init(|| vec![OnceCell::new(); self.location_count()]);
        self.stack(stack).flat_map(move |location| {
            cache[location.index()].get_or_init(|| self.user_frames_at(location)).iter().rev()
        })
    }

    fn user_frames_at(&self, id: LocationId) -> Box<[Frame]> {
        let location = self.location(id);
        let is_managed = location.is_none_or(|it| it.kind() == LocationKind::Jit);
        let is_native = location.is_some_and(|it| {
            let file = decode(module_file_name(it, &self.capture));
            it.kind() == LocationKind::Native && !starts_with_any(&file, RUNTIME_LIBRARIES)
        });
        if !is_managed && !is_native {
            return Box::default();
        }
        let symbol = self.capture.symbol(id);
        let sources = symbol.map_or(&[][..], |symbol| &symbol.frames);
        let is_script = symbol.is_some_and(|it| it.is_interpreted && !it.is_shown_by_name);
        let frame = |(at, name): (usize, &NameId)| {
            let text = self.names()[*name].text.as_bytes();
            let file = sources.get(at).filter(|_| is_managed).map_or(&[][..], |it| &it.file);
            let library = |text| self.rules.kinds_for(Action::Library, text);
            Frame {
                name: *name,
                is_managed,
                has_loop: [(Action::Noloop, false), (Action::Loop, true)]
                    .into_iter()
                    .find(|it| self.rules.kinds_for(it.0, text).contains(WaitKind::Poll))
                    .map(|it| it.1),
                is_pause: self.is_pause(&self.names()[*name]),
                skipped: self.rules.kinds_for(Action::Skip, text),
                in_library: match file {
                    // One of an interpreter's built-in functions.
                    [] if is_script && !text.starts_with(b"[") => Kinds::ALL,
                    [] => library(text),
                    _ => library(text).or(library(file)),
                },
            }
        };
        self.names_at(id).iter().enumerate().map(frame).collect()
    }
}
