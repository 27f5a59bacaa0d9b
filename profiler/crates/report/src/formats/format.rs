//! What a format is, and which of its writers a view gets.

use crate::model::{Profile, StackView};
use crate::render::Screen;
use crate::views::diff::Comparison;
use crate::views::{Request, TableData, TableView, View};
use std::io::{self, Write};

/// A format has a writer for each kind of view that it can show, and no other can be asked of it.
#[derive(Clone, Copy)]
pub struct Format {
    /// As `--format` takes it.
    pub name: &'static str,
    /// That of a file which `-o` writes in this format.
    pub extension: Option<&'static str>,
    /// It is not for a terminal.
    pub is_binary: bool,
    /// Whether `record -o` takes its extension to ask for a report beside the capture.
    pub follows_recording: bool,
    /// Whether it takes `--source` with any view.
    pub quotes_source: bool,
    pub(super) stacks: WriteStacks,
    pub(super) overview: Option<WriteOverview>,
    pub(super) tables: Tables,
    pub diff: Option<WriteDiff>,
}

type WriteOverview = fn(&Request, &mut dyn Write) -> io::Result<()>;
type WriteStacks = fn(&Request, StackView, &mut dyn Write) -> io::Result<()>;
type WriteDiff = fn(&DiffRequest, &mut dyn Write) -> io::Result<()>;
/// Writes one view in one format.
pub type Writer = Box<dyn Fn(&Request, &mut dyn Write) -> io::Result<()>>;

#[derive(Clone, Copy)]
pub(super) enum Tables {
    None,
    /// It writes the figures of any.
    All(fn(&Request, &dyn TableData, &mut dyn Write) -> io::Result<()>),
    /// It has its own, and opens with the one that is a view's `html_table`.
    Own(fn(&Request, &TableView, &mut dyn Write) -> io::Result<()>),
}

pub struct DiffRequest<'a> {
    pub comparison: &'a Comparison,
    pub profiles: [&'a Profile; 2],
    /// Those that say how both were read, each with its value.
    pub flags: &'a [String],
    pub warnings: &'a [String],
    pub screen: Screen,
}

impl Format {
    /// One that has only stack views.
    pub(super) const fn new(name: &'static str, stacks: WriteStacks) -> Self {
        Self {
            name,
            extension: None,
            is_binary: false,
            follows_recording: false,
            quotes_source: false,
            stacks,
            overview: None,
            tables: Tables::None,
            diff: None,
        }
    }

    /// The overview if it has one, or else these stacks.
    pub fn default_view(self, stacks: StackView) -> View {
        if self.overview.is_some() { View::Overview } else { View::Stacks(stacks) }
    }

    /// `None` if it can't show the view.
    pub fn writer(self, view: View) -> Option<Writer> {
        let stacks = self.stacks;
        Some(match (view, self.tables) {
            (View::Overview, _) => Box::new(self.overview?),
            (View::Table(table), Tables::All(write)) => {
                Box::new(move |request, out| match table.stacks {
                    Some(view) if request.profile.is_folded_only() => stacks(request, view, out),
                    _ => write(request, &*(table.build)(request), out),
                })
            }
            (View::Table(table), Tables::Own(write)) if table.html_table.is_some() => {
                Box::new(move |request, out| write(request, table, out))
            }
            (View::Stacks(_) | View::Table(_), _) => {
                let view = view.stacks()?;
                Box::new(move |request, out| stacks(request, view, out))
            }
        })
    }
}
