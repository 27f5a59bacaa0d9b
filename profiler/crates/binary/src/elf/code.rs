//! Where each instruction of some code leads.

use super::Architecture;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// `None` for an indirect one.
    Call(Option<u64>),
    Jump(Option<u64>),
    Branch(u64),
    Return,
    /// A trap, or padding that is never run.
    Stop,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub addresses: Range<u64>,
    pub flow: Flow,
    pub class: Class,
}

/// Instructions that a kernel emulates alike under a uprobe, or fails to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Branch,
    Return,
    Push,
    Move,
    Nop,
    Other,
}

/// `None` unless all of it is instructions.
pub fn decode(architecture: Architecture, code: &[u8], start: u64) -> Option<Vec<Instruction>> {
    start.checked_add(code.len() as u64)?;
    match architecture {
        Architecture::X86_64 => Decoder::with_ip(64, code, start, DecoderOptions::NONE)
            .into_iter()
            .map(x86_64)
            .collect(),
        Architecture::Arm64 => (start.is_multiple_of(4) && code.len().is_multiple_of(4))
            .then(|| words(code, start).map(|(address, word)| arm64(address, word)).collect()),
    }
}

/// Whatever looks like a direct call or jump, each with its end. On x86-64 it may be part of something else.
pub fn transfers(architecture: Architecture, code: &[u8], start: u64) -> Vec<(u64, Flow)> {
    if architecture == Architecture::Arm64 {
        let all = words(code, start)
            .map(|(address, word)| (address.wrapping_add(4), arm64_flow(address, word)));
        return all
            .filter(|(_, flow)| matches!(flow, Flow::Call(Some(_)) | Flow::Jump(Some(_))))
            .collect();
    }
    let transfer = |(offset, window): (u64, &[u8])| {
        let flow = match window[0] {
            0xe8 => Flow::Call,
            0xe9 => Flow::Jump,
            _ => return None,
        };
        let (end, distance) =
            (start.wrapping_add(offset), bytemuck::pod_read_unaligned::<i32>(&window[1..]));
        Some((end, flow(Some(end.wrapping_add_signed(distance.into())))))
    };
    (5..).zip(code.windows(5)).filter_map(transfer).collect()
}

/// arm64's instructions, with their addresses.
pub fn words(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u32)> {
    let word = move |(nth, bytes): (u64, &[u8; 4])| {
        (start.wrapping_add(4 * nth), u32::from_le_bytes(*bytes))
    };
    (0..).zip(code.as_chunks().0).map(word)
}

/// The bits from `low` on, `count` of them, as a signed number.
pub(crate) fn signed_field(word: u32, low: u32, count: u32) -> i32 {
    (word as i32) << (32 - low - count) >> (32 - count)
}

pub(crate) fn arm64_flow(address: u64, word: u32) -> Flow {
    let target =
        |low, count| address.wrapping_add_signed(4 * i64::from(signed_field(word, low, count)));
    match word {
        _ if word >> 26 == 0x05 => Flow::Jump(Some(target(0, 26))),
        _ if word >> 26 == 0x25 => Flow::Call(Some(target(0, 26))),
        // b.cond, cbz and cbnz; then tbz and tbnz
        _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => Flow::Branch(target(5, 19)),
        _ if word >> 25 & 0x3f == 0x1b => Flow::Branch(target(5, 14)),
        // To a register, with pointer authentication or without.
        _ if word >> 25 == 0x6b => match word >> 21 & 3 {
            0 => Flow::Jump(None),
            1 => Flow::Call(None),
            _ => Flow::Return,
        },
        // udf, brk
        _ if word >> 16 == 0 || word >> 21 == 0x6a1 => Flow::Stop,
        _ => Flow::Next,
    }
}

fn arm64(address: u64, word: u32) -> Instruction {
    let flow = arm64_flow(address, word);
    // adr and adrp, and loads from beside the code
    let is_relative = word & 0x1f00_0000 == 0x1000_0000 || word & 0x3b00_0000 == 0x1800_0000;
    let class = match flow {
        Flow::Return => Class::Return,
        Flow::Next if word == 0xd503_201f => Class::Nop,
        Flow::Next if word & 0xffc0_03e0 == 0xa980_03e0 => Class::Push,
        Flow::Next if word & 0x7fe0_ffe0 == 0x2a00_03e0 => Class::Move,
        Flow::Next if !is_relative => Class::Other,
        _ => Class::Branch,
    };
    Instruction { addresses: address..address + 4, flow, class }
}

fn x86_64(instruction: iced_x86::Instruction) -> Option<Instruction> {
    let target = instruction.near_branch_target();
    let flow = match instruction.flow_control() {
        _ if instruction.is_invalid() => return None,
        _ if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => Flow::Stop,
        FlowControl::Call if instruction.is_call_near() => Flow::Call(Some(target)),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::UnconditionalBranch => Flow::Jump(Some(target)),
        FlowControl::IndirectBranch => Flow::Jump(None),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Stop,
        _ => Flow::Next,
    };
    let is_between_registers = (0..2).all(|nth| instruction.op_kind(nth) == OpKind::Register);
    let class = match (flow, instruction.mnemonic()) {
        (Flow::Return, _) => Class::Return,
        (Flow::Call(Some(_)) | Flow::Jump(Some(_)) | Flow::Branch(_), _) => Class::Branch,
        _ if instruction.code() == Code::Push_r64 => Class::Push,
        (_, Mnemonic::Mov) if is_between_registers => Class::Move,
        (_, Mnemonic::Nop) => Class::Nop,
        _ => Class::Other,
    };
    Some(Instruction { addresses: instruction.ip()..instruction.next_ip(), flow, class })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arm64s_branches_lead_where_the_assembler_meant() {
        for (word, flow) in [
            (0x17ff_fffe, Flow::Jump(Some(0xff8))),
            (0x9400_0003, Flow::Call(Some(0x100c))),
            (0x54ff_ffe1, Flow::Branch(0xffc)),
            (0xb400_0040, Flow::Branch(0x1008)),
            (0x3707_ffc0, Flow::Branch(0xff8)),
            (0xd61f_0220, Flow::Jump(None)),
            (0xd63f_0020, Flow::Call(None)),
            (0xd65f_03c0, Flow::Return),
            (0xd65f_0bff, Flow::Return),
            (0xd420_7d00, Flow::Stop),
            (0xd400_0001, Flow::Next),
        ] {
            assert_eq!(arm64_flow(0x1000, word), flow, "{word:#x}");
        }
    }
}
