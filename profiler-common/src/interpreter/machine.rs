//! Running a walker. The probes do so on a live thread, and the tests on made-up memory.

use super::bytecode::{Instruction, MAX_READ_BYTES, Operand, REGISTERS, opcode};
use crate::frame::{CodeId, Entry, Frame, Incomplete, mix};
use bytemuck::{Pod, Zeroable};

/// Enough to search 16,384 threads' states, and then to walk the deepest stack.
pub const MAX_STEPS: u32 = 1 << 18;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Machine {
    /// The number of the next instruction.
    pub next: u64,
    /// The number of the reason why the frames end too soon; 0 once they are whole.
    cut: u64,
    has_failed_to_read: u64,
    /// A read into the last register must not pass the end.
    pub registers: [u64; REGISTERS + 32],
}

/// The thread that is walked, and the stack that is taken of it.
pub trait Host {
    fn machine(&mut self) -> &mut Machine;
    /// Into the registers from `first` on.
    fn read(&mut self, first: u8, bytes: u8, address: u64) -> bool;
    fn thread_register(&mut self, number: u64) -> u64;
    fn locate(&mut self, address: u64) -> Entry;
    /// Returns whether the stack had room.
    fn push(&mut self, frame: Frame) -> bool;
    /// Returns whether they are needed.
    fn begin_names(&mut self, code: CodeId) -> bool;
    fn copy(&mut self, address: u64);
    fn send_names(&mut self, first_word: u8);
}

impl Machine {
    /// A walk that runs out of steps or of room is too deep.
    #[inline(always)]
    pub fn start(&mut self) {
        (self.next, self.cut, self.has_failed_to_read) = (0, Incomplete::TooDeep as u64, 0);
    }

    /// The marker that must end the frames.
    #[inline(always)]
    pub fn cut(&self) -> Option<Frame> {
        (self.cut != 0).then(|| Frame::cut(self.cut))
    }

    #[inline(always)]
    fn value(&self, operand: &Operand) -> u64 {
        let register = self.registers[usize::from(operand.register)];
        let field = register.wrapping_shl(operand.up.into()).wrapping_shr(operand.down.into());
        field.wrapping_add_signed(operand.addend.into())
    }
}

/// Returns whether the walk goes on.
#[inline(always)]
pub fn step(host: &mut impl Host, instruction: &Instruction) -> bool {
    const { assert!(MAX_READ_BYTES <= u8::MAX as usize) };
    let machine = host.machine();
    let (left, right) = (machine.value(&instruction.left), machine.value(&instruction.right));
    let result = usize::from(instruction.result);
    machine.next = machine.next.wrapping_add(1);
    let mut jump_if = |condition: bool| {
        if condition {
            machine.next = instruction.argument.into();
        }
    };
    match instruction.opcode {
        opcode::JUMP_IF_EQUAL => jump_if(left == right),
        opcode::JUMP_IF_UNEQUAL => jump_if(left != right),
        opcode::JUMP_IF_BELOW => jump_if(left < right),
        opcode::JUMP_IF_AT_LEAST => jump_if(left >= right),
        opcode::ADD => machine.registers[result] = left.wrapping_add(right),
        opcode::SUBTRACT => machine.registers[result] = left.wrapping_sub(right),
        opcode::MULTIPLY => machine.registers[result] = left.wrapping_mul(right),
        opcode::AND => machine.registers[result] = left & right,
        opcode::HASH => {
            machine.registers[result] = mix(mix(machine.registers[result], left), right)
        }
        opcode::READ => {
            let is_read = host.read(instruction.result, instruction.argument as u8, right);
            host.machine().has_failed_to_read |= u64::from(!is_read);
        }
        opcode::THREAD_REGISTER => host.machine().registers[result] = host.thread_register(right),
        opcode::LOCATE => host.machine().registers[result] = Frame::entry(host.locate(right)).0,
        opcode::MARK => return host.push(Frame(left << 56 | right)),
        opcode::FRAME => {
            let code = CodeId::of_hash(left);
            if !host.push(Frame::interpreted(code, right)) {
                return false;
            }
            if !host.begin_names(code) {
                host.machine().next = instruction.argument.into();
            }
        }
        opcode::COPY => host.copy(right),
        opcode::SEND => host.send_names(instruction.result),
        _ => {
            let is_unread = right != 0 && machine.has_failed_to_read != 0;
            machine.cut = if is_unread { Incomplete::UnreadableStack as u64 } else { right };
            return false;
        }
    }
    true
}
