//! Plain text, for people. Each view lays out its own tables.

use super::format::{Format, Tables};
use crate::model::StackView;
use crate::views::functions::Functions;
use crate::views::heading::heading;
use crate::views::overview::write_overview;
use crate::views::{Request, TableData};
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    overview: Some(write_overview),
    tables: Tables::All(write_table),
    diff: Some(|request, out| request.comparison.write_text(request.screen, out)),
    ..Format::new("text", write_stacks)
};

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    if view == StackView::Wall {
        request.warn_if_no_waits();
    }
    write_table(request, &Functions::requested(request, view), out)
}

fn write_table(request: &Request, table: &dyn TableData, out: &mut dyn Write) -> io::Result<()> {
    let screen = request.screen;
    writeln!(out, "{}", screen.wrap(&heading(request.profile), "  ").join("\n"))?;
    table.partial().iter().try_for_each(|it| screen.write_wrapped(&it.sentence(), out))?;
    table.write_text(screen, out)
}
