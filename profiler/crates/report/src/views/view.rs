//! What a view is.

use super::request::Request;
use crate::model::{Partial, StackView};
use crate::render::{Screen, write_json};
use serde::Serialize;
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub enum View {
    /// Everything that was recorded. It has no name: it is what a report is without `--view`.
    Overview,
    Stacks(StackView),
    Table(&'static TableView),
}

impl View {
    /// What a format that draws stacks shows of it.
    pub fn stacks(self) -> Option<StackView> {
        match self {
            Self::Overview => None,
            Self::Stacks(stacks) => Some(stacks),
            Self::Table(table) => table.stacks,
        }
    }

    /// Whether stacks alone can give it.
    pub fn takes_folded_text(self) -> bool {
        match self {
            Self::Overview | Self::Stacks(_) => true,
            Self::Table(table) => table.takes_folded_text || table.stacks.is_some(),
        }
    }
}

/// A flag that only some views take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewFlag {
    Of,
    Source,
    Step,
}

pub struct TableView {
    /// As `--view` takes it.
    pub name: &'static str,
    pub help: &'static str,
    pub build: fn(&Request) -> Box<dyn TableData>,
    pub flags: &'static [ViewFlag],
    /// The stack view of the same name, which it gives way to where there can be no table.
    pub stacks: Option<StackView>,
    /// The table that the HTML report opens with. Without one, that format is refused.
    pub html_table: Option<&'static str>,
    pub takes_folded_text: bool,
}

impl TableView {
    pub const fn new(
        name: &'static str,
        help: &'static str,
        build: fn(&Request) -> Box<dyn TableData>,
    ) -> Self {
        Self {
            name,
            help,
            build,
            flags: &[],
            stacks: None,
            html_table: None,
            takes_folded_text: false,
        }
    }
}

/// A table's figures. Their fields in JSON are released: add to them, and never change them.
pub trait TableData: WriteJson {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()>;

    /// Why the figures may be too low.
    fn partial(&self) -> Option<&Partial> {
        None
    }
}

/// `Serialize`, for use through `dyn`.
pub trait WriteJson {
    fn write_json(&self, out: &mut dyn Write) -> io::Result<()>;
}

impl<T: Serialize> WriteJson for T {
    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write_json(self, out)
    }
}
