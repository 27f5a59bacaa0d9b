//! One executable's unwind table.

use super::eh_frame::{CallFrames, Function};
use super::{analysis, fibers, known};
use crate::elf::{Elf, Reader};
use hotwait_common::frame::CodeOffset;
use hotwait_common::table::{Row, Rule};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::ops::Range;

/// Each takes a pass over the rows, and a real file has a few.
const MAX_OVERRIDES: usize = 64;

/// Its rows start at offset 0, so every address has one, and number the table's own `rules`.
pub struct Table {
    pub rows: Vec<Row>,
    pub rules: Vec<Rule>,
}

/// What a language's runtime knows of a file's code.
#[derive(Default)]
pub struct RuntimeCode {
    pub functions: Vec<Function>,
    /// The runtime switches stacks in ways that instruction analysis can't follow.
    pub moves_stacks: bool,
}

impl Table {
    /// For a file of which nothing is known.
    pub fn blank() -> Self {
        Self::from_functions(&[], 0)
    }

    pub fn compile(file: &File, from_runtime: impl for<'a> Fn(&'a Elf<'a>) -> RuntimeCode) -> Self {
        let data = Reader::cached(file);
        let Ok(elf) = Elf::parse(&data) else { return Self::blank() };
        let mut functions =
            CallFrames::of(&elf).map(|frames| frames.functions()).unwrap_or_default();
        // Linkers leave the entries of discarded functions behind, at address 0.
        functions.retain(|function| {
            let is_code =
                elf.image.segment_at(function.addresses.start).is_some_and(|it| it.is_code);
            is_code && function.addresses.start != 0 && !function.addresses.is_empty()
        });
        functions.sort_by_key(|function| function.addresses.start);
        let runtime = from_runtime(&elf);
        add_where_free(&mut functions, runtime.functions);
        let known = known::known_functions(&elf, &mut functions);
        add_where_free(&mut functions, known);
        let roots = fibers::roots(&elf, &functions);
        let described: Vec<_> =
            functions.iter().map(|function| function.addresses.clone()).collect();
        if !runtime.moves_stacks {
            add_where_free(&mut functions, analysis::undescribed_functions(&elf, &described));
        }
        let mut table = Self::from_functions(&functions, elf.image.code_base);
        for (addresses, rule) in roots.into_iter().take(MAX_OVERRIDES) {
            table.overwrite(addresses, rule, elf.image.code_base);
        }
        table
    }

    fn overwrite(&mut self, addresses: Range<u64>, rule: Rule, code_base: u64) {
        let offset = |address: u64| address.checked_sub(code_base)?.try_into().ok().map(CodeOffset);
        let bounds = offset(addresses.start).zip(offset(addresses.end));
        let Some((start, end)) = bounds.filter(|(start, end)| start < end) else { return };
        let number = self.rules.iter().position(|it| *it == rule).unwrap_or_else(|| {
            self.rules.push(rule);
            self.rules.len() - 1
        });
        let first = self.rows.partition_point(|row| row.start < start);
        let last = self.rows.partition_point(|row| row.start <= end);
        let after = Row { start: end, ..self.rows[last - 1] };
        self.rows.splice(first..last, [Row { start, rule: number as u32 }, after]);
        self.rows.dedup_by_key(|row| row.rule);
    }

    /// `functions` is sorted. Of two that overlap, the first counts.
    fn from_functions(functions: &[Function], code_base: u64) -> Self {
        let mut table = Self { rows: Vec::new(), rules: Vec::new() };
        let mut numbers = FxHashMap::default();
        let mut add = |address: u64, rule: Rule| {
            let offset = address.checked_sub(code_base).and_then(|it| it.try_into().ok());
            let Some(start) = offset.map(CodeOffset) else { return };
            let rule = *numbers.entry(rule).or_insert_with(|| {
                table.rules.push(rule);
                table.rules.len() as u32 - 1
            });
            table.rows.pop_if(|last| last.start == start);
            if table.rows.last().is_none_or(|last| last.rule != rule) {
                table.rows.push(Row { start, rule });
            }
        };
        add(code_base, Rule::FRAME_POINTER);
        let mut reached = code_base;
        for Function { addresses, rules } in functions {
            if addresses.start < reached {
                continue;
            }
            for (address, rule) in rules {
                if (reached..addresses.end).contains(address) {
                    add(*address, *rule);
                    reached = *address;
                }
            }
            add(addresses.end, Rule::FRAME_POINTER);
            reached = addresses.end;
        }
        table
    }
}

