//! Writing a [`Walker`]. Each method adds instructions, which the probes run later: a [`Value`] is
//! what they will have in hand by then.

use bytemuck::Zeroable;
use hotwait_common::frame::{Entry, Frame, Incomplete};
use hotwait_common::interpreter::bytecode::{
    Instruction, MAX_READ_BYTES, Operand, REGISTERS, opcode, register,
};
use hotwait_common::interpreter::{CODE_WORDS, COPY_BYTES, Walker};
use std::ops::{Add, Sub};
use std::sync::Arc;

/// Some bits of a register, plus a constant.
#[derive(Clone, Copy)]
pub struct Value {
    register: u8,
    lowest_bit: u8,
    bits: u8,
    addend: i64,
}

/// What a walker is given, and gives back. See [`register`].
pub mod input {
    use super::{Value, register};

    pub const THREAD_POINTER: Value = Value::of(register::THREAD_POINTER);
    pub const PID: Value = Value::of(register::PID);
    pub const HAS_WHOLE_STACK: Value = Value::of(register::HAS_WHOLE_STACK);
    pub const MAY_BE_IN_JIT: Value = Value::of(register::MAY_BE_IN_JIT);
    pub const FUTEX: Value = Value::of(register::FUTEX);
    pub const KEPT: Value = Value::of(register::KEPT);
    pub const LOCK_HOLDER: Value = Value::of(register::LOCK_HOLDER);
}

#[derive(Clone, Copy)]
pub struct Condition(u8, Value, Value);

#[derive(Clone, Copy)]
pub struct Label(usize);

impl Value {
    const fn of(register: u8) -> Self {
        Self { register, lowest_bit: 0, bits: 64, addend: 0 }
    }

    /// So many of its bits, from this one on. It must have nothing added.
    pub fn bits(self, lowest: u32, count: u32) -> Self {
        debug_assert_eq!(self.addend, 0);
        let lowest = lowest.min(u32::from(self.bits) - 1) as u8;
        let bits = count.clamp(1, (self.bits - lowest).into()) as u8;
        Self { lowest_bit: self.lowest_bit + lowest, bits, ..self }
    }

    pub fn u32(self) -> Self {
        self.bits(0, 32)
    }

    pub fn u8(self) -> Self {
        self.bits(0, 8)
    }

    /// For a mask of one bit.
    pub fn has(self, flag: u32) -> Condition {
        self.bits(flag.trailing_zeros(), 1).is_not(0)
    }

    pub fn is(self, other: impl Into<Self>) -> Condition {
        Condition(opcode::JUMP_IF_EQUAL, self, other.into())
    }

    pub fn is_not(self, other: impl Into<Self>) -> Condition {
        !self.is(other)
    }

    pub fn is_below(self, other: impl Into<Self>) -> Condition {
        Condition(opcode::JUMP_IF_BELOW, self, other.into())
    }

    pub fn is_at_least(self, other: impl Into<Self>) -> Condition {
        !self.is_below(other)
    }

    fn operand(self) -> Option<Operand> {
        let (up, addend) = (64 - self.lowest_bit - self.bits, self.addend.try_into().ok()?);
        Some(Operand { register: self.register, up, down: 64 - self.bits, padding: 0, addend })
    }
}

impl From<u32> for Value {
    fn from(constant: u32) -> Self {
        Self::of(register::ZERO) + constant
    }
}

impl Add<u32> for Value {
    type Output = Self;

    fn add(self, constant: u32) -> Self {
        Self { addend: self.addend + i64::from(constant), ..self }
    }
}

impl Sub<u32> for Value {
    type Output = Self;

    fn sub(self, constant: u32) -> Self {
        Self { addend: self.addend - i64::from(constant), ..self }
    }
}

impl std::ops::Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        let opposite = match self.0 {
            opcode::JUMP_IF_EQUAL => opcode::JUMP_IF_UNEQUAL,
            opcode::JUMP_IF_UNEQUAL => opcode::JUMP_IF_EQUAL,
            opcode::JUMP_IF_BELOW => opcode::JUMP_IF_AT_LEAST,
            _ => opcode::JUMP_IF_BELOW,
        };
        Self(opposite, self.1, self.2)
    }
}

pub struct Assembler {
    /// Each with the label that it jumps to.
    code: Vec<(Instruction, Option<Label>)>,
    labels: Vec<u16>,
    /// Those that are taken inside a block are free again after it.
    free_register: usize,
    /// An offset or an address from the file does not fit.
    is_broken: bool,
}

