//! What one arm64 instruction does to a function's stack.

use crate::elf::code::signed_field;
use hotwait_common::arch::Register;
use hotwait_common::table::{Rule, RuleKind, SavedAt};

const FP: u32 = 29;
const LINK: u32 = 30;
const SP: u32 = 31;

/// The state of a function's stack before one of its instructions. All count down from the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackState {
    /// While it is known.
    sp: Option<i32>,
    /// While it is this frame's pointer.
    fp: Option<i32>,
    /// Where the caller's are, while they are not in their registers.
    saved_fp: Option<i32>,
    saved_link: Option<i32>,
}

impl StackState {
    pub const ENTRY: Self = Self { sp: Some(0), fp: None, saved_fp: None, saved_link: None };

    pub fn can_return(self) -> bool {
        self.sp == Some(0)
    }

    pub fn can_call(self) -> bool {
        self.saved_link.is_some()
    }

    /// `None` where the CFA has been lost track of.
    pub fn rule(self) -> Option<Rule> {
        let (base, offset) =
            self.fp.map(|it| (Register::X29, it)).or(self.sp.map(|it| (Register::SP, it)))?;
        let rule = match self.saved_link {
            Some(below) => {
                Rule { return_offset: below.checked_neg()?, ..Rule::of_kind(RuleKind::Offset) }
            }
            None => Rule { addend: LINK as i32, ..Rule::of_kind(RuleKind::ReturnInRegister) },
        };
        let (fp, fp_offset) =
            self.saved_fp.map_or((SavedAt::Unchanged, 0), |it| (SavedAt::Cfa, it.wrapping_neg()));
        Some(Rule { base, offset, fp, fp_offset, ..rule })
    }

    pub fn after(mut self, word: u32) -> Self {
        let (first, source, is_load) = (word & 31, word >> 5 & 31, word >> 22 & 1 != 0);
        let is_vector = word >> 26 & 1 != 0;
        if word & 0xbf80_0000 == 0x9100_0000 {
            // add or sub, of a constant
            let amount = ((word >> 10 & 0xfff) << (12 * (word >> 22 & 1))) as i32;
            let from = self
                .height_of(source)
                .and_then(|it| it.checked_add(if word >> 30 & 1 != 0 { amount } else { -amount }));
            match first {
                SP => self.sp = from,
                // Elsewhere than at its saved value, it is just a pointer to some local.
                FP => self.fp = from.filter(|_| from == self.saved_fp),
                _ => {}
            }
        } else if first == SP
            && (word & 0x3fe0_0000 == 0x0b20_0000 || word & 0x7f80_0000 == 0x1200_0000)
        {
            // add or sub of a register; and
            self.sp = None;
        } else if source == SP && word & 0x3a00_0000 == 0x2800_0000 {
            // stp, ldp
            let bytes = if is_vector { 4 << (word >> 30) } else { 4 << (word >> 31) };
            let registers = [first, word >> 10 & 31];
            let moved = if is_vector || bytes != 8 { &[][..] } else { &registers };
            self.transfer(moved, is_load, bytes * signed_field(word, 15, 7), word >> 23 & 3);
        } else if source == SP && word & 0x3b20_0400 == 0x3800_0400 {
            // str and ldr that move the stack pointer
            let moved = if is_vector || word >> 30 != 3 { &[][..] } else { &[first] };
            self.transfer(moved, is_load, signed_field(word, 12, 9), word >> 10 & 3);
        } else if source == SP && word & 0xff80_0000 == 0xf900_0000 {
            self.transfer(&[first], is_load, 8 * (word >> 10 & 0xfff) as i32, 2);
        }
        self
    }

    fn height_of(self, register: u32) -> Option<i32> {
        match register {
            SP => self.sp,
            FP => self.fp,
            _ => None,
        }
    }

    /// In mode 1 the stack pointer moves by the offset afterwards, and in mode 3 before.
    fn transfer(&mut self, registers: &[u32], is_load: bool, offset: i32, mode: u32) {
        let moved = self.sp.and_then(|height| height.checked_sub(offset));
        let first = if mode == 1 { self.sp } else { moved };
        for (nth, register) in (0..).zip(registers) {
            let place = first.and_then(|it| it.checked_sub(8 * nth));
            let saved = match *register {
                FP => &mut self.saved_fp,
                LINK => &mut self.saved_link,
                _ => continue,
            };
            if !is_load {
                *saved = saved.or(place);
            } else if *saved == place {
                *saved = None;
                self.fp = self.fp.filter(|_| *register != FP);
            }
        }
        if mode & 1 != 0 {
            self.sp = moved;
        }
    }
}
