//! Following x86-64's code, whose instructions can only be told apart along its paths.

use super::backward;
use super::code::{Code, Flow};
use super::frame::{Cfa, Frame, SaveLocation, is_callee_saved};
use super::rule_map::{RuleEntry, RuleMap};
use super::stack_state::StackState;
use crate::unwind::eh_frame::Function;
use hotwait_common::table::{Rule, RuleKind, SavedAt};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// `mov $SYS_rt_sigreturn, %rax; syscall`
const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// The instructions of one function.
const MAX_VISITS: usize = 1 << 18;

/// Why the stack is taken to have some height at the start of some paths.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// A symbol or a call says that a function starts there.
    Entry,
    /// The gap's own code takes the address. Assembly does that with labels too.
    Pointer,
    /// None yet: some path must confirm it.
    Guess,
}

/// A function's stack, or `None` in a thread's first function, which has no caller.
type Stack = Option<StackState>;

struct Gap<'a> {
    code: Code<'a>,
    /// Where functions are sure to start: their symbols say so, or something calls them.
    entries: BTreeSet<u64>,
    /// Those of them that never return.
    dead_ends: FxHashSet<u64>,
    is_taken_outside: &'a dyn Fn(u64) -> bool,
    /// Then it is a whole program that was compiled without unwind data.
    has_entry_point: bool,
    found: RuleMap,
    /// For each function, its stack at a jump through a table, whose targets no path reaches.
    switches: Vec<Option<StackState>>,
    /// Addresses that are also reached with another height than their rule's, or an unknown one.
    disputed: Vec<u64>,
}

/// `entries` are those that have symbols. `is_taken_outside` says whether compiled code has a
/// pointer to an address, which is slow to find out.
pub fn analyse(
    bytes: &[u8],
    start: u64,
    mut entries: BTreeSet<u64>,
    entry_point: u64,
    is_taken_outside: &dyn Fn(u64) -> bool,
) -> Vec<Function> {
    let decoder = || Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
    let mut pointed_at = FxHashSet::default();
    for instruction in decoder() {
        if instruction.is_call_near() && Flow::of(&instruction) == Flow::Call {
            entries.insert(instruction.near_branch_target());
        } else if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
        {
            pointed_at.insert(instruction.ip_rel_memory_address());
        }
    }
    let code = Code::new(bytes, start);
    let mut gap = Gap {
        dead_ends: dead_ends(decoder(), &entries),
        entries,
        is_taken_outside,
        has_entry_point: code.addresses.contains(&entry_point),
        found: RuleMap::new(&code.addresses),
        switches: Vec::new(),
        disputed: Vec::new(),
        code,
    };
    for (address, bytes) in (start..).zip(bytes.windows(SIGNAL_RETURN.len())) {
        if bytes == SIGNAL_RETURN {
            // A caller's rule is looked up one byte before its return address.
            let addresses = address.saturating_sub(1)..address + bytes.len() as u64;
            gap.found.set(addresses, RuleEntry::special(RuleKind::Signal, usize::MAX));
        }
    }
    gap.try_function(entry_point, None, Evidence::Entry, None);
    for entry in gap.entries.range(gap.code.addresses.clone()).copied().collect::<Vec<_>>() {
        gap.try_function(entry, Some(StackState::ENTRY), Evidence::Entry, None);
    }
    gap.fill_holes(&pointed_at);
    let Gap { mut code, entries, mut found, switches, mut disputed, .. } = gap;
    disputed.extend(backward::fill_holes(&mut code, &entries, &mut found, switches.len()));
    withdraw(&mut code, &mut found, disputed);
    for (address, bytes) in (start..).zip(bytes.windows(8)) {
        // syscall; test %eax, %eax; jnz parent; xor %ebp, %ebp
        if matches!(bytes, [0x0f, 0x05, 0x85, 0xc0, 0x75, _, 0x31, 0xed]) {
            for byte in address..address + 8 {
                let Some(&seen) = found.at(byte) else { continue };
                let rule = Rule { kind: RuleKind::Clone, ..seen.rule };
                found.set(byte..byte + 1, RuleEntry { rule, ..seen });
            }
        }
    }
    found.functions()
}

/// Takes the rules from the floating code that these addresses lead to.
fn withdraw(code: &mut Code, found: &mut RuleMap, mut paths: Vec<u64>) {
    while let Some(address) = paths.pop() {
        let Some(&seen) = found.at(address).filter(|seen| seen.is_floating) else { continue };
        let Some(instruction) = code.decode(address) else { continue };
        found.set(
            address..instruction.next_ip(),
            RuleEntry::special(RuleKind::Unsupported, seen.function),
        );
        paths.extend(Flow::of(&instruction).successors(&instruction).into_iter().flatten());
    }
}

