//! Following arm64's code. Its instructions all have one size, so each is simply given its rule.

use super::known::{SIGNAL_RETURN, signal_return};
use super::stack_state::StackState;
use crate::elf::code;
use crate::elf::code::{Flow, arm64_flow};
use crate::unwind::eh_frame::Function;
use hotwait_common::table::{Rule, RuleKind};
use std::collections::{BTreeMap, BTreeSet};

const NOP: u32 = 0xd503_201f;

/// `entries` are those that have symbols.
pub fn analyse(
    code: &[u8],
    start: u64,
    mut entries: BTreeSet<u64>,
    entry_point: u64,
) -> Vec<Function> {
    let words: Vec<(u64, u32)> = code::words(code, start).collect();
    entries.extend(words.iter().filter_map(|(address, word)| match arm64_flow(*address, *word) {
        Flow::Call(target) => target,
        _ => None,
    }));
    let returns = words.windows(2).filter(|pair| [pair[0].1, pair[1].1] == SIGNAL_RETURN);
    let mut functions: Vec<Function> = returns.map(|pair| signal_return(pair[0].0)).collect();
    entries.extend(
        functions.iter().flat_map(|it| [it.addresses.start.saturating_sub(3), it.addresses.end]),
    );
    entries.insert(entry_point);
    for mut rest in words.chunk_by(|_, (address, _)| !entries.contains(address)) {
        if rest[0].0 == entry_point {
            functions.push(Function::with_rule(
                entry_point..end_of(rest),
                Rule::of_kind(RuleKind::Root),
            ));
            continue;
        }
        // What lies behind a function's last path is one that is called by pointer.
        while let Some(function) = follow(rest) {
            let after = rest.partition_point(|(address, _)| *address < function.addresses.end);
            let padding =
                rest[after..].iter().take_while(|(_, word)| [NOP, 0].contains(word)).count();
            rest = &rest[after + padding..];
            functions.push(function);
        }
    }
    functions
}

fn end_of(words: &[(u64, u32)]) -> u64 {
    words.last().map_or(0, |(address, _)| address.saturating_add(4))
}

/// The function that starts at the first word.
fn follow(words: &[(u64, u32)]) -> Option<Function> {
    let start = words.first()?.0;
    let (mut rules, mut switch) = (BTreeMap::<u64, Rule>::new(), None);
    // A call may never return, so what follows one is tried last, and may disagree.
    let (mut paths, mut after_calls) = (vec![(start, StackState::ENTRY)], Vec::new());
    // The cases of a switch, which no path reaches.
    let mut cases = words.iter().map(|(address, _)| *address);
    loop {
        let next =
            paths.pop().map(|it| (true, it)).or_else(|| after_calls.pop().map(|it| (false, it)));
        let next = next.or_else(|| {
            Some((
                false,
                switch.map(|height| {
                    cases.find(|it| !rules.contains_key(it)).map(|it| (it, height))
                })??,
            ))
        });
        let Some((is_sure, (address, height))) = next else { break };
        let Some((_, word)) = words.get(address.wrapping_sub(start) as usize / 4) else { continue };
        let rule = height.rule()?;
        if let Some(known) = rules.get(&address) {
            (*known == rule || !is_sure).then_some(())?;
            continue;
        }
        rules.insert(address, rule);
        let (after, later) =
            (height.after(*word), if is_sure { &mut paths } else { &mut after_calls });
        let following = (address.wrapping_add(4), after);
        match arm64_flow(address, *word) {
            Flow::Return => height.can_return().then_some(())?,
            Flow::Call(_) => height.can_call().then(|| after_calls.push(following))?,
            Flow::Jump(None) => switch = switch.or(Some(height).filter(|it| !it.can_return())),
            Flow::Jump(Some(target)) => later.push((target, after)),
            Flow::Branch(target) => later.extend([(target, after), following]),
            Flow::Next => later.push(following),
            Flow::Stop => {}
        }
    }
    let end = rules.last_key_value()?.0.checked_add(4)?;
    let rule = |address| (address, rules.get(&address).copied().unwrap_or(Rule::FRAME_POINTER));
    Some(Function { addresses: start..end, rules: (start..end).step_by(4).map(rule).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_common::arch::Register;

    fn rules(words: &[u32]) -> Vec<(RuleKind, Register, i32)> {
        let functions = analyse(bytemuck::cast_slice(words), 0x1000, [0x1000].into(), 0);
        functions
            .iter()
            .flat_map(|it| &it.rules)
            .map(|(_, rule)| (rule.kind, rule.base, rule.offset))
            .collect()
    }

    #[test]
    fn a_frame_is_followed_in_and_out_and_a_wrong_return_is_not_believed() {
        let (push, point, call, pop, ret) =
            (0xa9be_7bfd, 0x9100_03fd, 0xd63f_0000, 0xa8c2_7bfd, 0xd65f_03c0);
        let entry = (RuleKind::ReturnInRegister, Register::SP, 0);
        let framed = (RuleKind::Offset, Register::X29, 32);
        assert_eq!(
            rules(&[push, point, call, pop, ret]),
            [entry, (RuleKind::Offset, Register::SP, 32), framed, framed, entry]
        );
        assert_eq!(rules(&[push, ret]), []);
    }
}