/// Control flow.
impl Assembler {
    const DONE: Label = Label(0);
    const FAILED: Label = Label(1);

    /// `None` if it is too large, or the offsets are.
    pub fn walker(language: &str, body: impl FnOnce(&mut Self)) -> Option<Arc<Walker>> {
        let free_register = register::FIRST_FREE.into();
        let mut it = Self { code: Vec::new(), labels: vec![0; 2], free_register, is_broken: false };
        body(&mut it);
        for (label, reason) in [(Self::DONE, 0), (Self::FAILED, Incomplete::BadFrame as u32)] {
            it.place(label);
            it.emit(opcode::STOP, 0, 0, reason);
        }
        let mut walker = Walker::zeroed();
        walker.language.get_mut(..language.len())?.copy_from_slice(language.as_bytes());
        let room = walker.instructions.get_mut(..it.code.len()).filter(|_| !it.is_broken)?;
        for (place, (instruction, label)) in room.iter_mut().zip(it.code) {
            let argument = label.map_or(instruction.argument, |label| it.labels[label.0]);
            *place = Instruction { argument, ..instruction };
        }
        Some(walker.into())
    }

    /// The body is given its own end, to jump to.
    pub fn block(&mut self, body: impl FnOnce(&mut Self, Label)) {
        let (end, free_register) = (self.label(), self.free_register);
        body(self, end);
        self.place(end);
        self.free_register = free_register;
    }

    /// The body is given the loop's start and its end.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Self, Label, Label)) {
        let start = self.label();
        self.place(start);
        self.block(|it, end| {
            body(it, start, end);
            it.jump(start);
        });
    }

    pub fn when(&mut self, condition: Condition, body: impl FnOnce(&mut Self)) {
        self.block(|it, end| {
            it.jump_if(!condition, end);
            body(it);
        });
    }

    pub fn either(
        &mut self,
        condition: Condition,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        self.block(|it, end| {
            it.when(condition, |it| {
                then(it);
                it.jump(end);
            });
            otherwise(it);
        });
    }

    pub fn jump(&mut self, label: Label) {
        self.jump_if(Value::from(0).is(0), label);
    }

    pub fn jump_if(&mut self, Condition(opcode, left, right): Condition, label: Label) {
        self.emit(opcode, 0, left, right).1 = Some(label);
    }

    /// The frames so far are all that there are.
    pub fn finish_if(&mut self, condition: Condition) {
        self.jump_if(condition, Self::DONE);
    }

    /// Otherwise the frames are cut here.
    pub fn require(&mut self, condition: Condition) {
        self.jump_if(!condition, Self::FAILED);
    }

    fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    fn place(&mut self, label: Label) {
        self.labels[label.0] = self.code.len() as u16;
    }

    fn emit(
        &mut self,
        opcode: u8,
        result: u8,
        left: impl Into<Value>,
        right: impl Into<Value>,
    ) -> &mut (Instruction, Option<Label>) {
        let operands = left.into().operand().zip(right.into().operand());
        self.is_broken |= operands.is_none();
        let (left, right) = operands.unwrap_or((Operand::zeroed(), Operand::zeroed()));
        self.code.push_mut((Instruction { opcode, result, argument: 0, left, right }, None))
    }

    fn registers(&mut self, count: usize) -> u8 {
        self.free_register += count;
        self.is_broken |= self.free_register > REGISTERS;
        (self.free_register - count) as u8
    }
}

/// Values.
impl Assembler {
    pub fn variable(&mut self, initial: impl Into<Value>) -> Value {
        self.add(0, initial)
    }

    /// For a whole register, such as a [`Self::variable`].
    pub fn set(&mut self, variable: Value, value: impl Into<Value>) {
        self.emit(opcode::ADD, variable.register, 0, value);
    }

    pub fn add(&mut self, left: impl Into<Value>, right: impl Into<Value>) -> Value {
        self.compute(opcode::ADD, left, right)
    }

    pub fn subtract(&mut self, left: Value, right: impl Into<Value>) -> Value {
        self.compute(opcode::SUBTRACT, left, right)
    }

    pub fn and(&mut self, value: Value, mask: u32) -> Value {
        self.compute(opcode::AND, value, mask)
    }

    /// A pointer that has flags in so many of its low bits, without them.
    pub fn untagged(&mut self, pointer: Value, bits: u32) -> Value {
        self.compute(opcode::AND, pointer, Value::from(0) - (1 << bits))
    }

