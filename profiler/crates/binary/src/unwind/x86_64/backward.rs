//! Rules for code that no known function leads to, found by going backward from its returns.
//!
//! Hand-written assembly jumps through registers into the middle of other functions, so the height of
//! its stack can't always be carried forward. But a `ret` says where the return address is, and
//! undoing each instruction before it says how that place will be found from there.
//!
//! A path is *doubtful* if it passes a call that may not return, or ends in a jump that may be no
//! tail call. It is believed only where it agrees with a sure one, or adds up to a whole function.

use super::code::{Code, Flow};
use super::effect::{Effect, RegisterOffset};
use super::frame::{Cfa, Frame, SaveLocation, is_callee_saved};
use super::rule_map::{RuleEntry, RuleMap};
use iced_x86::Register::{RBP, RBX, RSP};
use iced_x86::{Instruction, Mnemonic};
use std::collections::BTreeSet;

/// Of one range of code. It bounds the memory that data among the code can take.
const MAX_NODES: usize = 1 << 19;
const MAX_CASE_INSTRUCTIONS: usize = 256;

struct Node {
    instruction: Instruction,
    /// Before the instruction.
    frame: Option<Frame>,
    is_sure: bool,
}

enum Failure {
    /// The way back ends here.
    Unknown,
    /// What was found after this can't be right.
    Contradiction,
}

struct Holes<'h, 'a> {
    code: &'h mut Code<'a>,
    entries: &'h BTreeSet<u64>,
    /// By address.
    nodes: Vec<Node>,
    /// Each node that is jumped to, and the jump; sorted.
    jumps: Vec<(usize, usize)>,
    contradicted: Vec<usize>,
}

/// `entries` are sure to start functions. New functions are numbered from `next_function` on.
/// Returns where the holes lead into floating code without being known to have its height.
pub fn fill_holes(
    code: &mut Code,
    entries: &BTreeSet<u64>,
    found: &mut RuleMap,
    next_function: usize,
) -> Vec<u64> {
    let nodes = decode_holes(code, entries, found);
    let mut holes = Holes { code, entries, nodes, jumps: Vec::new(), contradicted: Vec::new() };
    let jumps = (0..holes.nodes.len())
        .filter_map(|jump| Some((holes.index_of(holes.successors(jump)[0]?)?, jump)));
    holes.jumps = jumps.collect();
    holes.jumps.sort_unstable();
    for is_sure in [true, false] {
        holes.spread(found, is_sure);
        holes.drop_contradicted(is_sure);
    }
    holes.confirm();
    holes.keep(found, next_function);
    holes.disputed(found)
}

fn decode_holes(code: &mut Code, entries: &BTreeSet<u64>, found: &RuleMap) -> Vec<Node> {
    let (mut nodes, mut from) = (Vec::new(), code.addresses.start);
    while let Some(address) = found.next_hole(from).filter(|_| nodes.len() < MAX_NODES) {
        // No code adds a byte register to memory, but zeros pad it; and data runs into what follows.
        let is_zero = code.bytes[(address - code.addresses.start) as usize] == 0;
        let is_fresh = nodes.last().is_none_or(|it: &Node| !falls_into(&it.instruction, address));
        let instruction = code.decode(address).filter(|it| {
            let mut inside = address + 1..it.next_ip();
            !(is_zero && is_fresh)
                && entries.range(inside.clone()).next().is_none()
                && inside.all(|byte| found.at(byte).is_none())
        });
        from = instruction.map_or(address + 1, |it| it.next_ip());
        nodes.extend(instruction.map(|it| Node { instruction: it, frame: None, is_sure: false }));
    }
    nodes
}

fn falls_into(instruction: &Instruction, address: u64) -> bool {
    Flow::of(instruction).successors(instruction)[1] == Some(address)
}

