//! Assertions on figures and on JSON.

/// Asserts that a figure is within some percent of what the workload measured.
#[track_caller]
pub fn assert_near(what: &str, found: u64, truth: u64, percent: u64) {
    assert!(
        truth > 0 && found.abs_diff(truth) * 100 <= truth * percent,
        "{what} is {found}, not within {percent}% of {truth}"
    );
}

#[track_caller]
pub fn number(value: &serde_json::Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

/// The row of a list whose field has this text.
#[track_caller]
pub fn row<'a>(rows: &'a serde_json::Value, field: &str, text: &str) -> &'a serde_json::Value {
    list(rows)
        .iter()
        .find(|it| it[field] == text)
        .unwrap_or_else(|| panic!("no {text} in {rows:#}"))
}

#[track_caller]
pub fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}
