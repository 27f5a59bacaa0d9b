//! What waits were spent on: the chains of threads that the recorder followed them along.

use super::Wait;
use prost::{Enumeration, Message};

/// A chain has no more links than this, and then one that says so.
pub const MAX_LINKS: usize = 32;

#[derive(Clone, PartialEq, Message)]
pub struct Causes {
    #[prost(message, repeated, tag = "1")]
    pub links: Vec<Link>,
    #[prost(message, repeated, tag = "2")]
    pub groups: Vec<CauseGroup>,
}

/// What one thread of a chain was doing, or why the chain stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum LinkState {
    Waiting = 0,
    /// Its stack is empty if no sample showed it.
    Running = 1,
    /// The wait before is for this one's thread, which is in the chain already or is its waiter.
    Deadlock = 2,
    TooDeep = 3,
    /// The event loop before had several events in the turn in which it answered.
    BusyLoop = 4,
    /// What the next thread was doing is not known.
    Unseen = 5,
    /// It was running, or in a wait under a fixed threshold.
    ShortWaits = 6,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Link {
    #[prost(enumeration = "LinkState", tag = "1")]
    pub state: i32,
    /// Without times. Only a chain's last wait has its socket, and in a sum only that has its waker.
    #[prost(message, required, tag = "2")]
    pub wait: Wait,
}

impl Link {
    /// A chain as a sum keeps it.
    pub fn for_sum(chain: impl ExactSizeIterator<Item = Self>) -> impl Iterator<Item = Self> {
        let length = chain.len();
        chain.zip(1..).map(move |(link, nth)| Self {
            wait: Wait { waker: link.wait.waker.filter(|_| nth == length), ..link.wait },
            ..link
        })
    }

    pub fn has_thread(&self) -> bool {
        matches!(self.state(), LinkState::Waiting | LinkState::Running | LinkState::Deadlock)
    }
}

/// The chains behind a thread's waits at one stack, each from its waker on.
#[derive(Clone, PartialEq, Message)]
pub struct CauseGroup {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint32, tag = "3")]
    pub site: u32,
    #[prost(uint64, tag = "4")]
    pub start_ns: u64,
    #[prost(uint64, tag = "5")]
    pub span_ns: u64,
    /// Otherwise it is of one wait, and its chains are in order of time.
    #[prost(bool, tag = "6")]
    pub is_sum: bool,
    /// The moments at which the waits were followed.
    #[prost(uint32, tag = "7")]
    pub samples: u32,
    /// For each chain: how many of `links` it has, and the time that it stands for.
    #[prost(uint32, repeated, tag = "8")]
    pub lengths: Vec<u32>,
    #[prost(uint64, repeated, tag = "9")]
    pub weights_us: Vec<u64>,
    /// Places in [`Causes::links`].
    #[prost(uint32, repeated, tag = "10")]
    pub links: Vec<u32>,
    /// It is of tasks' waits. Their `site` then tells their peers apart.
    #[prost(bool, tag = "11")]
    pub is_of_tasks: bool,
}

impl CauseGroup {
    /// Each with its weight in microseconds.
    pub fn chains(&self) -> impl Iterator<Item = (&[u32], u64)> {
        let mut rest = &self.links[..];
        let chains = self.lengths.iter().map_while(move |it| rest.split_off(..*it as usize));
        chains.zip(self.weights_us.iter().copied())
    }

    /// `links` are those of its [`Causes`].
    pub fn has_deadlock(&self, links: &[Link]) -> bool {
        let mut own = self.links.iter().filter_map(|at| links.get(*at as usize));
        own.any(|it| it.state() == LinkState::Deadlock)
    }

    pub fn push_chain(&mut self, links: &[u32], weight_us: u64) {
        self.lengths.push(links.len() as u32);
        self.weights_us.push(weight_us);
        self.links.extend(links);
    }

    pub fn times(&self) -> std::ops::Range<u64> {
        self.start_ns..self.start_ns + self.span_ns
    }
}

/// A long time in which a thread that polls was not seen to, or the time from 0 until its first poll.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct PollGap {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    #[prost(uint64, tag = "3")]
    pub length_ns: u64,
    /// Its system calls were traced throughout. Otherwise it may have polled without sleeping.
    #[prost(bool, tag = "4")]
    pub is_confirmed: bool,
}
