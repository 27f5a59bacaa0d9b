//! Chains of threads, each once, as a tree; and their frames.

use crate::model::events::{RUNNING, WOKEN_BY};
use crate::model::names::{Name, process_name};
use crate::model::profile::Profile;
use crate::model::wait_kind::WaitKind;
use hotwait_capture::schema::Wait;
use hotwait_capture::{LocationId, StackId, ThreadId};
use hotwait_text::quoted;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::net::SocketAddr;

/// What follows a wait: the threads from its waker on, and perhaps an [`Ending`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChainId(u32);

impl ChainId {
    /// No thread ends the wait.
    pub const EMPTY: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What one thread of a chain was doing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    /// Its thread and stack. The rest applies only if it was waiting.
    pub wait: Wait,
    /// `None` if it was running.
    pub kind: Option<WaitKind>,
}

impl Step {
    /// The frame after its stack.
    pub fn label(&self) -> Option<String> {
        let unsampled = (self.wait.stack_id() == StackId::EMPTY).then(|| RUNNING.to_owned());
        self.kind.map(WaitKind::label).or(unsampled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// A client's port would only scatter its time.
    Peer {
        name: LocationId,
        is_client: bool,
    },
    /// The last wait is for the thread of this step, which is in the chain already or is its waiter.
    Deadlock(u32),
    Unrecorded(ThreadId),
    OlderCapture,
    Unknown(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Step(u32),
    Ending(Ending),
}

#[derive(Default)]
pub struct Chains {
    steps: IndexSet<Step, FxBuildHasher>,
    /// By id, less one: the chain without its last node, and that node.
    nodes: IndexSet<(ChainId, Node), FxBuildHasher>,
}

impl Chains {
    /// Numbers a step for [`Chains::extend`].
    pub fn step(&mut self, step: Step) -> u32 {
        self.steps.insert_full(step).0 as u32
    }

    pub fn extend(&mut self, chain: ChainId, step: u32) -> ChainId {
        self.add(chain, Node::Step(step))
    }

    pub fn end(&mut self, chain: ChainId, ending: Ending) -> ChainId {
        self.add(chain, Node::Ending(ending))
    }

    pub fn ending(&self, chain: ChainId) -> Option<Ending> {
        match self.node(chain)? {
            (_, Node::Ending(ending)) => Some(ending),
            _ => None,
        }
    }

    /// The last first.
    pub fn steps(&self, chain: ChainId) -> impl Iterator<Item = &Step> {
        std::iter::successors(self.node(chain), |it| self.node(it.0)).filter_map(|it| match it {
            (_, Node::Step(at)) => self.steps.get_index(at as usize),
            _ => None,
        })
    }

    /// By chain: the first that has the same frames.
    pub fn alike(&self, profile: &Profile) -> Vec<ChainId> {
        let (mut firsts, mut alike) = (FxHashMap::default(), vec![ChainId::EMPTY]);
        for (id, (before, node)) in (1..).map(ChainId).zip(&self.nodes) {
            let frames = match *node {
                Node::Step(at) => {
                    let Step { wait, kind } = &self.steps[at as usize];
                    Ok((&profile.thread(wait.thread_id()).process_name, wait.stack, *kind))
                }
                Node::Ending(ending) => Err(ending),
            };
            alike.push(*firsts.entry((alike[before.index()], frames)).or_insert(id));
        }
        alike
    }

    fn add(&mut self, chain: ChainId, node: Node) -> ChainId {
        ChainId(self.nodes.insert_full((chain, node)).0 as u32 + 1)
    }

    fn node(&self, chain: ChainId) -> Option<(ChainId, Node)> {
        self.nodes.get_index(chain.0.checked_sub(1)? as usize).copied()
    }
}

impl Profile {
    /// From the waker on.
    pub(crate) fn steps(&self, chain: ChainId) -> Vec<&Step> {
        let mut steps = Vec::from_iter(self.causes().chains.steps(chain));
        steps.reverse();
        steps
    }

    pub(crate) fn last_step(&self, chain: ChainId) -> Option<&Step> {
        self.causes().chains.steps(chain).next()
    }

    /// The thread on it that has stopped its program to collect garbage.
    pub(crate) fn pausing_thread(&self, chain: ChainId) -> Option<ThreadId> {
        let mut steps = self.causes().chains.steps(chain).take_while(|_| self.has_pauses());
        steps.find(|it| self.is_in_pause(it.wait.stack_id())).map(|it| it.wait.thread_id())
    }

    /// The steps of the deadlock that it ends in, each of which waits for the next.
    pub(crate) fn cycle(&self, chain: ChainId) -> Option<Vec<&Step>> {
        let Ending::Deadlock(first) = self.ending(chain)? else { return None };
        let first = self.causes().chains.steps.get_index(first as usize)?;
        let identity = |it: &Step| self.identity_of(it.wait.thread_id());
        let others =
            self.causes().chains.steps(chain).take_while(|it| identity(it) != identity(first));
        let mut cycle = Vec::from_iter(others.chain([first]));
        cycle.reverse();
        Some(cycle)
    }

    pub(crate) fn ending(&self, chain: ChainId) -> Option<Ending> {
        self.causes().chains.ending(chain)
    }

    pub(in crate::model) fn chain_frames(&self, chain: ChainId) -> Vec<Name> {
        let process = |thread| Name::label(process_name(self.thread(thread)));
        let mut names = Vec::new();
        for step @ Step { wait, .. } in self.steps(chain) {
            names.extend([Name::label(WOKEN_BY), process(wait.thread_id())]);
            let start = names.len();
            names.extend(self.frames(wait.stack_id()).map(|id| self.names()[id].clone()));
            names[start..].reverse();
            names.extend(step.label().map(Name::label));
        }
        if let Some(ending) = self.ending(chain) {
            names.push(Name::label(WOKEN_BY));
            if let Ending::Unrecorded(thread) = ending {
                names.push(process(thread));
            }
            names.push(Name::label(self.ending_label(ending)));
        }
        names
    }

    pub(crate) fn ending_label(&self, ending: Ending) -> String {
        match ending {
            Ending::Peer { name, is_client } => {
                let name = self.location(name).map_or("", |it| &it.name);
                match name.parse::<SocketAddr>() {
                    Ok(address) if is_client => format!("[peer {}]", address.ip()),
                    _ => format!("[peer {name}]"),
                }
            }
            Ending::Deadlock(_) => "[deadlock]".to_owned(),
            Ending::Unrecorded(thread) => {
                let thread = self.thread(thread);
                let flag = match self.container_of(thread) {
                    Some(container) => format!("--container {}", quoted(container)),
                    None => format!("--comm {}", quoted(process_name(thread))),
                };
                format!("[unknown cause: not recorded, see {flag}]")
            }
            Ending::OlderCapture => "[unknown cause: older capture]".to_owned(),
            Ending::Unknown(reason) => format!("[unknown cause: {reason}]"),
        }
    }
}
