//! Finding what an interpreter doesn't export, in the machine code of what it does.

use hotwait_binary::bytes;
use hotwait_binary::elf::{Architecture, Dynamic, Elf};
use hotwait_binary::unwind::eh_frame::CallFrames;
use hotwait_common::table::CompactRule;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::LittleEndian as LE;
use rustc_hash::FxHashSet;
use std::ops::Range;

const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// Of the functions that one leads to. The searches go two deep, in a file that may be made to harm.
const MAX_TARGETS: usize = 64;

/// Those of one file. Their instructions are known only for x86-64.
pub struct Functions<'a> {
    elf: &'a Elf<'a>,
    frames: Option<CallFrames<'a>>,
    /// Sorted.
    all: Vec<Range<u64>>,
}

impl<'a> Functions<'a> {
    pub fn of(elf: &'a Elf<'a>) -> Self {
        let frames = CallFrames::of(elf);
        let mut all = frames.as_ref().map(CallFrames::function_ranges).unwrap_or_default();
        all.sort_unstable_by_key(|it| it.start);
        Self { elf, frames, all }
    }

    pub fn instructions(
        &self,
        function: &Range<u64>,
    ) -> impl Iterator<Item = Instruction> + use<'a> {
        let end = function.end.min(function.start.saturating_add(MAX_FUNCTION_BYTES));
        let is_known = self.elf.architecture == Architecture::X86_64;
        let code = self.elf.bytes(function.start..end).filter(|_| is_known).unwrap_or_default();
        Decoder::with_ip(64, code, function.start, DecoderOptions::NONE).into_iter()
    }

    /// The addresses of the data that it names, in the order of its instructions.
    pub fn data_of(&self, function: &Range<u64>) -> impl Iterator<Item = u64> + use<'a> {
        let all = self.instructions(function).filter(Instruction::is_ip_rel_memory_operand);
        all.map(|it| it.ip_rel_memory_address()).take(4 * MAX_TARGETS)
    }

    /// Those that it calls or jumps to directly, in the order of its instructions.
    pub fn callees(&self, function: &Range<u64>) -> Vec<Range<u64>> {
        let is_start = |address| self.at(address).is_some_and(|it| it.start == address);
        self.targets(function, |it| {
            (it.is_call_near() || it.is_jmp_near()) && is_start(it.near_branch_target())
        })
    }

    /// The function, and the parts of it that the compiler has moved away as rarely used.
    pub fn with_cold_parts(&self, function: &Range<u64>) -> Vec<Range<u64>> {
        [vec![function.clone()], self.targets(function, Instruction::is_jcc_near)].concat()
    }

    fn targets(
        &self,
        function: &Range<u64>,
        is_wanted: impl Fn(&Instruction) -> bool,
    ) -> Vec<Range<u64>> {
        let targets =
            self.instructions(function).filter(is_wanted).map(|it| it.near_branch_target());
        let mut seen = FxHashSet::default();
        let others = targets.filter(|it| !function.contains(it)).filter_map(|it| self.at(it));
        others.filter(|it| seen.insert(it.start)).take(MAX_TARGETS).collect()
    }

    /// The rule that holds for the longest part of it.
    pub fn usual_rule(&self, function: &Range<u64>) -> Option<CompactRule> {
        let rules = self.frames.as_ref()?.rules_of(function.start)?;
        let ends = rules.iter().skip(1).map(|it| it.0).chain([function.end]);
        let ((_, rule), _) =
            rules.iter().zip(ends).max_by_key(|(it, end)| end.saturating_sub(it.0))?;
        CompactRule::of(rule)
    }

    /// The one whose address the process will have at this one.
    pub fn pointed_to_from(&self, address: u64) -> Option<Range<u64>> {
        let dynamic = Dynamic::of(self.elf)?;
        let target = match dynamic.relocations().find(|it| it.r_offset.get(LE) == address) {
            Some(it) => {
                let symbol = dynamic.symbol(it.r_sym(LE, false))?.st_value.get(LE);
                symbol.wrapping_add_signed(it.r_addend.get(LE))
            }
            None => bytes::at(self.elf.bytes(address..address.checked_add(8)?)?, 0)?,
        };
        self.at(target)
    }

    fn at(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.all[..self.all.partition_point(|it| it.start <= address)];
        before.last().filter(|it| it.contains(&address)).cloned()
    }
}
