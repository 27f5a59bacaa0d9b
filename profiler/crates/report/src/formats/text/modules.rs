//! The `modules` view.

use super::table::Table;
use crate::model::modules::{ModuleRow, Modules};
use hotwait_text::{percent, printable};
use std::io::{self, Write};

const MAX_ROWS: usize = 50;

pub fn modules(view: &Modules, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(&[">SELF", ">TOTAL", ">UNNAMED", "BUILD ID", "MODULE"]);
    let cells = |it: &ModuleRow| {
        let shares = [it.self_samples, it.total_samples, it.unnamed_samples]
            .map(|part| percent(part, view.samples));
        shares
            .into_iter()
            .chain([it.build_id.clone().unwrap_or("-".to_owned()), it.path.clone()])
            .collect()
    };
    table.add_some(view.modules.iter().map(cells), MAX_ROWS);
    table.write("Modules, by their share of the CPU samples", out)?;

    // Whatever was refused is shown, however few samples it has.
    let has_refusal = |it: &ModuleRow| it.candidates.iter().any(|it| it.verdict == "refused");
    let shown =
        view.modules.iter().enumerate().filter(|(nth, it)| *nth < MAX_ROWS || has_refusal(it));
    for (_, module) in shown.filter(|(_, it)| !it.candidates.is_empty()) {
        writeln!(out, "\n{}", printable(&module.path))?;
        for it in &module.candidates {
            let detail =
                if it.detail.is_empty() { String::new() } else { format!(": {}", it.detail) };
            writeln!(
                out,
                "  {}",
                printable(&format!("{:<8} {:<12} {}{detail}", it.verdict, it.origin, it.place))
            )?;
        }
    }
    Ok(())
}
