//! What a view's weights count. Inside, they are all nanoseconds, or thousandths of an event or of a byte.

use super::arithmetic::micros;
use hotwait_text::{duration, size, thousands};
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    Samples,
    Time,
    Events,
    Bytes,
}

/// The inner weight of an event, a byte or a microsecond.
pub const ONE: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Unit {
    /// In a weight of 1.
    pub ns: u64,
    pub quantity: Quantity,
    /// Such text may have fractions, and doesn't say how much time a sample is.
    pub is_of_folded_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Weight {
    Whole(u64),
    Fractional(f64),
}

impl fmt::Display for Weight {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(weight) => weight.fmt(formatter),
            Self::Fractional(weight) => weight.fmt(formatter),
        }
    }
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self.quantity {
            Quantity::Samples => "samples",
            Quantity::Time => "microseconds",
            Quantity::Events => "events",
            Quantity::Bytes => "bytes",
        }
    }

    pub fn is_time(self) -> bool {
        self.quantity == Quantity::Time
            || self.quantity == Quantity::Samples && !self.is_of_folded_text
    }

    /// For people, with a noun where the figure has no unit.
    pub fn show_in_full(self, ns: u64) -> String {
        match (self.quantity, self.show(ns)) {
            (Quantity::Time | Quantity::Bytes, shown) => shown,
            (_, one) if one == "1" => format!("1 {}", self.name().trim_end_matches('s')),
            (_, shown) => format!("{shown} {}", self.name()),
        }
    }

    pub fn weight(self, ns: u64) -> Weight {
        if self.is_of_folded_text && !ns.is_multiple_of(self.ns) {
            Weight::Fractional(ns as f64 / self.ns as f64)
        } else {
            Weight::Whole(self.rounded(ns))
        }
    }

    pub fn rounded(self, ns: u64) -> u64 {
        ns.saturating_add(self.ns / 2) / self.ns
    }

    /// Rounds amounts to whole samples in turn, and carries what is left to the next. A time range that
    /// cuts many samples then neither loses them nor makes them up.
    pub fn rounder(self) -> impl FnMut(u64) -> u64 {
        let step =
            if self.quantity == Quantity::Samples && !self.is_of_folded_text { self.ns } else { 1 };
        let mut carried = step / 2;
        move |ns| {
            let all = carried.saturating_add(ns);
            carried = all % step;
            all - carried
        }
    }

    /// A unit that is whole in each of these amounts: this one, or for fractions a tenth of it, or less.
    pub fn divisor_for(self, amounts: impl Iterator<Item = u64>) -> u64 {
        amounts.filter(|_| self.is_of_folded_text).fold(1, |mut divisor, ns| {
            while !ns.is_multiple_of((self.ns / divisor).max(1)) {
                divisor *= 10;
            }
            divisor
        })
    }

    pub fn micros(self, ns: u64) -> Option<u64> {
        self.is_time().then(|| micros(ns))
    }

    /// For people.
    pub fn show(self, ns: u64) -> String {
        match self.weight(ns) {
            _ if self.quantity == Quantity::Time => duration(ns),
            _ if self.quantity == Quantity::Bytes => size(self.rounded(ns)),
            Weight::Whole(weight) => thousands(weight),
            Weight::Fractional(weight) if weight < 0.001 => weight.to_string(),
            Weight::Fractional(weight) => ((weight * 1e3).round() / 1e3).to_string(),
        }
    }
}
