//! The model: stacks with names, their filters, and the events of each stack view.

mod arithmetic;
mod build;
mod call_chains;
mod conventions;
mod events;
mod filter;
mod focus;
mod folded;
mod measured;
mod names;
mod partial;
mod paths;
mod profile;
mod rules;
mod slicing;
mod stack_view;
// TEMPORARY: public for cli/extras.rs
pub mod stacks;
mod step_function;
mod threads;
mod unit;
mod usage;
mod wait_kind;
mod waits;
mod why_empty;

pub use build::ProfileInput;
pub use events::{Event, NO_CONTAINER, StackTail, ThreadActivity};
pub use filter::Filter;
pub use folded::{FoldedFile, FoldedLine};
pub use names::{Name, NameId, NameKind, NameTable, process_name};
pub use partial::Partial;
pub use profile::Profile;
pub use rules::Rules;
pub use slicing::Slicing;
pub use stack_view::{CounterName, GroupBy, StackView};
pub use stacks::Stacks;
pub use unit::{Quantity, Unit, Weight};
pub use wait_kind::WaitKind;
pub use waits::{ClassifiedWait, WaitSite};
pub use why_empty::why_few_samples;

pub(crate) use arithmetic::{add_to, micros, overlap, percentiles};
pub(crate) use call_chains::{CallGraph, FunctionWeight, OncePerPath};
pub(crate) use events::StackKey;
pub(crate) use focus::name_matches;
pub(crate) use measured::view_of;
pub(crate) use names::{ANONYMOUS_CODE, thread_name};
pub(crate) use step_function::StepFunction;
pub(crate) use threads::{Leaders, ProcessKey, ThreadSeries};
pub(crate) use unit::ONE;
pub(crate) use usage::Usage;
pub(crate) use waits::OUTSIDE;
