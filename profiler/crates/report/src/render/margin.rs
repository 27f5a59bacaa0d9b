//! A time with its margin.

use hotwait_text::duration;

/// "41.0 ±2.3 s", or just the time where its margin is too small for its last digit.
pub fn with_margin(us: u64, margin_us: u64) -> String {
    let shown = duration(us.saturating_mul(1000));
    let Some((value, unit)) = shown.split_once(' ') else { return shown };
    let unit_us = match unit {
        "s" => 1e6,
        "ms" => 1e3,
        _ => 1.0,
    };
    let decimals = value.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let margin = format!("{:.decimals$}", margin_us as f64 / unit_us);
    if margin.trim_matches(['0', '.']).is_empty() {
        shown
    } else {
        format!("{value} ±{margin} {unit}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_margin_shows_where_it_reaches_the_last_digit() {
        assert_eq!(with_margin(41_000_000, 2_300_000), "41.0 ±2.3 s");
        assert_eq!(with_margin(41_000_000, 40_000), "41.0 s");
        assert_eq!(with_margin(999_600, 100_000), "1.00 ±0.10 s");
        assert_eq!(with_margin(120_000, 10_000), "120 ±10 ms");
        assert_eq!(with_margin(0, 0), "0");
    }
}
