//! A comparison as text.

use super::comparison::{Comparison, Pair};
use crate::model::Unit;
use crate::render::{Screen, Table};
use std::cmp::Reverse;
use std::io::{self, Write};

const MAX_ROWS: usize = 25;

impl Comparison {
    pub fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { unit, total, .. } = *self;
        let (title, before, after) =
            (self.view.title(), unit.show(total.ns[0]), unit.show_in_full(total.ns[1]));
        let verdict = match total.is_noise() {
            _ if self.is_normalized => {
                format!("{after}. The first profile is scaled to this total")
            }
            true => format!("{before} before, {after} after (within the sampling noise)"),
            false => {
                format!(
                    "{before} before, {after} after ({}, {})",
                    change(total, unit),
                    ratio(total)
                )
            }
        };
        screen.write_wrapped(&format!("{title}: {verdict}."), out)?;

        let mut functions: Vec<_> = self.functions.iter().collect();
        let beyond_noise = |pair: &Pair| if pair.is_noise() { 0 } else { pair.change_ns() };
        functions.sort_by_key(|(_, [own, total])| {
            Reverse((beyond_noise(own), beyond_noise(total), own.ns[1], total.ns[1]))
        });
        let row = |(name, [own, total]): &(String, [Pair; 2])| {
            let [before, after] = total.ns.map(|ns| unit.show(ns));
            vec![
                change(*own, unit),
                before,
                after,
                change(*total, unit),
                ratio(*total),
                name.clone(),
            ]
        };
        let mut table = Table::new(&[">SELF", ">BEFORE?", ">AFTER?", ">TOTAL", ">", "FUNCTION"]);
        table.add_some(functions.into_iter().map(row), MAX_ROWS);
        table.write_on(
            screen,
            "Changes by function (~ marks a change within the sampling noise)",
            out,
        )
    }
}

fn marks(pair: Pair) -> String {
    let noise = if pair.is_noise() { "~" } else { "" };
    format!("{noise}{}", if pair.ns[1] < pair.ns[0] { '-' } else { '+' })
}

fn change(pair: Pair, unit: Unit) -> String {
    if pair.change_ns() == 0 {
        "0".to_owned()
    } else {
        format!("{}{}", marks(pair), unit.show(pair.change_ns()))
    }
}

fn ratio(pair: Pair) -> String {
    match pair.ns {
        [before, after] if before == after => String::new(),
        [0, _] => "new".to_owned(),
        [_, 0] => "gone".to_owned(),
        [before, _] => {
            format!("{}{:.1}%", marks(pair), 100.0 * pair.change_ns() as f64 / before as f64)
        }
    }
}