/// The entries from which no instruction up to the next entry returns, jumps away or runs into that.
fn dead_ends(decoder: Decoder, entries: &BTreeSet<u64>) -> FxHashSet<u64> {
    let mut found = FxHashSet::default();
    let (mut function, mut runs_on) = (0..0, false);
    let mut ahead = entries.iter().copied().peekable();
    for instruction in decoder {
        while ahead.next_if(|entry| *entry < instruction.ip()).is_some() {}
        if ahead.next_if_eq(&instruction.ip()).is_some() {
            if runs_on {
                found.remove(&function.start);
            }
            function = instruction.ip()..ahead.peek().copied().unwrap_or(u64::MAX);
            found.insert(function.start);
        }
        let flow = Flow::of(&instruction);
        let leaves = match flow {
            Flow::Return | Flow::IndirectJump => true,
            Flow::Jump | Flow::Branch => !function.contains(&instruction.near_branch_target()),
            _ => false,
        };
        if leaves {
            found.remove(&function.start);
        }
        if instruction.mnemonic() != Mnemonic::Nop {
            runs_on = matches!(flow, Flow::Next | Flow::Branch);
        }
    }
    found
}

/// Only a thread's first function may clear the frame pointer without saving it, or a helper in
/// assembly whose caller has saved it.
fn clears_frame_pointer(instruction: &Instruction, frame: Frame) -> bool {
    let operands = [instruction.op0_register(), instruction.op1_register()];
    instruction.mnemonic() == Mnemonic::Xor
        && operands.map(Register::full_register) == [Register::RBP; 2]
        && frame.rbp == SaveLocation::InRegister
}

