//! The views. The stack views are the model's; each table is one file or folder here, with its
//! figures, its JSON and its text.

pub(crate) mod address_space;
mod blocked_loops;
pub(crate) mod cause;
mod deadlocks;
pub mod diff;
pub mod functions;
pub mod heading;
mod holders;
pub(crate) mod lifetimes;
pub(crate) mod lines;
pub mod locks;
mod modules;
pub mod overview;
mod pauses;
pub(crate) mod processes;
mod request;
pub(crate) mod runqueue;
pub mod stalls;
pub mod summary;
mod thread_info;
mod timeline;
pub(crate) mod timers;
mod view;
pub(crate) mod wait_stats;

pub use request::{NextCommand, ReadSource, Request, SourceFile};
pub use view::{TableData, TableView, View, ViewFlag};

use crate::model::StackView;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use std::sync::LazyLock;

/// `--view`, its help, its completions and its errors all come from this list.
pub static TABLE_VIEWS: &[TableView] = &[
    timers::VIEW,
    address_space::VIEW,
    lifetimes::VIEW,
    functions::VIEW,
    lines::VIEW,
    timeline::VIEW,
    summary::VIEW,
    locks::VIEW,
    stalls::VIEW,
    runqueue::VIEW,
    processes::VIEW,
    modules::VIEW,
];

static NAMED_VIEWS: LazyLock<Vec<View>> = LazyLock::new(|| {
    let has_table = |view: StackView| TABLE_VIEWS.iter().any(|it| it.stacks == Some(view));
    let stacks = StackView::value_variants().iter().copied().filter(|it| !has_table(*it));
    stacks.map(View::Stacks).chain(TABLE_VIEWS.iter().map(View::Table)).collect()
});

impl ValueEnum for View {
    fn value_variants<'a>() -> &'a [Self] {
        &NAMED_VIEWS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Overview => None,
            Self::Stacks(view) => {
                let value = view.to_possible_value()?;
                let help = format!("Stacks: {}", value.get_help()?);
                Some(value.help(help))
            }
            Self::Table(view) => {
                Some(PossibleValue::new(view.name).help(format!("Table: {}", view.help)))
            }
        }
    }
}
