//! Rules for code that `.eh_frame` leaves out, but whose stack is known all the same.

use super::eh_frame::Function;
use super::{arm64, x86_64};
use crate::elf::{Architecture, Elf};
use hotwait_common::table::{Rule, RuleKind};
use object::LittleEndian as LE;
use object::read::elf::FileHeader;

/// ld.so's entry code is about half as long as this.
const ENTRY_CODE_BYTES: u64 = 128;

/// `described` is sorted. What is returned may overlap it, and then yields to it.
pub fn known_functions<'a>(elf: &'a Elf<'a>, described: &mut [Function]) -> Vec<Function> {
    let mut found = match elf.architecture {
        Architecture::X86_64 => x86_64::known_functions(elf, described),
        Architecture::Arm64 => arm64::known_functions(elf, described),
    };
    found.extend(entry_point(elf, described));
    found
}

/// ld.so's entry point has no description, and nothing called it.
fn entry_point(elf: &Elf, described: &[Function]) -> Option<Function> {
    let entry = Some(elf.header.e_entry(LE)).filter(|entry| *entry != 0)?;
    let next = described.iter().find(|function| function.addresses.end > entry)?.addresses.start;
    let end = next.min(entry.saturating_add(ENTRY_CODE_BYTES));
    Some(Function::with_rule(entry..end, Rule::of_kind(RuleKind::Root)))
}