impl Holes<'_, '_> {
    fn index_of(&self, address: u64) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.instruction.ip()).ok()
    }

    fn successors(&self, index: usize) -> [Option<u64>; 2] {
        let instruction = &self.nodes[index].instruction;
        Flow::of(instruction).successors(instruction)
    }

    fn following(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let [target, next] = self.successors(index);
        let is_next = |it: &usize| self.nodes.get(*it).map(|it| it.instruction.ip()) == next;
        let next = next.and(Some(index + 1).filter(is_next));
        [target.and_then(|it| self.index_of(it)), next].into_iter().flatten()
    }

    fn preceding(&self, index: usize) -> impl Iterator<Item = usize> {
        let address = self.nodes[index].instruction.ip();
        let above =
            index.checked_sub(1).filter(|it| falls_into(&self.nodes[*it].instruction, address));
        let jumps = &self.jumps[self.jumps.partition_point(|(target, _)| *target < index)..];
        let jumps = jumps.iter().take_while(move |(target, _)| *target == index);
        above.into_iter().chain(jumps.map(|(_, jump)| *jump))
    }

    /// From the returns, from the code that has its rules, and from the nodes that have theirs.
    fn spread(&mut self, found: &RuleMap, is_sure: bool) {
        let mut work = Vec::new();
        for (index, Node { instruction, frame, .. }) in self.nodes.iter().enumerate() {
            let [target, next] = self.successors(index);
            let leaves = match Flow::of(instruction) {
                // One that pops its arguments has another convention.
                Flow::Return => {
                    instruction.mnemonic() == Mnemonic::Ret && instruction.op_count() == 0
                }
                Flow::IndirectJump => !is_sure && instruction.is_ip_rel_memory_operand(),
                _ => !is_sure && target.is_some_and(|it| !self.code.addresses.contains(&it)),
            };
            if frame.is_none() {
                let known = [target, next]
                    .into_iter()
                    .filter_map(|it| found.at(it?).filter(|it| !it.is_floating)?.frame);
                let below = self.following(index).filter_map(|it| self.nodes[it].frame);
                let all = leaves.then_some(Frame::ENTRY).into_iter().chain(known).chain(below);
                work.extend(all.map(|after| (index, after)));
            }
        }
        while let Some((index, after)) = work.pop() {
            let instruction = self.nodes[index].instruction;
            if Flow::of(&instruction) == Flow::Call && !self.passes(&instruction, after, is_sure) {
                continue;
            }
            let is_entry = || self.entries.contains(&instruction.ip());
            match (before(after, self.code.effects.of(&instruction)), self.nodes[index].frame) {
                (Err(Failure::Unknown), _) => {}
                (Ok(frame), Some(known)) if !disagree(frame.cfa, known.cfa) => {}
                (Ok(frame), None) if frame.cfa == Cfa::ENTRY || !is_entry() => {
                    self.nodes[index] = Node { instruction, frame: Some(frame), is_sure };
                    work.extend(self.preceding(index).map(|it| (it, frame)));
                }
                _ => self.contradicted.push(index),
            }
        }
    }

    fn passes(&mut self, call: &Instruction, after: Frame, is_sure: bool) -> bool {
        let base = after.cfa.base();
        self.code.is_sure_to_return(call) && (is_callee_saved(base) || self.code.leaves_alone(call, base))
            // The convention has no call at the height of an entry: that is the next function.
            || !is_sure && after.cfa != Cfa::ENTRY
    }

    /// With all that is connected to them, unless that is surer than they are.
    fn drop_contradicted(&mut self, is_sure: bool) {
        let mut work = std::mem::take(&mut self.contradicted);
        while let Some(index) = work.pop() {
            let neighbours: Vec<usize> =
                self.preceding(index).chain(self.following(index)).collect();
            for index in neighbours.into_iter().chain([index]) {
                let node = &mut self.nodes[index];
                if node.is_sure == is_sure && node.frame.take().is_some() {
                    work.push(index);
                }
            }
        }
        self.nodes.iter_mut().for_each(|node| node.is_sure &= node.frame.is_some());
    }

    /// Makes the doubtful nodes sure that a sure node or a function's start leads to.
    fn confirm(&mut self) {
        for start in 0..self.nodes.len() {
            let was_sure = self.nodes[start].is_sure;
            if !was_sure && !self.starts_function(start) {
                continue;
            }
            self.nodes[start].is_sure = true;
            let (mut reached, mut next) = (vec![start], 0);
            while let Some(&index) = reached.get(next) {
                let Node { instruction, frame, .. } = self.nodes[index];
                for below in self.following(index) {
                    let Node { frame: Some(after), is_sure: false, .. } = self.nodes[below] else {
                        continue;
                    };
                    let expected = before(after, self.code.effects.of(&instruction));
                    if expected.ok().map(|it| it.cfa) == frame.map(|it| it.cfa) {
                        self.nodes[below].is_sure = true;
                        reached.push(below);
                    }
                }
                next += 1;
            }
            // Code that never touches the stack adds up at any height.
            let is_flat = |it: &usize| self.nodes[*it].frame.is_some_and(|it| it.cfa == Cfa::ENTRY);
            if !was_sure && reached.iter().all(is_flat) {
                for index in reached {
                    (self.nodes[index].frame, self.nodes[index].is_sure) = (None, false);
                }
            }
        }
    }

    fn disputed(&mut self, found: &RuleMap) -> Vec<u64> {
        let mut disputed = Vec::new();
        for index in 0..self.nodes.len() {
            let Node { instruction, frame, is_sure } = self.nodes[index];
            if self.is_padding(index) || Flow::of(&instruction) == Flow::Call {
                continue;
            }
            for address in self.successors(index).into_iter().flatten() {
                let floating = found.at(address).filter(|it| it.is_floating);
                let Some(after) = floating.and_then(|it| it.frame) else { continue };
                let expected = before(after, self.code.effects.of(&instruction)).ok();
                if !is_sure || expected.map(|it| it.cfa) != frame.map(|it| it.cfa) {
                    disputed.push(address);
                }
            }
        }
        disputed
    }

    fn is_padding(&self, index: usize) -> bool {
        self.nodes[index].instruction.mnemonic() == Mnemonic::Nop
    }

    fn starts_function(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        node.frame.is_some_and(|frame| frame.cfa == Cfa::ENTRY)
            && !self.is_padding(index)
            && (self.entries.contains(&node.instruction.ip())
                || self.preceding(index).all(|it| self.is_padding(it)))
    }

    /// The function that a node goes on with. Lying next to one is no proof: it would lend its name.
    fn owner_of(&self, index: usize, found: &RuleMap) -> Option<usize> {
        let function_at = |address| Some(found.at(address)?.function);
        let address = self.nodes[index].instruction.ip();
        if self.entries.contains(&address) {
            return None;
        }
        let by_predecessor =
            self.preceding(index).find_map(|it| function_at(self.nodes[it].instruction.ip()));
        by_predecessor.or_else(|| {
            // A case of a switch jumps back into its function.
            let block = std::iter::successors(Some(index), |it| {
                self.following(*it).find(|next| *next == it + 1)
            });
            let targets = block.take(MAX_CASE_INSTRUCTIONS).filter_map(|it| self.successors(it)[0]);
            let mut earlier = targets.filter(|target| *target < address);
            earlier.find_map(function_at).filter(|_| !self.starts_function(index))
        })
    }

    fn keep(&mut self, found: &mut RuleMap, mut next_function: usize) {
        for index in 0..self.nodes.len() {
            let Node { instruction, frame: Some(frame), is_sure: true } = self.nodes[index] else {
                continue;
            };
            let address = instruction.ip();
            if self.is_padding(index) && !self.preceding(index).any(|it| self.nodes[it].is_sure) {
                self.nodes[index].is_sure = false;
                continue;
            }
            let function = self.owner_of(index, found).unwrap_or_else(|| {
                next_function += 1;
                next_function - 1
            });
            let during = (Flow::of(&instruction) == Flow::Call)
                .then(|| self.code.rule_during(&instruction, frame));
            found.set_instruction(
                address..instruction.next_ip(),
                RuleEntry::new(frame, function),
                during,
            );
        }
    }
}

