//! The `stalls` view: waits by call site, with their causes; the longest ones; and blocked event loops.

mod chain;
mod figures;
mod longest;
mod text;

pub use figures::{StallGroup, Stalls};
pub use text::stall_table;

use super::request::Request;
use super::view::{TableData, TableView};

pub const VIEW: TableView = TableView {
    html_table: Some("stalls"),
    ..TableView::new(
        "stalls",
        "Waits by call site with their causes, the longest ones, and blocked event loops",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    request.warn_if_no_waits();
    request.explain_if_no_threads();
    Box::new(Stalls::of(request.profile))
}
