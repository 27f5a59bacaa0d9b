//! `clone`, the way back from a signal's handler, and the stubs of linkers.

use crate::elf::plt::{ARM64_HEAD, Plt};
use crate::elf::{Elf, Exports, code};
use crate::unwind::eh_frame::Function;
use hotwait_common::table::{Rule, RuleKind};
use std::ops::Range;

const SUPERVISOR_CALL: u32 = 0xd400_0001;
/// `mov x8, #SYS_rt_sigreturn`, and that call.
pub(super) const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, SUPERVISOR_CALL];
const MAX_CLONE_BYTES: u64 = 256;

pub fn known_functions<'a>(elf: &'a Elf<'a>, described: &mut [Function]) -> Vec<Function> {
    for index in 1..described.len() {
        if described[index].rules.iter().any(|(_, rule)| rule.kind == RuleKind::Root) {
            mark_clone(elf, &mut described[index - 1]);
        }
    }
    let stubs = Plt::all(elf).into_iter().filter_map(|plt| stubs(elf, plt.addresses));
    let in_vdso = Exports::of(elf).and_then(|it| it.find("__kernel_rt_sigreturn"));
    stubs.chain(in_vdso.map(|it| signal_return(it.start))).collect()
}

/// A caller's rule is looked up just before its return address, where there is a `nop` for that.
pub(super) fn signal_return(address: u64) -> Function {
    Function::with_rule(
        address.saturating_sub(1)..address.saturating_add(8),
        Rule::of_kind(RuleKind::Signal),
    )
}

/// The child runs its parent's code for a moment, on another stack. Its own root follows that code.
fn mark_clone(elf: &Elf, function: &mut Function) {
    let addresses = function.addresses.clone();
    let code =
        (addresses.end - addresses.start <= MAX_CLONE_BYTES).then(|| elf.bytes(addresses.clone()));
    let mut words = code::words(code.flatten().unwrap_or_default(), addresses.start);
    if let Some((call, _)) = words.find(|(_, word)| *word == SUPERVISOR_CALL)
        && function.rules.iter().all(|(_, rule)| *rule == Rule::ENTRY)
    {
        function.rules.push((call, Rule { kind: RuleKind::Clone, ..Rule::ENTRY }));
    }
}

/// A stub only jumps, but their common head makes room for two words.
fn stubs(elf: &Elf, addresses: Range<u64>) -> Option<Function> {
    let first = elf.bytes(addresses.start..addresses.start.checked_add(8)?)?;
    let push = code::words(first, addresses.start).find(|(_, word)| *word == ARM64_HEAD);
    let mut function = Function::with_rule(addresses.clone(), Rule::ENTRY);
    if let Some((address, _)) = push {
        let pushed = Rule { offset: 16, ..Rule::ENTRY };
        function
            .rules
            .extend([(address + 4, pushed), (addresses.start.saturating_add(32), Rule::ENTRY)]);
    }
    Some(function)
}
