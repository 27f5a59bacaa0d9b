//! The `processes` view: the tree, each process's times, how much ran beside it, and the critical path.

mod critical_path;
mod figures;
mod text;

use super::request::Request;
use super::view::{TableData, TableView};
use figures::ProcessTree;
pub use figures::command_lines;
pub use text::critical_path_sentence;

pub const VIEW: TableView = TableView {
    html_table: Some("processes"),
    ..TableView::new(
        "processes",
        "The tree of processes, with their times and a command's critical path",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    request.explain_if_no_threads();
    Box::new(ProcessTree::of(request.profile))
}
