//! `hotwait diff`: two profiles side by side, in any stack view.

mod call_sites;
mod comparison;
mod differences;
mod json;
mod pair;
mod text;

pub use comparison::Comparison;
pub use differences::differences;
pub(crate) use pair::Pair;
