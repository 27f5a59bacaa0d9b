//! `clone`, and the stubs of linkers.

use crate::elf::Elf;
use crate::elf::plt::Plt;
use crate::unwind::eh_frame::Function;
use hotwait_common::table::{Rule, RuleKind};
use std::ops::Range;

const SYSCALL: &[u8] = &[0x0f, 0x05];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub fn known_functions(elf: &Elf, described: &[Function]) -> Vec<Function> {
    let mut found: Vec<Function> =
        described.windows(2).filter_map(|pair| clone_tail(elf, pair)).collect();
    found.extend(Plt::all(elf).into_iter().filter_map(|plt| stubs(elf, plt.addresses)));
    found
}

/// glibc ends the description of `clone` before its system call, because the child's stack is
/// another. The child's own root follows at once.
fn clone_tail(elf: &Elf, pair: &[Function]) -> Option<Function> {
    let [parent, child] = pair else { return None };
    let gap = parent.addresses.end..child.addresses.start;
    child.rules.iter().find(|(_, rule)| rule.kind == RuleKind::Root)?;
    let (_, rule) = parent.rules.last().filter(|(_, rule)| rule.kind == RuleKind::Offset)?;
    if gap.end.checked_sub(gap.start)? > 32 || !elf.bytes(gap.clone())?.starts_with(SYSCALL) {
        return None;
    }
    Some(Function::with_rule(gap, Rule { kind: RuleKind::Clone, ..*rule }))
}

/// lld and mold describe no PLT. A stub only jumps, unless it is there to bind lazily.
fn stubs(elf: &Elf, plt: Range<u64>) -> Option<Function> {
    let jumps = Rule::of_kind(RuleKind::Offset);
    let code = elf.bytes(plt.start..plt.end.min(plt.start.saturating_add(32)))?;
    let pushed = |words: i32| Rule { offset: 8 + 8 * words, ..jumps };
    let rules = match code {
        // The common head pushes a second word after the stub's own.
        [0xff, 0x35, ..] => {
            let pushed_from = if code.get(16..20) == Some(ENDBR64) { 9 } else { 11 };
            let stub = Rule { addend: pushed_from, ..Rule::of_kind(RuleKind::Plt) };
            vec![(0, pushed(1)), (6, pushed(2)), (16, stub)]
        }
        // mold's stubs pass their index in r11, which its head pushes.
        [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, ..] => {
            vec![(0, jumps), (6, pushed(1)), (12, pushed(2)), (32, jumps)]
        }
        // Stubs that are bound before they run have no head.
        _ => vec![(0, jumps)],
    };
    let rules = rules.into_iter().map(|(at, rule)| (plt.start.saturating_add(at), rule)).collect();
    Some(Function { addresses: plt, rules })
}
