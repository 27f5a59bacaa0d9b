//! How a caller is found from one instruction, in the decoder's names for the registers.

use super::effect::RegisterOffset;
use hotwait_common::arch;
use hotwait_common::table::{Rule, RuleKind, SavedAt};
use iced_x86::Register;

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveLocation {
    InRegister,
    /// This far below the CFA.
    Pushed(i32),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa {
    Is(RegisterOffset),
    /// The word there, plus this.
    Loaded(RegisterOffset, i32),
}

impl Cfa {
    pub const ENTRY: Self = Self::Is(RegisterOffset::new(Register::RSP, 8));

    pub fn base(self) -> Register {
        let (Self::Is(sum) | Self::Loaded(sum, _)) = self;
        sum.base
    }

    /// Whether the unwinder's step knows its register in every frame.
    pub fn is_always_at_hand(self) -> bool {
        matches!(self.base(), Register::RSP | Register::RBP | Register::RBX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub cfa: Cfa,
    pub rbp: SaveLocation,
    pub rbx: SaveLocation,
}

impl Frame {
    pub const ENTRY: Self =
        Self { cfa: Cfa::ENTRY, rbp: SaveLocation::InRegister, rbx: SaveLocation::InRegister };

    pub fn rule(self) -> Rule {
        /// DWARF's numbers, by the instruction set's.
        const NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
        let (kind, RegisterOffset { base, offset }, addend) = match self.cfa {
            Cfa::Is(sum) => (RuleKind::Offset, sum, 0),
            Cfa::Loaded(sum, addend) => (RuleKind::Load, sum, addend),
        };
        let Some(base) = arch::register_from_dwarf(NUMBERS[base.number() & 15]) else {
            return Rule::UNSUPPORTED;
        };
        let [(fp, fp_offset), (rbx, rbx_offset)] = [self.rbp, self.rbx].map(|saved| match saved {
            SaveLocation::InRegister => (SavedAt::Unchanged, 0),
            SaveLocation::Pushed(below) => (SavedAt::Cfa, below.wrapping_neg()),
            SaveLocation::Lost => (SavedAt::Unknown, 0),
        });
        Rule { base, offset, addend, fp, fp_offset, rbx, rbx_offset, ..Rule::of_kind(kind) }
    }

    /// For a call whose callees never write the base register, so that it is still as it was sampled.
    pub fn rule_while_left_alone(self) -> Rule {
        let rule = self.rule();
        // The step takes any number above rbx's for such a register, and reads the one that the low
        // five bits name. That admits r12 to r15, which it refuses where a compiler's code may run.
        let base = if arch::is_scratch(rule.base) { rule.base.0 } else { rule.base.0 | 32 };
        Rule { base: arch::Register(base), ..rule }
    }
}

/// By the calling convention.
pub fn is_callee_saved(register: Register) -> bool {
    use Register::*;
    matches!(register, RSP | RBP | RBX | R12 | R13 | R14 | R15)
}
