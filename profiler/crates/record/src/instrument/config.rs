//! What the user wants probed.

use hotwait_symbolize::Pattern;

#[derive(Clone)]
pub struct Config {
    pub allocations: bool,
    pub patterns: Vec<Pattern>,
}