    /// The address of an array's element.
    pub fn element(&mut self, array: Value, index: Value, bytes: u32) -> Value {
        let offset = self.compute(opcode::MULTIPLY, index, bytes);
        self.add(array, offset)
    }

    /// Where the process has an ELF address of the interpreter's file.
    pub fn address(&self, in_file: u64) -> Value {
        Value { addend: in_file.min(u32::MAX.into()) as i64, ..Value::of(register::LOAD_BIAS) }
    }

    pub fn thread_register(&mut self, number: u8) -> Value {
        self.compute(opcode::THREAD_REGISTER, 0, u32::from(number))
    }

    /// The fields of a struct at these offsets, each in the low bits of its value. Those that lie near
    /// each other take one read. What can't be read is 0.
    pub fn fields<const N: usize>(&mut self, address: Value, offsets: [u32; N]) -> [Value; N] {
        let mut values = [None; N];
        let unread = |values: [Option<Value>; N]| (0..N).filter(move |nth| values[*nth].is_none());
        while let Some(start) = unread(values).map(|nth| offsets[nth] & !7).min() {
            let near = unread(values).filter(|nth| offsets[*nth] - start < MAX_READ_BYTES as u32);
            let words = near.clone().map(|nth| (offsets[nth] - start) / 8 + 1).max().unwrap_or(1);
            let first = self.registers(words as usize);
            self.emit(opcode::READ, first, 0, address + start).0.argument = 8 * words as u16;
            for nth in near {
                let word = Value::of(first.wrapping_add(((offsets[nth] - start) / 8) as u8));
                values[nth] = Some(word.bits(offsets[nth] % 8 * 8, 64));
            }
        }
        values.map(|it| it.unwrap_or(0.into()))
    }

    pub fn field(&mut self, address: Value, offset: u32) -> Value {
        self.fields(address, [offset])[0]
    }

    fn compute(&mut self, opcode: u8, left: impl Into<Value>, right: impl Into<Value>) -> Value {
        let result = self.registers(1);
        self.emit(opcode, result, left, right);
        Value::of(result)
    }
}

/// The stack.
impl Assembler {
    /// What tells a piece of code from all others. [`Self::mix`] can add to it.
    pub fn identity(&mut self, parts: &[Value]) -> Value {
        let identity = self.variable(Value::of(register::SEED));
        self.mix(identity, parts);
        identity
    }

    pub fn mix(&mut self, identity: Value, parts: &[Value]) {
        for pair in parts.chunks(2) {
            self.emit(
                opcode::HASH,
                identity.register,
                pair[0],
                pair.get(1).map_or(0.into(), |it| *it),
            );
        }
    }

    /// Adds a frame. `names` runs only for code that is new to the recorder: it [copies](Self::copy)
    /// what names the code, and returns the words that its language is given to decode that.
    pub fn frame<const N: usize>(
        &mut self,
        (identity, instruction): (Value, Value),
        names: impl FnOnce(&mut Self) -> [Value; N],
    ) {
        const { assert!(N <= CODE_WORDS) };
        self.block(|it, end| {
            it.emit(opcode::FRAME, 0, identity, instruction).1 = Some(end);
            let (words, first) = (names(it), it.registers(CODE_WORDS));
            for nth in 0..CODE_WORDS {
                let word = words.get(nth).map_or(0.into(), |it| *it);
                it.set(Value::of(first.wrapping_add(nth as u8)), word);
            }
            it.emit(opcode::SEND, first, 0, 0);
        });
    }

    /// So many bytes at least, unless the address is 0.
    pub fn copy(&mut self, address: Value, bytes: u32) {
        self.when(address.is_not(0), |it| {
            for offset in (0..bytes).step_by(COPY_BYTES) {
                it.emit(opcode::COPY, 0, 0, address + offset);
            }
        });
    }

    pub fn mark(&mut self, entry: Entry) {
        let Frame(word) = Frame::entry(entry);
        self.emit(opcode::MARK, 0, (word >> 56) as u32, word as u32);
    }

    /// Says that the frames since the last mark are run by the native frame that holds this address.
    pub fn mark_entry_at(&mut self, address: Value) {
        let marker = self.compute(opcode::LOCATE, 0, address);
        self.emit(opcode::MARK, 0, 0, marker);
    }

    /// Whether the address is in one of the native frames that were unwound.
    pub fn is_on_stack(&mut self, address: Value) -> Condition {
        let marker = self.compute(opcode::LOCATE, 0, address);
        marker.bits(56, 8).is((Frame::entry(Entry::Frame(0)).0 >> 56) as u32)
    }
}
