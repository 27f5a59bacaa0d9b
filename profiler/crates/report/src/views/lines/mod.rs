//! The `lines` view: the weight of each line of source.

mod figures;
mod source;
mod text;

use super::request::Request;
use super::view::{TableData, TableView, ViewFlag};
pub use figures::{Lines, built_unix_ns};
pub use source::SourceTexts;

pub const VIEW: TableView = TableView {
    flags: &[ViewFlag::Of, ViewFlag::Source],
    html_table: Some("lines"),
    ..TableView::new("lines", "Each line of source, by self weight", build)
};

fn build(request: &Request) -> Box<dyn TableData> {
    let view = request.stack_view();
    let mut table = Lines::of(request.profile, view);
    request.warn_if_no_causes(view);
    request.explain_if_empty(table.exact.1 == 0, view);
    if let Some(read) = request.read_source {
        let mut sources = SourceTexts::default();
        for line in &mut table.lines {
            let source = sources.read(&line.path, line.built_unix_ns, read);
            line.text = source.and_then(|it| it.lines.get(line.line as usize - 1)).cloned();
        }
        table.sources = Some(sources);
    }
    Box::new(table)
}
