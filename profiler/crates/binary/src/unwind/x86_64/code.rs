//! The instructions of a range of code, and what the functions in it do to their callers' registers.

use super::effect::{Effects, is_disguised_push};
use super::frame::Frame;
use hotwait_common::table::Rule;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

pub struct Code<'a> {
    pub bytes: &'a [u8],
    pub addresses: Range<u64>,
    pub effects: Effects,
    decoder: Decoder<'a>,
    /// Instructions that may yet be decoded. Code that is tried again and again runs this out.
    fuel: usize,
    written: FxHashMap<u64, Option<u16>>,
}

impl<'a> Code<'a> {
    pub fn new(bytes: &'a [u8], start: u64) -> Self {
        Self {
            bytes,
            addresses: start..start.saturating_add(bytes.len() as u64),
            effects: Effects::new(),
            decoder: Decoder::with_ip(64, bytes, start, DecoderOptions::NONE),
            fuel: 4 * bytes.len() + 1024,
            written: FxHashMap::default(),
        }
    }

    pub fn decode(&mut self, address: u64) -> Option<Instruction> {
        self.fuel = self.fuel.checked_sub(1)?;
        self.decoder.set_position(address.checked_sub(self.addresses.start)? as usize).ok()?;
        self.decoder.set_ip(address);
        Some(self.decoder.decode()).filter(|instruction| !instruction.is_invalid())
    }

    /// Whether every instruction that the call can run is known, and one of them returns.
    pub fn is_sure_to_return(&mut self, call: &Instruction) -> bool {
        self.written_by(call).is_some()
    }

    /// Not even for a moment: a sample may fall between a push and its pop.
    pub fn leaves_alone(&mut self, call: &Instruction, register: Register) -> bool {
        self.written_by(call).is_some_and(|written| written & 1 << register.number() == 0)
    }

    /// The rule for a frame that waits for this call to return.
    pub fn rule_during(&mut self, call: &Instruction, frame: Frame) -> Rule {
        if frame.cfa.is_always_at_hand() {
            frame.rule()
        } else if self.leaves_alone(call, frame.cfa.base()) {
            frame.rule_while_left_alone()
        } else {
            Rule::UNSUPPORTED
        }
    }

    /// One bit for each register.
    fn written_by(&mut self, call: &Instruction) -> Option<u16> {
        let callee = call.is_call_near().then(|| call.near_branch_target())?;
        if let Some(known) = self.written.get(&callee) {
            return *known;
        }
        let written = self.written_from(callee);
        self.written.insert(callee, written);
        written
    }

    fn written_from(&mut self, start: u64) -> Option<u16> {
        let (mut written, mut returns) = (0, false);
        let (mut paths, mut seen) = (vec![start], FxHashSet::default());
        while let Some(address) = paths.pop() {
            if !seen.insert(address) {
                continue;
            }
            let instruction = self.decode(address)?;
            for register in self.effects.of(&instruction).iter().filter_map(|it| it.written()) {
                written |= 1 << register.number();
            }
            match Flow::of(&instruction) {
                Flow::Return => returns = true,
                Flow::Call if instruction.is_call_near() => {
                    let callee = instruction.near_branch_target();
                    match self.written.get(&callee) {
                        Some(known) => written |= (*known)?,
                        None => paths.push(callee),
                    }
                    paths.push(instruction.next_ip());
                }
                Flow::Call | Flow::IndirectJump => return None,
                flow => paths.extend(flow.successors(&instruction).into_iter().flatten()),
            }
        }
        returns.then_some(written)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Of the kernel too.
    Call,
    Jump,
    Branch,
    IndirectJump,
    Return,
    Stop,
}

impl Flow {
    pub fn of(instruction: &Instruction) -> Self {
        match instruction.flow_control() {
            FlowControl::Return => Self::Return,
            FlowControl::IndirectBranch => Self::IndirectJump,
            FlowControl::UnconditionalBranch => Self::Jump,
            FlowControl::ConditionalBranch => Self::Branch,
            FlowControl::Call if is_disguised_push(instruction) => Self::Next,
            FlowControl::Call | FlowControl::IndirectCall => Self::Call,
            FlowControl::Exception | FlowControl::Interrupt => Self::Stop,
            _ if instruction.mnemonic() == Mnemonic::Hlt => Self::Stop,
            _ => Self::Next,
        }
    }

    /// The target, and the next instruction, as far as they may run next in this frame.
    pub fn successors(self, instruction: &Instruction) -> [Option<u64>; 2] {
        [
            matches!(self, Self::Jump | Self::Branch).then(|| instruction.near_branch_target()),
            matches!(self, Self::Next | Self::Call | Self::Branch).then(|| instruction.next_ip()),
        ]
    }
}
