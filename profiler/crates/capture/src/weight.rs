//! Arithmetic on weights that can't overflow, whatever a capture holds.

/// Sums saturate, since a file can hold any number.
pub fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

/// `amount * part / whole`
pub fn scaled(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1)))
        .try_into()
        .unwrap_or(u64::MAX)
}
