//! A comparison as text.

use super::call_sites::CallSiteChange;
use super::comparison::Comparison;
use super::pair::Pair;
use crate::model::{StackView, Unit};
use crate::render::{Screen, Table};
use hotwait_text::thousands;
use std::io::{self, Write};

const MAX_ROWS: usize = 25;
const MAX_CALL_SITES: usize = 10;

impl Comparison {
    /// How the total has changed, in a sentence.
    pub fn verdict(&self) -> String {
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
        format!("{title}: {verdict}.")
    }

    pub fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        screen.write_wrapped(&self.verdict(), out)?;
        // The functions of a wait are mostly the C library's, and their time includes idle waits.
        if matches!(self.view, StackView::Wall | StackView::Causes) {
            self.write_functions(screen, out)?;
            self.write_call_sites(screen, out)
        } else {
            self.write_call_sites(screen, out)?;
            self.write_functions(screen, out)
        }
    }

    fn write_call_sites(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let unit = self.unit;
        let row = |it: &CallSiteChange| {
            let shown = |ns| if ns == 0 { "-".to_owned() } else { unit.show(ns) };
            let noise = if it.typical.is_noise() && it.typical.change_ns() > 0 { "~" } else { "" };
            vec![
                change(it.total, unit),
                it.total.ns.map(|ns| unit.show(ns)).join(" → "),
                it.counts
                    .map(|count| {
                        format!("{}{}", if it.is_of_tasks { "≥" } else { "" }, thousands(count))
                    })
                    .join(" → "),
                format!("{noise}{}", it.typical.ns.map(shown).join(" → ")),
                format!("{}{}", it.kind.name(), if it.is_idle { ", idle" } else { "" }),
                it.comm.clone(),
                it.place.clone().unwrap_or_default(),
            ]
        };
        let mut table = Table::new(&[
            ">CHANGE",
            ">STALLED???",
            ">COUNT??",
            ">EACH",
            "KIND?",
            "PROCESS",
            "WHERE",
        ]);
        table.add_some(self.call_sites.iter().map(row), MAX_CALL_SITES);
        table.write_on(
            screen,
            "Stalls by call site (~ marks a change within the sampling noise)",
            out,
        )
    }

    fn write_functions(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let unit = self.unit;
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
        table.add_some(self.functions_by_own_change().into_iter().map(row), MAX_ROWS);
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
