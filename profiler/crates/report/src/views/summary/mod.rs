//! The `summary` view: where each thread's time went, what each process used, and how far the
//! recording can be trusted.

mod figures;
mod text;

pub use figures::{Summary, ThreadRow};

use super::request::Request;
use super::view::{TableData, TableView};

pub const VIEW: TableView =
    TableView::new("summary", "Each thread's time, each process's usage, and what was lost", build);

fn build(request: &Request) -> Box<dyn TableData> {
    request.explain_if_no_threads();
    Box::new(Summary::of(request.profile))
}