/// Adds those of `more` that overlap none of the sorted `functions`.
fn add_where_free(functions: &mut Vec<Function>, mut more: Vec<Function>) {
    more.retain(|Function { addresses, .. }| {
        let before_end =
            &functions[..functions.partition_point(|it| it.addresses.start < addresses.end)];
        !addresses.is_empty()
            && before_end.last().is_none_or(|it| it.addresses.end <= addresses.start)
    });
    functions.append(&mut more);
    functions.sort_by_key(|function| function.addresses.start);
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_common::table::{ROW_BITS, RuleKind, Span, bisect};
    use proptest::prelude::*;
    use std::os::unix::fs::FileExt;

    fn look_up(table: &Table, offset: u32) -> Rule {
        let all = Span { first: 0, count: table.rows.len() as u32 };
        let index =
            bisect(all, ROW_BITS, |index| Some(table.rows[index as usize].start.0 <= offset));
        table.rules[table.rows[index.unwrap() as usize].rule as usize]
    }

    fn is_well_formed(table: &Table) -> bool {
        table.rows[0].start == CodeOffset(0)
            && table
                .rows
                .windows(2)
                .all(|pair| pair[0].start < pair[1].start && pair[0].rule != pair[1].rule)
    }

    #[test]
    fn a_real_program_has_the_rules_that_gimli_evaluates() {
        use gimli::UnwindSection;
        let file = File::open("/proc/self/exe").unwrap();
        let table = Table::compile(&file, |_| RuntimeCode::default());
        assert!(is_well_formed(&table));
        let data = Reader::cached(&file);
        let elf = Elf::parse(&data).unwrap();
        let section = elf.addresses_of(".eh_frame").unwrap();
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.start);
        let frames = gimli::EhFrame::new(elf.bytes(section).unwrap(), gimli::LittleEndian);
        let (mut context, mut entries, mut compared) =
            (gimli::UnwindContext::new(), frames.entries(&bases), 0);
        while let Some(entry) = entries.next().unwrap() {
            let gimli::CieOrFde::Fde(entry) = entry else { continue };
            let entry = entry.parse(gimli::EhFrame::cie_from_offset).unwrap();
            let mut rows = entry.rows(&frames, &bases, &mut context).unwrap();
            while let Some(row) = rows.next_row().unwrap() {
                let gimli::CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
                    continue;
                };
                let addresses = row.start_address()..row.end_address();
                for address in [addresses.clone().next(), addresses.last()].into_iter().flatten() {
                    let rule = look_up(&table, (address - elf.image.code_base) as u32);
                    if rule.kind != RuleKind::Root {
                        let base = hotwait_common::arch::register_from_dwarf(register.0).unwrap();
                        assert_eq!(
                            (rule.kind, rule.base, rule.offset.into()),
                            (RuleKind::Offset, base, *offset)
                        );
                        compared += 1;
                    }
                }
            }
        }
        assert!(compared > 10_000, "{compared}");
    }

    proptest! {
        #[test]
        fn a_lookup_finds_the_rule_that_was_given(
            shapes in prop::collection::vec((0u64..4, prop::collection::vec((1u64..5, 1i32..4), 1..5)), 0..12),
        ) {
            const BASE: u64 = 0x40_0000;
            let (mut expected, mut functions) = (Vec::new(), Vec::new());
            for (gap, rows) in shapes {
                expected.extend((0..gap).map(|_| Rule::FRAME_POINTER));
                let start = BASE + expected.len() as u64;
                let mut rules = Vec::new();
                for (length, words) in rows {
                    let rule = Rule { offset: 8 * words, ..Rule::of_kind(RuleKind::Offset) };
                    rules.push((BASE + expected.len() as u64, rule));
                    expected.extend((0..length).map(|_| rule));
                }
                functions.push(Function { addresses: start..BASE + expected.len() as u64, rules });
            }
            expected.push(Rule::FRAME_POINTER);
            let table = Table::from_functions(&functions, BASE);
            prop_assert!(is_well_formed(&table));
            for (offset, rule) in (0..).zip(expected) {
                prop_assert_eq!(look_up(&table, offset), rule);
            }
        }

        #[test]
        fn a_damaged_file_still_gives_a_sorted_table(damage in prop::collection::vec(any::<(u16, u8)>(), 1..40)) {
            let file = hotwait_sys::vdso::own_vdso().unwrap();
            let length = file.metadata().unwrap().len();
            for (place, byte) in damage {
                file.write_all_at(&[byte], u64::from(place) % length).unwrap();
            }
            prop_assert!(is_well_formed(&Table::compile(&file, |_| RuntimeCode::default())));
        }
    }
}
