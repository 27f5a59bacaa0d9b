//! `hotwait diff`: two profiles side by side, in any stack view.

mod comparison;
mod differences;
mod json;
mod text;

pub use comparison::Comparison;
pub use differences::differences;
