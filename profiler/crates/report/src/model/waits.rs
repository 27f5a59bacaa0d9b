//! Each wait with what the views need to know of it: its kind, its call site, and whether it is idle.

use super::conventions::GIL_VARIABLES;
use super::names::{NameKind, process_name};
use super::profile::Profile;
use super::rules::Rule;
use super::wait_kind::{Architecture, Evidence, WaitKind, classify};
use hotwait_capture::schema::{SocketRole, Wait};
use hotwait_capture::{StackId, ThreadId};
use std::ops::Range;
use std::rc::Rc;

/// What waits of processes with one name have in common.
pub struct WaitSite {
    pub kind: WaitKind,
    pub is_idle: bool,
    /// The evidence for that verdict, in a short sentence.
    pub reason: String,
    pub call_site: String,
    /// The other end of its socket.
    pub peer: Option<String>,
    /// A rule calls it a lock, so its futex may be the waiter's own and not the lock's.
    pub is_lock_by_rule: bool,
    /// The thread has nothing to do until a task has, and it is the tasks' waits that are followed.
    pub is_for_tasks: bool,
}

#[derive(Clone)]
pub struct ClassifiedWait<'a> {
    pub wait: &'a Wait,
    /// Its place among the capture's.
    pub(crate) index: usize,
    pub site: Rc<WaitSite>,
    /// The time that it stands for inside the range.
    pub weight_ns: u64,
}

impl ClassifiedWait<'_> {
    pub fn times(&self) -> Range<u64> {
        self.wait.times()
    }

    /// Whether it is of tasks that are stalled on a socket. Those are followed in `causes`.
    pub fn is_tasks_request(&self) -> bool {
        let role = self.wait.socket.filter(|_| self.wait.is_of_tasks()).map(|it| it.role());
        !self.site.is_idle
            && matches!(role, Some(SocketRole::Asking | SocketRole::Connected | SocketRole::Full))
    }

    /// Whether it stands for waits that lie anywhere in its times.
    pub fn is_sum(&self) -> bool {
        let Wait { span_ns, length_ns, borrowed_ns, .. } = *self.wait;
        span_ns > length_ns || span_ns != 0 && borrowed_ns == 0
    }

    /// How many waits it stands for. Of tasks' waits, only those that were seen are counted.
    pub fn count(&self) -> f64 {
        if let Some(task) = self.wait.task {
            f64::from(task.count) * self.weight_ns as f64 / self.wait.weight_ns().max(1) as f64
        } else if self.wait.sampled_weight_ns == 0 {
            1.0
        } else {
            self.weight_ns as f64 / self.wait.length_ns.max(1) as f64
        }
    }
}

impl Profile {
    /// Every thread's waits that reach into the range.
    pub(crate) fn all_waits(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        self.waits_in_range(|it| !it.is_of_tasks())
    }

