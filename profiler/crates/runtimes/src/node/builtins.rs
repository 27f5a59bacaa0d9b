//! V8's builtins, among them the interpreter's handlers, have no unwind data, and make a frame only on
//! the paths that need one. Elsewhere the frame pointer is still their caller's, which it would miss.

use crate::runtime::CodeTable;
use hotwait_binary::elf::Elf;
use hotwait_binary::unwind::eh_frame::Function;
use hotwait_common::table::{Rule, RuleKind};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use object::LittleEndian as LE;
use object::elf::SHT_SYMTAB;
use object::read::elf::{SectionHeader, Sym};
use std::collections::BTreeMap;

const PREFIX: &[u8] = b"Builtins_";
/// Of all builtins. V8 has two megabytes of them.
const MAX_CODE_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stack {
    /// As it was on entry.
    Bare,
    Pushed,
    Framed,
    Unknown,
}

pub struct Builtins<'a>(pub &'a Elf<'a>);

impl CodeTable for Builtins<'_> {
    fn functions(&self) -> Vec<Function> {
        self.each_builtin().unwrap_or_default()
    }
}

impl Builtins<'_> {
    fn each_builtin(&self) -> Option<Vec<Function>> {
        let Self(elf) = self;
        let table = elf.sections.symbols(LE, elf.data, SHT_SYMTAB).ok()?;
        let names = elf.sections.section(table.string_section()).ok()?.data(LE, elf.data).ok()?;
        let builtins = table.iter().filter(|symbol| {
            names.get(symbol.st_name(LE) as usize..).is_some_and(|name| name.starts_with(PREFIX))
        });
        let mut budget = MAX_CODE_BYTES;
        let function = |symbol: &object::elf::Sym64<LE>| {
            budget = budget.checked_sub(symbol.st_size(LE))?;
            let start = symbol.st_value(LE);
            let addresses = start..start.checked_add(symbol.st_size(LE))?;
            let rules = rules(elf.bytes(addresses.clone())?, start).unwrap_or_default();
            Some(Function { addresses, rules })
        };
        Some(builtins.filter_map(function).collect())
    }
}

/// `None` for one that leaves a frame which it didn't make, and so began inside another's.
fn rules(code: &[u8], start: u64) -> Option<Vec<(u64, Rule)>> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut seen, mut paths) = (BTreeMap::<u64, (Stack, u64)>::new(), vec![(0, Stack::Bare)]);
    while let Some((offset, mut stack)) = paths.pop() {
        match seen.get(&offset) {
            Some((known, _)) if [stack, Stack::Unknown].contains(known) => continue,
            Some(_) => stack = Stack::Unknown,
            None if offset >= code.len() as u64 => continue,
            None => {}
        }
        decoder.set_position(offset as usize).ok()?;
        decoder.set_ip(offset);
        let instruction = decoder.decode();
        seen.insert(offset, (stack, instruction.next_ip()));
        let stack = after(&instruction, stack)?;
        let (next, target) =
            ((instruction.next_ip(), stack), (instruction.near_branch_target(), stack));
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => paths.push(next),
            FlowControl::ConditionalBranch => paths.extend([next, target]),
            FlowControl::UnconditionalBranch => paths.push(target),
            _ => {}
        }
    }
    let bare = Rule::of_kind(RuleKind::Offset);
    let rows = seen.into_iter().flat_map(|(offset, (stack, end))| {
        let rule = match stack {
            Stack::Bare => bare,
            Stack::Pushed => Rule { offset: 16, ..bare },
            Stack::Framed | Stack::Unknown => Rule::FRAME_POINTER,
        };
        [(start + offset, rule), (start + end, Rule::FRAME_POINTER)]
    });
    Some(rows.collect())
}

fn after(instruction: &Instruction, stack: Stack) -> Option<Stack> {
    let operation =
        (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register());
    let pushes_or_pops =
        instruction.flow_control() == FlowControl::Next && instruction.is_stack_instruction();
    Some(match (stack, operation) {
        (Stack::Bare, (Mnemonic::Push, Register::RBP, _)) => Stack::Pushed,
        (Stack::Pushed, (Mnemonic::Mov, Register::RBP, Register::RSP)) => Stack::Framed,
        (Stack::Framed, (Mnemonic::Pop, Register::RBP, _) | (Mnemonic::Leave, ..)) => Stack::Bare,
        (Stack::Bare, (Mnemonic::Mov, Register::RSP, Register::RBP) | (Mnemonic::Leave, ..)) => {
            return None;
        }
        (Stack::Bare, (Mnemonic::Cmp, ..)) => Stack::Bare,
        (Stack::Bare, (_, Register::RSP, _)) | (Stack::Pushed, _) => Stack::Unknown,
        (Stack::Bare, _) if pushes_or_pops => Stack::Unknown,
        _ => stack,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_with_a_call_has_a_frame() {
        // jo +2; jmp rcx; push rbp; mov rbp, rsp; call rax; pop rbp; jmp rcx
        let code = [0x70, 2, 0xff, 0xe1, 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd0, 0x5d, 0xff, 0xe1];
        let rules = rules(&code, 100).unwrap();
        let offset_at = |address| {
            let (_, rule) = rules.iter().rfind(|(start, _)| *start <= address).unwrap();
            (rule.kind == RuleKind::Offset).then_some(rule.offset)
        };
        assert_eq!(
            [102, 104, 105, 108, 111].map(offset_at),
            [Some(8), Some(8), Some(16), None, Some(8)]
        );
    }
}