impl Gap<'_> {
    /// Whether what follows a call is its own function's. Beyond padding there may be a loop of
    /// its own or another function, and a prologue is always another's.
    fn goes_on_after(&mut self, call: &Instruction, crosses_padding: bool) -> bool {
        let mut following =
            std::iter::successors(Some(*call), |last| self.code.decode(last.next_ip())).skip(1);
        let next = following.find(|instruction| instruction.mnemonic() != Mnemonic::Nop);
        let is_another = |next: Instruction| {
            next.ip() != call.next_ip() && (next.mnemonic() == Mnemonic::Push || !crosses_padding)
        };
        !next.is_none_or(is_another) && !self.dead_ends.contains(&call.near_branch_target())
    }

    /// Code that no path reached is a case of a switch, or a function that is called by pointer.
    fn fill_holes(&mut self, pointed_at: &FxHashSet<u64>) {
        let (mut address, mut before) = (self.code.addresses.start, None);
        // After a failure, the next thing to try is what follows the end of a block.
        let mut is_block_start = true;
        while let Some(hole) = self.found.next_hole(address) {
            if hole > address {
                before = self.found.at(hole - 1).map(|seen| seen.function);
                (address, is_block_start) = (hole, true);
            }
            let Some(instruction) = self.code.decode(address) else {
                (address, is_block_start) = (address + 1, false);
                continue;
            };
            if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                address = instruction.next_ip();
                continue;
            }
            let switch = before.and_then(|function| *self.switches.get(function)?);
            let evidence =
                if pointed_at.contains(&address) { Evidence::Pointer } else { Evidence::Guess };
            let is_found = is_block_start
                && (switch.is_some()
                    && self.try_function(address, switch, Evidence::Guess, before)
                    || self.try_function(address, Some(StackState::ENTRY), evidence, None));
            if !is_found {
                address = instruction.next_ip();
                is_block_start = matches!(
                    Flow::of(&instruction),
                    Flow::Return | Flow::Jump | Flow::IndirectJump
                );
            }
        }
    }

    /// Follows every path from `start`, and keeps what it finds if that holds together.
    fn try_function(
        &mut self,
        start: u64,
        stack: Stack,
        evidence: Evidence,
        part_of: Option<usize>,
    ) -> bool {
        if !self.code.addresses.contains(&start) || self.found.at(start).is_some() {
            return false;
        }
        let function = part_of.unwrap_or(self.switches.len());
        let Some(mut paths) = [true, false].into_iter().find_map(|crosses_padding| {
            let paths = self.follow(start, stack, function, crosses_padding)?;
            let is_believed = paths.is_confirmed && !paths.calls_unaligned
                || evidence == Evidence::Entry
                || evidence == Evidence::Pointer
                    && (self.has_entry_point || paths.saves || !paths.jumps_away)
                || part_of.is_none()
                    && (paths.jumps_away || paths.calls_unaligned)
                    && (self.is_taken_outside)(start);
            is_believed.then_some(paths)
        }) else {
            return false;
        };
        paths.mark_floating();
        let mut visits: Vec<_> = paths.visits.into_iter().collect();
        visits.sort_unstable_by_key(|(address, _)| *address);
        for (address, Visit { end, seen, during, .. }) in visits {
            self.found.set_instruction(address..end, seen, during);
        }
        self.disputed.extend(paths.disputed);
        self.switches.extend(part_of.is_none().then_some(paths.switch));
        true
    }

    /// `None` if the paths disagree.
    fn follow(
        &mut self,
        start: u64,
        stack: Stack,
        function: usize,
        crosses_padding: bool,
    ) -> Option<Paths> {
        let mut all = Paths::default();
        // One that is called becomes a root only as the child of `clone`.
        let mut may_be_root = !self.entries.contains(&start);
        // A call may never return, so what follows one is tried last, and may disagree.
        let (mut paths, mut after_calls) = (vec![(start, stack)], Vec::new());
        while let Some((is_sure, (address, stack))) = paths
            .pop()
            .map(|path| (true, path))
            .or_else(|| after_calls.pop().map(|path| (false, path)))
        {
            let seen = match stack {
                Some(height) => RuleEntry::new(height.frame()?, function),
                None => RuleEntry::special(RuleKind::Root, function),
            };
            let earlier = self.found.at(address);
            if let Some(known) = earlier.filter(|it| it.is_floating && it.function != function) {
                if is_sure || seen.frame != Some(Frame::ENTRY) {
                    all.disputed.extend((known.rule != seen.rule).then_some(address));
                    (all.jumps_away, all.may_float) = (true, true);
                }
                continue;
            }
            if let Some(known) = earlier.or_else(|| Some(&all.visits.get(&address)?.seen)) {
                if known.rule != seen.rule && is_sure && stack.is_some() {
                    return None;
                }
                // Any call that doesn't return may be followed by another function.
                let is_chance = !is_sure && seen.frame.is_some_and(|it| it.cfa == Cfa::ENTRY);
                if earlier.is_some() && known.rule == seen.rule && !is_chance {
                    all.is_confirmed = true;
                    all.may_float |= known.is_floating;
                    all.anchors.extend((!known.is_floating).then_some(address));
                }
                continue;
            }
            let is_entry = address != start && self.entries.contains(&address);
            if is_entry || !self.code.addresses.contains(&address) {
                // A tail call, or the end of a function whose last call doesn't return.
                if is_sure {
                    let is_tail_call = seen.frame == Some(Frame::ENTRY);
                    all.is_confirmed |= is_entry && is_tail_call;
                    all.jumps_away = true;
                    if is_tail_call { &mut all.anchors } else { &mut all.disputed }.push(address);
                }
                continue;
            }
            let instruction =
                self.code.decode(address).filter(|_| all.visits.len() < MAX_VISITS)?;
            let (flow, mut during) = (Flow::of(&instruction), None);
            let mut after = stack.map(|height| height.after(self.code.effects.of(&instruction)));
            match (flow, stack.zip(seen.frame)) {
                (Flow::Return, _) if !stack.is_some_and(StackState::can_return) => return None,
                (Flow::Return, _) => {
                    all.is_confirmed = true;
                    all.anchors.push(address);
                }
                (Flow::IndirectJump, _) => {
                    all.switch = all.switch.or(stack.filter(|it| !it.can_return()));
                    (all.jumps_away, all.may_float) = (true, true);
                }
                (Flow::Call, Some((height, frame))) => {
                    all.calls_unaligned |= !all.is_confirmed
                        && frame.cfa == Cfa::ENTRY
                        && instruction.is_call_near()
                        && !self.code.is_sure_to_return(&instruction);
                    may_be_root |= instruction.mnemonic() == Mnemonic::Syscall;
                    during = Some(self.code.rule_during(&instruction, frame));
                    after = Some(height.after_call(|register| {
                        is_callee_saved(register)
                            || register == frame.cfa.base()
                                && self.code.leaves_alone(&instruction, register)
                    }));
                }
                (_, Some((_, frame)))
                    if may_be_root && clears_frame_pointer(&instruction, frame) =>
                {
                    after = None;
                }
                _ => {}
            }
            all.saves |= seen.rule.fp == SavedAt::Cfa || seen.rule.rbx == SavedAt::Cfa;
            let successors = flow.successors(&instruction);
            all.visits
                .insert(address, Visit { end: instruction.next_ip(), seen, during, successors });
            let onward = successors.into_iter().flatten().map(|it| (it, after));
            match flow {
                Flow::Call if !self.goes_on_after(&instruction, crosses_padding) => {}
                Flow::Call => after_calls.extend(onward),
                Flow::Next if !is_sure => after_calls.extend(onward),
                _ => paths.extend(onward),
            }
        }
        Some(all)
    }
}

