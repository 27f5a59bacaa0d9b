//! What one x86-64 instruction does to a function's stack.

use crate::common::table::{self, Rule, RuleKind, SavedAt};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

/// Where the caller's value of a register is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kept {
    InRegister,
    /// This far below the CFA.
    Pushed(i32),
    Lost,
}

/// The state of a function's stack before one of its instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Height {
    /// How far the CFA lies above rsp, while that is known.
    above_rsp: Option<i32>,
    /// The same for rbp, while it is a frame pointer.
    above_rbp: Option<i32>,
    rbp: Kept,
    rbx: Kept,
    is_root: bool,
}

impl Height {
    pub const ENTRY: Self = Self {
        above_rsp: Some(8),
        above_rbp: None,
        rbp: Kept::InRegister,
        rbx: Kept::InRegister,
        is_root: false,
    };
    pub const ROOT: Self = Self { is_root: true, ..Self::ENTRY };

    pub fn is_root(self) -> bool {
        self.is_root
    }

    pub fn can_return(self) -> bool {
        self.above_rsp == Self::ENTRY.above_rsp && !self.is_root
    }

    /// `None` where the CFA has been lost track of.
    pub fn rule(self) -> Option<Rule> {
        if self.is_root {
            return Some(Rule::of_kind(RuleKind::Root));
        }
        let (base, offset) = match self.above_rbp {
            Some(offset) => (table::Register::RBP, offset),
            None => (table::Register::RSP, self.above_rsp.filter(|offset| *offset >= 8)?),
        };
        let [(fp, fp_offset), (rbx, rbx_offset)] = [self.rbp, self.rbx].map(|kept| match kept {
            Kept::InRegister => (SavedAt::Unchanged, 0),
            Kept::Pushed(below) => (SavedAt::Cfa, below.wrapping_neg()),
            Kept::Lost => (SavedAt::Unknown, 0),
        });
        Some(Rule {
            base,
            offset,
            fp,
            fp_offset,
            rbx,
            rbx_offset,
            ..Rule::of_kind(RuleKind::Offset)
        })
    }

    pub fn after(mut self, instruction: &Instruction) -> Self {
        let register = |operand| {
            let is_register = operand < instruction.op_count()
                && instruction.op_kind(operand) == OpKind::Register;
            if is_register {
                instruction.op_register(operand).full_register()
            } else {
                Register::None
            }
        };
        let (first, second) = (register(0), register(1));
        let grown = |height: Option<i32>, bytes: i64| height?.checked_add(bytes.try_into().ok()?);
        let constant = instruction
            .try_immediate(1)
            .ok()
            .map(|it| it as i64)
            .filter(|_| instruction.op_count() == 2);
        match (instruction.mnemonic(), first, second) {
            _ if self.is_root => {}
            // Only a thread's first function may clear the frame pointer without saving it.
            (Mnemonic::Xor, Register::RBP, Register::RBP) if self.rbp == Kept::InRegister => {
                return Self::ROOT;
            }
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
                self.above_rsp = grown(self.above_rsp, 8);
                let place = self.above_rsp.map_or(Kept::Lost, Kept::Pushed);
                self.change(first, |kept| if kept == Kept::InRegister { place } else { kept });
            }
            (Mnemonic::Pop | Mnemonic::Popfq, ..) => self.pop(first),
            (Mnemonic::Leave, ..) => {
                self.above_rsp = self.above_rbp;
                self.pop(Register::RBP);
            }
            (Mnemonic::Sub, Register::RSP, _) => {
                self.above_rsp = constant.and_then(|it| grown(self.above_rsp, it))
            }
            (Mnemonic::Add, Register::RSP, _) => {
                self.above_rsp = constant.and_then(|it| grown(self.above_rsp, it.checked_neg()?));
            }
            (Mnemonic::Mov, Register::RSP, Register::RBP) => self.above_rsp = self.above_rbp,
            (Mnemonic::Lea, Register::RSP, _) => {
                let from = match (instruction.memory_base(), instruction.memory_index()) {
                    (Register::RSP, Register::None) => self.above_rsp,
                    (Register::RBP, Register::None) => self.above_rbp,
                    _ => None,
                };
                self.above_rsp =
                    grown(from, (instruction.memory_displacement64() as i64).wrapping_neg());
            }
            // Elsewhere than right above its saved value, rbp is just a pointer to some local.
            (Mnemonic::Mov, Register::RBP, Register::RSP)
                if self.above_rsp.map(Kept::Pushed) == Some(self.rbp) =>
            {
                self.above_rbp = self.above_rsp;
            }
            (
                Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Call | Mnemonic::Jmp,
                ..,
            ) => {}
            (Mnemonic::Mul | Mnemonic::Div | Mnemonic::Idiv, ..) => {}
            (Mnemonic::Xchg, ..) => [first, second].into_iter().for_each(|it| self.overwrite(it)),
            _ => self.overwrite(first),
        }
        self
    }

    fn pop(&mut self, register: Register) {
        let place = self.above_rsp.map(Kept::Pushed);
        self.overwrite(register);
        self.change(register, |kept| if Some(kept) == place { Kept::InRegister } else { kept });
        self.above_rsp = self.above_rsp.and_then(|height| height.checked_sub(8));
        if self.can_return() {
            // Whatever was saved has been restored, by a pop or otherwise.
            (self.rbp, self.rbx) = (Kept::InRegister, Kept::InRegister);
        }
    }

    fn overwrite(&mut self, register: Register) {
        self.change(register, |kept| if kept == Kept::InRegister { Kept::Lost } else { kept });
        match register {
            Register::RSP => self.above_rsp = None,
            Register::RBP => self.above_rbp = None,
            _ => {}
        }
    }

    fn change(&mut self, register: Register, how: impl FnOnce(Kept) -> Kept) {
        match register {
            Register::RBP => self.rbp = how(self.rbp),
            Register::RBX => self.rbx = how(self.rbx),
            _ => {}
        }
    }
}
