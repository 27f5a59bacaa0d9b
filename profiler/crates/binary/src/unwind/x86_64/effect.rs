//! What one x86-64 instruction does to the general registers, and to the words that they point at.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind,
    Register,
};

/// A register's value plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterOffset {
    pub base: Register,
    pub offset: i32,
}

impl RegisterOffset {
    pub const fn new(base: Register, offset: i32) -> Self {
        Self { base, offset }
    }

    /// Whether these bytes overlap the word at `other`.
    pub fn overlaps(self, bytes: usize, other: Self) -> bool {
        let distance = i64::from(other.offset) - i64::from(self.offset);
        self.base == other.base && (-7..bytes as i64).contains(&distance)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Set(Register, RegisterOffset),
    Load(Register, RegisterOffset),
    Store(RegisterOffset, Register),
    /// The register gets a value that is not followed.
    Clobber(Register),
    /// So do this many bytes.
    Overwrite(RegisterOffset, usize),
}

impl Effect {
    pub fn written(self) -> Option<Register> {
        match self {
            Self::Set(register, _) | Self::Load(register, _) | Self::Clobber(register) => {
                Some(register)
            }
            Self::Store(..) | Self::Overwrite(..) => None,
        }
    }
}

pub struct Effects {
    factory: InstructionInfoFactory,
    list: Vec<Effect>,
}

impl Effects {
    pub fn new() -> Self {
        Self { factory: InstructionInfoFactory::new(), list: Vec::new() }
    }

    /// In order. A call has none, as its callee undoes its push.
    pub fn of(&mut self, instruction: &Instruction) -> &[Effect] {
        use Effect::{Clobber, Load, Overwrite, Set, Store};
        use Register::{RBP, RSP};
        let whole = |operand| {
            let is_register = instruction.op_kind(operand) == OpKind::Register;
            Some(instruction.op_register(operand)).filter(|it| is_register && it.is_gpr64())
        };
        let (first, second) = (whole(0), whole(1));
        let constant = || i32::try_from(instruction.try_immediate(1).ok()? as i64).ok();
        let address = address_of(instruction);
        let (top, moved) =
            (RegisterOffset::new(RSP, 0), |bytes| Set(RSP, RegisterOffset::new(RSP, bytes)));
        let step = instruction.stack_pointer_increment();
        let known: &[Effect] = match (instruction.mnemonic(), first, second, address) {
            (Mnemonic::Call, ..) if is_disguised_push(instruction) => &[moved(-8)],
            (Mnemonic::Call | Mnemonic::Ret, ..) => &[],
            (Mnemonic::Push, Some(RSP), ..) => &[moved(-8), Overwrite(top, 8)],
            (Mnemonic::Push, Some(from), ..) => &[moved(-8), Store(top, from)],
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => &[moved(step), Overwrite(top, 8)],
            (Mnemonic::Pop, Some(RSP), ..) => &[Load(RSP, top)],
            (Mnemonic::Pop, Some(to), ..) => &[Load(to, top), moved(8)],
            (Mnemonic::Pop | Mnemonic::Popfq, ..) if step == 8 => &[moved(8)],
            (Mnemonic::Leave, ..) => {
                &[Set(RSP, RegisterOffset::new(RBP, 0)), Load(RBP, top), moved(8)]
            }
            (Mnemonic::Mov, Some(to), Some(from), _) => &[Set(to, RegisterOffset::new(from, 0))],
            (Mnemonic::Mov, Some(to), _, Some(at)) => &[Load(to, at)],
            (Mnemonic::Mov, _, Some(from), Some(at)) => &[Store(at, from)],
            (Mnemonic::Lea, Some(to), _, Some(sum)) => &[Set(to, sum)],
            (Mnemonic::Add, Some(to), ..) => {
                &[constant().map_or(Clobber(to), |it| Set(to, RegisterOffset::new(to, it)))]
            }
            (Mnemonic::Sub, Some(to), ..) => {
                let negated = constant().and_then(i32::checked_neg);
                &[negated.map_or(Clobber(to), |it| Set(to, RegisterOffset::new(to, it)))]
            }
            _ => return self.of_other(instruction, address),
        };
        self.list.clear();
        self.list.extend_from_slice(known);
        &self.list
    }

    fn of_other(
        &mut self,
        instruction: &Instruction,
        address: Option<RegisterOffset>,
    ) -> &[Effect] {
        use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
        let writes = |access| matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite);
        self.list.clear();
        // Most of the work is on vectors, and this spares them the full answer.
        if instruction.op0_kind() == OpKind::Register
            && instruction.op0_register().is_vector_register()
            && instruction.rflags_modified() == 0
        {
            return &self.list;
        }
        let info = self.factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        if instruction.op0_kind() == OpKind::Memory && writes(info.op0_access()) {
            self.list
                .extend(address.map(|at| Effect::Overwrite(at, instruction.memory_size().size())));
        }
        let written = info.used_registers().iter().filter(|it| writes(it.access()));
        let general = written.map(|it| it.register().full_register()).filter(|it| it.is_gpr64());
        self.list.extend(general.map(Effect::Clobber));
        &self.list
    }
}

/// A call of the next instruction, which is how some code learns its own address.
pub fn is_disguised_push(instruction: &Instruction) -> bool {
    instruction.is_call_near() && instruction.near_branch_target() == instruction.next_ip()
}

/// That of the memory operand, if there is one and it is so simple.
fn address_of(instruction: &Instruction) -> Option<RegisterOffset> {
    let base = instruction.memory_base();
    let is_simple = base.is_gpr64()
        && instruction.memory_index() == Register::None
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    is_simple.then(|| RegisterOffset::new(base, instruction.memory_displacement64() as i32))
}
