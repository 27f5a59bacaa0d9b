//! The rules that have been found for a range of code, byte by byte.

use super::frame::Frame;
use crate::unwind::eh_frame::Function;
use crate::unwind::gaps::MIN_GAP_BYTES;
use hotwait_common::table::{Rule, RuleKind};
use iced_x86::Register;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RuleEntry {
    pub rule: Rule,
    /// `None` for a root, a signal's frame and the like.
    pub frame: Option<Frame>,
    /// Neighbours that have the same number are one function.
    pub function: usize,
    /// No return can be reached from here but by a jump through a register. So nothing ties the code
    /// to one height, and functions with frames of different sizes may share it.
    pub is_floating: bool,
}

impl RuleEntry {
    pub fn new(frame: Frame, function: usize) -> Self {
        Self { rule: frame.rule(), frame: Some(frame), function, is_floating: false }
    }

    pub fn special(kind: RuleKind, function: usize) -> Self {
        Self { rule: Rule::of_kind(kind), frame: None, function, is_floating: false }
    }
}

pub struct RuleMap {
    start: u64,
    /// For each byte, a place in `entries` plus one; 0 for none.
    numbers: Vec<u32>,
    entries: Vec<RuleEntry>,
}

impl RuleMap {
    pub fn new(addresses: &Range<u64>) -> Self {
        let numbers = vec![0; (addresses.end - addresses.start) as usize];
        Self { start: addresses.start, numbers, entries: Vec::new() }
    }

    pub fn at(&self, address: u64) -> Option<&RuleEntry> {
        let number = self.numbers.get(address.checked_sub(self.start)? as usize)?;
        self.entries.get(number.checked_sub(1)? as usize)
    }

    /// The first address from this one on that has no rule.
    pub fn next_hole(&self, address: u64) -> Option<u64> {
        let rest = self.numbers.get((address - self.start) as usize..)?;
        Some(address + rest.iter().position(|number| *number == 0)? as u64)
    }

    pub fn set(&mut self, addresses: Range<u64>, entry: RuleEntry) {
        if self.entries.last() != Some(&entry) {
            self.entries.push(entry);
        }
        let [start, end] = [addresses.start, addresses.end]
            .map(|it| (it.saturating_sub(self.start) as usize).min(self.numbers.len()));
        self.numbers[start..end.max(start)].fill(self.entries.len() as u32);
    }

    /// A caller's rule is looked up at the last byte of its call, and a sample's at the first.
    pub fn set_instruction(
        &mut self,
        addresses: Range<u64>,
        entry: RuleEntry,
        during: Option<Rule>,
    ) {
        self.set(addresses.clone(), entry);
        if let Some(rule) = during {
            self.set(addresses.start + 1..addresses.end, RuleEntry { rule, ..entry });
        }
    }

    /// Following the frame pointer from code that keeps none would skip its callers. So it is not
    /// tried among code that is mostly understood, and mostly does without.
    fn rule_for_holes(&self) -> Rule {
        let (mut known, mut framed) = (0, 0);
        for run in self.numbers.chunk_by(|one, other| one == other).filter(|run| run[0] > 0) {
            known += run.len();
            let frame = self.entries[run[0] as usize - 1].frame;
            framed += frame.filter(|it| it.cfa.base() == Register::RBP).map_or(0, |_| run.len());
        }
        let is_frameless = known > self.numbers.len() / 4 * 3 && framed < known / 4;
        if is_frameless { Rule::UNSUPPORTED } else { Rule::FRAME_POINTER }
    }

    pub fn functions(&self) -> Vec<Function> {
        let in_holes = self.rule_for_holes();
        let mut pieces: Vec<(usize, Function)> = Vec::new();
        let mut end = self.start;
        for run in self.numbers.chunk_by(|one, other| one == other) {
            let start = end;
            end += run.len() as u64;
            let Some(RuleEntry { rule, function, .. }) = self.at(start) else { continue };
            match pieces.last_mut() {
                // The padding inside a function is passed over; anything longer is a hole.
                Some((owner, piece))
                    if owner == function && start - piece.addresses.end < MIN_GAP_BYTES =>
                {
                    let padding = (piece.addresses.end, in_holes);
                    piece.rules.extend((start > piece.addresses.end).then_some(padding));
                    piece.rules.push((start, *rule));
                    piece.addresses.end = end;
                }
                _ => pieces.push((*function, Function::with_rule(start..end, *rule))),
            }
        }
        let mut functions: Vec<Function> = pieces.into_iter().map(|(_, piece)| piece).collect();
        if in_holes != Rule::FRAME_POINTER {
            let starts =
                [self.start].into_iter().chain(functions.iter().map(|it| it.addresses.end));
            let ends = functions.iter().map(|it| it.addresses.start).chain([end]);
            let holes = starts.zip(ends).filter(|(start, end)| start < end);
            let holes: Vec<_> =
                holes.map(|(start, end)| Function::with_rule(start..end, in_holes)).collect();
            functions.extend(holes);
        }
        functions
    }
}
