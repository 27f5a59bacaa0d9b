//! A chart in one line of text.

const HEIGHTS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The highest value fills its cell, unless it is under 1.
pub fn sparkline(values: impl Iterator<Item = f64> + Clone) -> String {
    let top = values.clone().fold(1.0, f64::max);
    values.map(|value| HEIGHTS[((value / top * 8.0).ceil() as usize).min(8)]).collect()
}
