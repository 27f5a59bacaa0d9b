//! The `processes` view: the tree, each process's times, and how much ran beside it.

mod figures;
mod text;

use super::request::Request;
use super::view::{TableData, TableView};
use figures::ProcessTree;

pub const VIEW: TableView = TableView {
    html_table: Some("processes"),
    ..TableView::new("processes", "The tree of processes, with their times", build)
};

fn build(request: &Request) -> Box<dyn TableData> {
    request.explain_if_no_threads();
    Box::new(ProcessTree::of(request.profile))
}