    /// Those of threads and of tasks that are wanted, whatever the other filters say.
    pub(crate) fn waits_in_range(
        &self,
        is_wanted: fn(&Wait) -> bool,
    ) -> impl Iterator<Item = ClassifiedWait<'_>> {
        let sites = self.wait_sites();
        self.capture.waits.iter().zip(sites).enumerate().filter_map(move |(index, (wait, site))| {
            let weight_ns = if is_wanted(wait) { self.weight_in_range(wait) } else { 0 };
            (weight_ns != 0).then(|| ClassifiedWait {
                wait,
                index,
                site: Rc::clone(site),
                weight_ns,
            })
        })
    }

    /// By wait.
    pub(super) fn wait_sites(&self) -> &[Rc<WaitSite>] {
        self.sites.get_or_init(|| self.judge_waits())
    }

    /// The threads' that pass the filters.
    pub(crate) fn waits(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        self.all_waits().filter(|classified| self.passes(classified))
    }

    /// The tasks' that do.
    pub(crate) fn task_waits(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        self.waits_in_range(Wait::is_of_tasks).filter(|classified| self.passes(classified))
    }

    /// Both, in the capture's order.
    pub(crate) fn waits_with_tasks(&self) -> impl Iterator<Item = ClassifiedWait<'_>> {
        self.waits_in_range(|_| true).filter(|classified| self.passes(classified))
    }

    /// Whether any task's wait was recorded.
    pub fn has_task_waits(&self) -> bool {
        self.capture.waits.iter().any(Wait::is_of_tasks)
    }

    pub(crate) fn passes(&self, classified: &ClassifiedWait) -> bool {
        self.passes_unfocused(classified) && self.focus.keeps([classified.wait.stack_id()])
    }

    pub(super) fn passes_unfocused(&self, classified: &ClassifiedWait) -> bool {
        self.passes_idle_or_not(classified)
            && !(classified.site.is_idle && self.filter.shows_idle == Some(false))
    }

    /// The filters of threads, kinds and lengths.
    pub(crate) fn passes_idle_or_not(
        &self,
        ClassifiedWait { wait, site, .. }: &ClassifiedWait,
    ) -> bool {
        let filter = &self.filter;
        self.is_selected(wait.thread_id())
            && wait.length_ns >= filter.min_wait_ns
            && (filter.wait_kinds.is_empty() || filter.wait_kinds.contains(&site.kind))
    }

    /// As the system call and the C library show it, before any rule.
    pub(super) fn plain_kind(&self, wait: &Wait) -> WaitKind {
        if let Some(task) = wait.task {
            task.kind().into()
        } else if wait.is_throttled {
            WaitKind::Throttled
        } else if wait.is_runnable {
            WaitKind::Runnable
        } else {
            classify(&self.evidence(wait))
        }
    }

    /// Its kind once the rules have spoken, and the rule that speaks of it.
    pub(super) fn ruled_kind(
        &self,
        wait: &Wait,
        plain_kind: WaitKind,
    ) -> (WaitKind, Option<&Rule>) {
        if plain_kind.wants_cpu() {
            return (plain_kind, None);
        }
        let process = process_name(self.thread(wait.thread_id()));
        let line = format!(";{process};{};", self.frame_names(wait.stack_id()).join(";"));
        self.rules.judge(plain_kind, &line)
    }

    /// Waits with the same key are of one kind, and at one place.
    pub(super) fn kind_key(&self, wait: &Wait) -> impl Eq + std::hash::Hash + use<'_> {
        let (process, variable) =
            (&self.thread(wait.thread_id()).process_name, wait.futex.and_then(|it| it.variable));
        (
            process,
            wait.stack,
            wait.is_runnable,
            wait.is_throttled,
            wait.syscall,
            wait.in_iowait,
            variable,
            wait.task.map(|it| it.kind),
        )
    }

    /// The name of a futex's variable, if it has one.
    pub(crate) fn lock_variable(&self, wait: &Wait) -> Option<&str> {
        let name = &self.names()[*self.names_at(wait.futex?.variable_id()?).first()?];
        (name.kind == NameKind::Function).then_some(&name.text)
    }

    /// The other end of its socket.
    pub(crate) fn peer_of(&self, wait: &Wait) -> Option<&str> {
        let socket = wait.socket.filter(|_| !wait.is_runnable)?;
        Some(&self.location(socket.peer_id()?)?.name)
    }

    /// A stack's frames, root first.
    pub(crate) fn frame_names(&self, stack: StackId) -> Vec<String> {
        let mut frames: Vec<String> =
            self.frames(stack).map(|id| self.names()[id].to_string()).collect();
        frames.reverse();
        frames
    }

    /// As [`Profile::frame_names`], after the name of the thread's process.
    pub(crate) fn stack_in_process(&self, thread: ThreadId, stack: StackId) -> Vec<String> {
        [vec![process_name(self.thread(thread))], self.frame_names(stack)].concat()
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
}