/// All that can be reached from one address.
#[derive(Default)]
struct Paths {
    visits: FxHashMap<u64, Visit>,
    switch: Option<StackState>,
    /// One of them ends where the height is known: at a return, or in code that has its rules.
    is_confirmed: bool,
    /// One of them ends in a jump whose target may be anywhere.
    jumps_away: bool,
    /// One of them saves the caller's registers, as a prologue does.
    saves: bool,
    /// One of them calls at a height that the convention forbids, and that call may not return. Then
    /// what follows may be any other code.
    calls_unaligned: bool,
    /// One of them ends in a jump through a register, or in floating code.
    may_float: bool,
    /// The addresses at which the height is known for certain.
    anchors: Vec<u64>,
    disputed: Vec<u64>,
}

struct Visit {
    end: u64,
    seen: RuleEntry,
    /// The rule while it calls.
    during: Option<Rule>,
    successors: [Option<u64>; 2],
}

impl Paths {
    fn mark_floating(&mut self) {
        if !self.may_float {
            return;
        }
        let mut edges = Vec::new();
        for (address, visit) in &mut self.visits {
            visit.seen.is_floating = visit.seen.frame.is_some();
            edges.extend(visit.successors.into_iter().flatten().map(|to| (to, *address)));
        }
        edges.sort_unstable();
        while let Some(anchor) = self.anchors.pop() {
            self.visits.entry(anchor).and_modify(|it| it.seen.is_floating = false);
            let into = &edges[edges.partition_point(|(to, _)| *to < anchor)..];
            for (_, from) in into.iter().take_while(|(to, _)| *to == anchor) {
                let visit = self.visits.get_mut(from);
                if visit.is_some_and(|it| std::mem::take(&mut it.seen.is_floating)) {
                    self.anchors.push(*from);
                }
            }
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::elf::{Elf, Reader};
    use crate::unwind::analysis::undescribed_functions;
    use crate::unwind::eh_frame::CallFrames;
    use hotwait_common::arch::Register;

    fn rule_at(functions: &[Function], address: u64) -> Option<Rule> {
        let function =
            functions[..functions.partition_point(|it| it.addresses.start <= address)].last()?;
        let (_, rule) = function.rules.iter().rfind(|(from, _)| *from <= address)?;
        Some(*rule).filter(|rule| {
            function.addresses.contains(&address)
                && ![Rule::FRAME_POINTER, Rule::UNSUPPORTED].contains(rule)
        })
    }

    /// The compiler's own description is the truth for the same code with that left unread.
    #[test]
    fn it_agrees_with_the_c_librarys_unwind_data() {
        let (_, regions) = hotwait_sys::procfs::regions(std::process::id()).unwrap();
        let libc = regions
            .iter()
            .find(|it| it.path.as_os_str().as_encoded_bytes().windows(7).any(|it| it == b"libc.so"))
            .unwrap();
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
        assert!(answered > described * 95 / 100, "{answered} of {described}");
        assert!(wrong.len() < answered / 200, "{} of {answered}: {wrong:x?}", wrong.len());
    }

    #[test]
    fn a_function_whose_return_disagrees_is_not_believed() {
        let (push_rbx, pop_rbx, ret) = (0x53, 0x5b, 0xc3);
        let offsets = |code: &[u8]| {
            let found = analyse(code, 0x1000, [0x1000].into(), 0, &|_| false);
            (0x1000..0x1000 + code.len() as u64)
                .map(|at| rule_at(&found, at).map(|it| it.offset))
                .collect::<Vec<_>>()
        };
        assert_eq!(offsets(&[push_rbx, pop_rbx, ret]), [Some(8), Some(16), Some(8)]);
        assert_eq!(offsets(&[push_rbx, ret]), [None, None]);
    }
}
