//! Following x86-64's code, whose instructions can only be told apart along its paths.

use super::height::Height;
use crate::common::table::{Rule, RuleKind};
use crate::unwind::analysis::MIN_GAP_BYTES;
use crate::unwind::eh_frame::Function;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// `mov $SYS_rt_sigreturn, %rax; syscall`
const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

#[derive(Clone, Copy)]
struct Seen {
    end: u64,
    rule: Rule,
    function: usize,
}

struct Gap<'a> {
    decoder: Decoder<'a>,
    addresses: Range<u64>,
    /// Where functions are sure to start: their symbols say so, or something calls them.
    entries: BTreeSet<u64>,
    /// Those of them that never return.
    dead_ends: BTreeSet<u64>,
    seen: BTreeMap<u64, Seen>,
    /// For each function, its stack at a jump through a table, whose targets no path reaches.
    switches: Vec<Option<Height>>,
    /// Instructions that may yet be followed. Code that is tried again and again runs this out.
    fuel: usize,
}

/// `entries` are those that have symbols.
pub fn analyse(
    code: &[u8],
    start: u64,
    mut entries: BTreeSet<u64>,
    entry_point: u64,
) -> Vec<Function> {
    let decoder = || Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    let addresses = start..start + code.len() as u64;
    let mut pointed_at = BTreeSet::new();
    for instruction in decoder() {
        if instruction.is_call_near() {
            entries.insert(instruction.near_branch_target());
        } else if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
        {
            pointed_at.insert(instruction.ip_rel_memory_address());
        }
    }
    let (dead_ends, seen, switches) = (dead_ends(decoder(), &entries), BTreeMap::new(), Vec::new());
    let mut gap = Gap {
        decoder: decoder(),
        addresses,
        entries,
        dead_ends,
        seen,
        switches,
        fuel: 4 * code.len(),
    };
    for (address, bytes) in (start..).zip(code.windows(SIGNAL_RETURN.len())) {
        if bytes == SIGNAL_RETURN {
            // A caller's rule is looked up one byte before its return address.
            let (end, rule) = (address + bytes.len() as u64, Rule::of_kind(RuleKind::Signal));
            gap.seen.insert(address.saturating_sub(1), Seen { end, rule, function: usize::MAX });
        }
    }
    gap.try_function(entry_point, Height::ROOT, true, None);
    for entry in gap.entries.range(gap.addresses.clone()).copied().collect::<Vec<_>>() {
        gap.try_function(entry, Height::ENTRY, true, None);
    }
    gap.fill_holes(&pointed_at);
    for (address, bytes) in (start..).zip(code.windows(8)) {
        // syscall; test %eax, %eax; jnz parent; xor %ebp, %ebp
        if matches!(bytes, [0x0f, 0x05, 0x85, 0xc0, 0x75, _, 0x31, 0xed]) {
            gap.seen
                .range_mut(address..address + 8)
                .for_each(|(_, seen)| seen.rule.kind = RuleKind::Clone);
        }
    }
    gap.functions()
}

/// The entries from which no instruction up to the next entry returns or jumps away.
fn dead_ends(decoder: Decoder, entries: &BTreeSet<u64>) -> BTreeSet<u64> {
    let mut found = BTreeSet::new();
    let mut function = 0..0;
    for instruction in decoder {
        if entries.contains(&instruction.ip()) {
            function = instruction.ip()
                ..entries.range(instruction.next_ip()..).next().copied().unwrap_or(u64::MAX);
            found.insert(function.start);
        }
        let leaves = match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => true,
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                !function.contains(&instruction.near_branch_target())
            }
            _ => false,
        };
        if leaves {
            found.remove(&function.start);
        }
    }
    found
}

