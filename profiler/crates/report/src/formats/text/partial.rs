//! Marking the figures that may lack some of what happened.

use crate::model::partial::Partial;

/// Stands before each such total.
pub fn mark(partial: Option<&Partial>) -> &'static str {
    if partial.is_some() { "≥" } else { "" }
}

pub fn partial(partial: &Partial) -> String {
    format!("Partial figures: {}.", partial.explanation)
}