/// Two registers may both lead to the CFA, but one can't in two ways.
fn disagree(one: Cfa, other: Cfa) -> bool {
    one != other
        && one.base() == other.base()
        && std::mem::discriminant(&one) == std::mem::discriminant(&other)
}

fn before(after: Frame, effects: &[Effect]) -> Result<Frame, Failure> {
    let frame = effects.iter().rev().try_fold(after, |frame, effect| undo(frame, *effect))?;
    match frame.cfa {
        // The return address is yet to be pushed, so that `ret` is a jump.
        Cfa::Is(RegisterOffset { base: RSP, offset: ..8 }) => Err(Failure::Contradiction),
        _ => Ok(frame),
    }
}

fn undo(mut frame: Frame, effect: Effect) -> Result<Frame, Failure> {
    let below_cfa = |at: RegisterOffset| match frame.cfa {
        Cfa::Is(cfa) if cfa.base == at.base => cfa.offset.checked_sub(at.offset),
        _ => None,
    };
    for (register, kept) in [(RBP, &mut frame.rbp), (RBX, &mut frame.rbx)] {
        *kept = match (effect, *kept) {
            (Effect::Load(to, at), SaveLocation::InRegister) if to == register => {
                below_cfa(at).map_or(SaveLocation::Lost, SaveLocation::Pushed)
            }
            (_, SaveLocation::InRegister) if effect.written() == Some(register) => {
                SaveLocation::Lost
            }
            (Effect::Store(at, from), SaveLocation::Pushed(below))
                if below_cfa(at) == Some(below) =>
            {
                if from == register {
                    SaveLocation::InRegister
                } else {
                    SaveLocation::Lost
                }
            }
            (_, kept) => kept,
        };
    }
    let moved = |sum: RegisterOffset, from: RegisterOffset| {
        Ok(RegisterOffset::new(
            from.base,
            sum.offset.checked_add(from.offset).ok_or(Failure::Unknown)?,
        ))
    };
    let is_base_written = effect.written() == Some(frame.cfa.base());
    let was_on_rsp = frame.cfa.base() == RSP;
    frame.cfa = match (effect, frame.cfa) {
        (Effect::Set(_, from), Cfa::Is(sum)) if is_base_written => Cfa::Is(moved(sum, from)?),
        (Effect::Set(_, from), Cfa::Loaded(at, addend)) if is_base_written => {
            Cfa::Loaded(moved(at, from)?, addend)
        }
        (Effect::Load(_, at), Cfa::Is(sum)) if is_base_written && matches!(at.base, RSP | RBP) => {
            Cfa::Loaded(at, sum.offset)
        }
        (Effect::Clobber(_), Cfa::Is(_)) if is_base_written => return Err(Failure::Unknown),
        // A switch to another stack, or a slot whose store was missed.
        _ if is_base_written => return Err(Failure::Contradiction),
        (Effect::Store(at, from), Cfa::Loaded(slot, addend)) if at == slot => {
            Cfa::Is(RegisterOffset::new(from, addend))
        }
        (Effect::Overwrite(at, bytes), Cfa::Loaded(slot, _)) if at.overlaps(bytes, slot) => {
            return Err(Failure::Contradiction);
        }
        (Effect::Store(at, _), _) if below_cfa(at) == Some(8) => {
            return Err(Failure::Contradiction);
        }
        (_, cfa) => cfa,
    };
    if let (false, Cfa::Is(RegisterOffset { base: RSP, offset })) = (was_on_rsp, frame.cfa) {
        // A slot below rsp was filled later, by a push that could not be placed.
        let filled = |kept| {
            if matches!(kept, SaveLocation::Pushed(it) if it > offset) {
                SaveLocation::Lost
            } else {
                kept
            }
        };
        (frame.rbp, frame.rbx) = (filled(frame.rbp), filled(frame.rbx));
    }
    Ok(frame)
}