impl Gap<'_> {
    /// Whether what follows a call is its own function's. Beyond padding there may be a loop of
    /// its own or another function, and a prologue is always another's.
    fn goes_on_after(&mut self, call: &Instruction, crosses_padding: bool) -> bool {
        let mut following =
            std::iter::successors(Some(*call), |last| self.decode(last.next_ip())).skip(1);
        let next = following.find(|instruction| instruction.mnemonic() != Mnemonic::Nop);
        let is_another = |next: Instruction| {
            next.ip() != call.next_ip() && (next.mnemonic() == Mnemonic::Push || !crosses_padding)
        };
        !next.is_none_or(is_another) && !self.dead_ends.contains(&call.near_branch_target())
    }

    fn decode(&mut self, address: u64) -> Option<Instruction> {
        self.fuel = self.fuel.checked_sub(1)?;
        self.decoder.set_position(address.checked_sub(self.addresses.start)? as usize).ok()?;
        self.decoder.set_ip(address);
        Some(self.decoder.decode()).filter(|instruction| !instruction.is_invalid())
    }

    fn covering(&self, address: u64) -> Option<Seen> {
        self.seen
            .range(..=address)
            .next_back()
            .map(|(_, seen)| *seen)
            .filter(|seen| address < seen.end)
    }

    /// Code that no path reached is a case of a switch, or a function that is called by pointer.
    fn fill_holes(&mut self, pointed_at: &BTreeSet<u64>) {
        let (mut address, mut before) = (self.addresses.start, None);
        // After a failure, the next thing to try is what follows the end of a block.
        let mut is_block_start = true;
        while address < self.addresses.end {
            if let Some(seen) = self.covering(address) {
                (address, before, is_block_start) = (seen.end, Some(seen.function), true);
                continue;
            }
            let Some(instruction) = self.decode(address) else {
                (address, is_block_start) = (address + 1, false);
                continue;
            };
            if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                address = instruction.next_ip();
                continue;
            }
            let switch = before.and_then(|function| *self.switches.get(function)?);
            let is_found = is_block_start
                && (switch.is_some_and(|height| self.try_function(address, height, false, before))
                    || self.try_function(
                        address,
                        Height::ENTRY,
                        pointed_at.contains(&address),
                        None,
                    ));
            if !is_found {
                address = instruction.next_ip();
                is_block_start = matches!(
                    instruction.flow_control(),
                    FlowControl::Return | FlowControl::UnconditionalBranch
                );
            }
        }
    }

    /// Follows every path from `start`, and keeps what it finds if that holds together. Unless the
    /// start is `known`, some path must also confirm the height that was assumed there.
    fn try_function(
        &mut self,
        start: u64,
        height: Height,
        known: bool,
        part_of: Option<usize>,
    ) -> bool {
        [true, false].into_iter().any(|crosses| self.follow(start, height, known, part_of, crosses))
    }

    fn follow(
        &mut self,
        start: u64,
        height: Height,
        known: bool,
        part_of: Option<usize>,
        crosses_padding: bool,
    ) -> bool {
        if !self.addresses.contains(&start) || self.covering(start).is_some() {
            return false;
        }
        let function = part_of.unwrap_or(self.switches.len());
        let (mut found, mut switch, mut is_confirmed) =
            (FxHashMap::<u64, Seen>::default(), None, known);
        // A call may never return, so what follows one is tried last, and may disagree.
        let (mut paths, mut after_calls) = (vec![(start, height)], Vec::new());
        while let Some((is_sure, (address, height))) = paths
            .pop()
            .map(|path| (true, path))
            .or_else(|| after_calls.pop().map(|path| (false, path)))
        {
            let Some(rule) = height.rule() else { return false };
            let earlier = self.covering(address);
            if let Some(seen) = earlier.or_else(|| found.get(&address).copied()) {
                if seen.rule != rule && is_sure && !height.is_root() {
                    return false;
                }
                is_confirmed |= earlier.is_some() && seen.rule == rule;
                continue;
            }
            if !self.addresses.contains(&address)
                || address != start && self.entries.contains(&address)
            {
                // A tail call, or the end of a function whose last call doesn't return.
                is_confirmed |=
                    is_sure && height == Height::ENTRY && self.entries.contains(&address);
                continue;
            }
            let Some(instruction) = self.decode(address) else { return false };
            found.insert(address, Seen { end: instruction.next_ip(), rule, function });
            let next = (instruction.next_ip(), height.after(&instruction));
            let target = (instruction.near_branch_target(), next.1);
            match instruction.flow_control() {
                FlowControl::Return if !height.can_return() => return false,
                FlowControl::Return => is_confirmed = true,
                FlowControl::IndirectBranch => {
                    switch = switch.or(Some(height).filter(|it| !it.can_return()))
                }
                FlowControl::UnconditionalBranch => paths.push(target),
                FlowControl::ConditionalBranch => paths.extend([target, next]),
                FlowControl::Call | FlowControl::IndirectCall => {
                    after_calls
                        .extend(self.goes_on_after(&instruction, crosses_padding).then_some(next));
                }
                FlowControl::Exception | FlowControl::Interrupt => {}
                _ if instruction.mnemonic() == Mnemonic::Hlt => {}
                _ => (if is_sure { &mut paths } else { &mut after_calls }).push(next),
            }
        }
        if is_confirmed {
            self.seen.extend(found);
            self.switches.extend(part_of.is_none().then_some(switch));
        }
        is_confirmed
    }

    fn functions(&self) -> Vec<Function> {
        let mut pieces: Vec<(usize, Function)> = Vec::new();
        for (address, Seen { end, rule, function }) in &self.seen {
            match pieces.last_mut() {
                Some((_, piece)) if *address < piece.addresses.end => {}
                // The padding inside a function is passed over; anything longer is a hole.
                Some((owner, piece))
                    if owner == function && *address - piece.addresses.end < MIN_GAP_BYTES =>
                {
                    piece.rules.extend(
                        (*address > piece.addresses.end)
                            .then_some((piece.addresses.end, Rule::FRAME_POINTER)),
                    );
                    piece.rules.push((*address, *rule));
                    piece.addresses.end = *end;
                }
                _ => pieces.push((
                    *function,
                    Function { addresses: *address..*end, rules: vec![(*address, *rule)] },
                )),
            }
        }
        pieces.into_iter().map(|(_, piece)| piece).collect()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::common::table::Register;
    use crate::elf::{Elf, Reader};
    use crate::unwind::analysis::undescribed_functions;
    use crate::unwind::eh_frame::CallFrames;

    fn rule_at(functions: &[Function], address: u64) -> Option<Rule> {
        let function =
            functions[..functions.partition_point(|it| it.addresses.start <= address)].last()?;
        let (_, rule) = function.rules.iter().rfind(|(from, _)| *from <= address)?;
        Some(*rule)
            .filter(|rule| function.addresses.contains(&address) && *rule != Rule::FRAME_POINTER)
    }

    /// The compiler's own description is the truth for the same code with that left unread.
    #[test]
    fn it_agrees_with_the_c_librarys_unwind_data() {
        let (_, regions) = crate::process::procfs::regions(std::process::id()).unwrap();
        let libc = regions.iter().find(|it| it.path.to_string_lossy().contains("libc.so")).unwrap();
        let file = std::fs::File::open(&libc.path).unwrap();
        let data = Reader::cached(&file);
        let elf = Elf::parse(&data).unwrap();
        let mut analysed = undescribed_functions(&elf, &[]);
        analysed.sort_by_key(|function| function.addresses.start);
        let (mut described, mut answered, mut wrong) = (0, 0, Vec::new());
        for function in CallFrames::of(&elf).unwrap().functions() {
            for (address, truth) in function.rules {
                if truth.kind != RuleKind::Offset || truth.base != Register::RSP {
                    continue;
                }
                described += 1;
                if let Some(rule) =
                    rule_at(&analysed, address).filter(|rule| rule.base == Register::RSP)
                {
                    answered += 1;
                    wrong.extend(
                        ((rule.kind, rule.offset) != (truth.kind, truth.offset)).then_some(address),
                    );
                }
            }
        }
        assert!(answered > described * 8 / 10, "{answered} of {described}");
        assert!(wrong.len() < answered / 200, "{} of {answered}: {wrong:x?}", wrong.len());
    }

    #[test]
    fn a_function_whose_return_disagrees_is_not_believed() {
        let (push_rbx, pop_rbx, ret) = (0x53, 0x5b, 0xc3);
        let offsets = |code: &[u8]| {
            let found = analyse(code, 0x1000, [0x1000].into(), 0);
            (0x1000..0x1000 + code.len() as u64)
                .map(|at| rule_at(&found, at).map(|it| it.offset))
                .collect::<Vec<_>>()
        };
        assert_eq!(offsets(&[push_rbx, pop_rbx, ret]), [Some(8), Some(16), Some(8)]);
        assert_eq!(offsets(&[push_rbx, ret]), [None, None]);
    }
}
