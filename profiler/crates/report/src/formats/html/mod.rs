//! The HTML report: one file that needs no network. It holds the events themselves, so that its script,
//! in `web/`, can give every figure for any selection of them.

mod causes;
mod diff;
mod events;
mod header;
mod measured;
mod page;
mod report;
mod symbols;
mod table;
mod thinning;
mod threads;
mod waits;

use super::format::{Format, Tables};
use crate::model::StackView;
use crate::views::Request;
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".html"),
    follows_recording: true,
    quotes_source: true,
    overview: Some(|request, out| write(request, None, None, out)),
    tables: Tables::Own(|request, table, out| {
        write(request, table.stacks.or(request.of), table.html_table, out)
    }),
    diff: Some(|request, out| page::write(&diff::Diff::of(request), page::DIFF, out)),
    ..Format::new("html", |request, view, out| write(request, Some(view), None, out))
};

/// It holds every view, and opens with these.
fn write(
    request: &Request,
    view: Option<StackView>,
    table: Option<&'static str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    page::write(&report::Report::of(request, view, table), page::REPORT, out)
}
