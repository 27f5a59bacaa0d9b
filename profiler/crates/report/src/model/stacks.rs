//! The stack views: paths of frames, each with a weight.

use super::events::Event;
use super::names::{NameId, NameTable};
use super::paths::Paths;
use super::{Name, Profile, Unit, Weight};
use clap::ValueEnum;
use hotwait_capture::sum;
use hotwait_text::printable;
use rustc_hash::FxHashMap;

pub type CounterName = arrayvec::ArrayString<60>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StackView {
    /// Time on the CPU, by clock samples
    Cpu,
    /// Time blocked or runnable
    OffCpu,
    /// Time on and off the CPU
    Wall,
    /// Time blocked, by waiter and waker
    Wakers,
    /// Page faults
    Faults,
    /// Bytes allocated
    Alloc,
    /// Bytes allocated and not freed
    Unfreed,
    /// Time in timed calls
    Timers,
    #[value(skip)]
    Counter(CounterName),
}

impl StackView {
    /// As `--view` takes it.
    pub fn name(self) -> String {
        match self {
            Self::Counter(name) => printable(&name),
            _ => self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default(),
        }
    }

    pub fn title(self) -> String {
        let title = match self {
            Self::Cpu => "On the CPU",
            Self::OffCpu => "Off the CPU",
            Self::Wall => "On and off the CPU",
            Self::Wakers => "Blocked, by waker",
            Self::Faults => "Page faults",
            Self::Alloc => "Allocated",
            Self::Unfreed => "Not freed",
            Self::Timers => "In timed calls",
            Self::Counter(_) => return self.name(),
        };
        title.to_owned()
    }

    /// Whether it is of neither the clock nor the waits.
    pub fn is_measured(self) -> bool {
        !matches!(self, Self::Cpu | Self::OffCpu | Self::Wall | Self::Wakers)
    }
}

impl serde::Serialize for StackView {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    Container,
    Cgroup,
    Pid,
    Thread,
    ThreadName,
}

pub struct Stacks {
    pub view: StackView,
    pub unit: Unit,
    pub(super) names: NameTable,
    /// With nanoseconds. One path may come several times, until they are sorted.
    pub(super) paths: Paths,
}

impl Profile {
    pub fn stacks(&self, view: StackView, by: &[By]) -> Stacks {
        self.weighed_stacks(view, by, |event| event.ns)
    }

    pub(super) fn weighed_stacks(
        &self,
        view: StackView,
        by: &[By],
        weigh: impl Fn(&Event) -> u64,
    ) -> Stacks {
        let (mut names, mut paths) = (self.names.table.clone(), Paths::default());
        let (mut roots, mut endings) = (FxHashMap::default(), FxHashMap::default());
        let mut ids =
            |frames: Vec<Name>| frames.into_iter().map(|it| names.id(it)).collect::<Vec<_>>();
        for ((thread, stack, ending), ns) in self.weigh_paths(view, weigh) {
            paths.push(ns, |path| {
                path.extend(&*roots.entry(thread).or_insert_with(|| ids(self.roots(thread, by))));
                let start = path.len();
                self.frames(stack).for_each(|id| path.push(id));
                path[start..].reverse();
                path.extend(&*endings.entry(ending).or_insert_with(|| ids(self.ending(ending))));
            });
        }
        Stacks { view, unit: self.unit(view), names, paths }
    }
}

impl Stacks {
    pub fn total_ns(&self) -> u64 {
        sum(self.paths.iter().map(|(_, ns)| ns))
    }

    /// By [`NameId::index`].
    pub fn names(&self) -> &[Name] {
        self.names.all()
    }

    /// Merges equal paths, and puts them in the order of their frames' names.
    pub fn sorted(self) -> Self {
        let mut order: Vec<usize> = (0..self.names().len()).collect();
        order.sort_by_cached_key(|index| self.names()[*index].to_string());
        let mut ranks = vec![0; order.len()];
        (1..).zip(order).for_each(|(rank, index)| ranks[index] = rank);
        Self { paths: self.paths.sorted(&ranks), ..self }
    }

    /// Each path that weighs anything in the view's unit, root first, with its nanoseconds.
    pub fn rows(&self) -> impl Iterator<Item = (&[NameId], u64)> {
        let mut carry = self.unit.carrier();
        let rows = self.paths.iter().map(move |(path, ns)| (path, carry(ns)));
        rows.filter(|(_, ns)| self.unit.weight(*ns) != Weight::Whole(0))
    }
}
