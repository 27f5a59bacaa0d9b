//! The unwinder's step. The probes run it on live stacks, the recorder on copies, the tests on
//! made-up ones: only the [`Memory`] and the [`Tables`] differ.

use crate::arch::{self, Register, UserRegisters, signal_frame};
use crate::frame::{CodeOffset, Frame, Incomplete, ModuleId, ProcessAddress};
use crate::interpreter::JitFrames;
use crate::runtimes::go;
use crate::table::{CompactRule, Mapping, Rule, RuleKind, SavedAt};
use bytemuck::{Pod, Zeroable};

pub use crate::memory::Memory;

pub trait Tables {
    /// The last mapping that starts at or before the address, or any other where there is none.
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping>;
    /// Whether an address outside the mappings may be in code that no file backs.
    fn may_be_anonymous_code(&self, address: ProcessAddress) -> bool;
    /// `None` while the executable's table is not to be had.
    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule>;

    fn jit_frames(&self) -> Option<&JitFrames> {
        None
    }

    /// Told of each native frame and its rule, for a cache.
    fn note(&self, _address: ProcessAddress, _frame: Frame, _rule: &Rule) {}
}

/// A callee-saved register. Most frames never need it, so it is read only on demand.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Saved {
    word: u64,
    meaning: u64,
}

impl Saved {
    const VALUE: u64 = 0;
    const ADDRESS: u64 = 1;
    const UNKNOWN: Self = Self { word: 0, meaning: 2 };

    const fn value(word: u64) -> Self {
        Self { word, meaning: Self::VALUE }
    }

    const fn at(word: u64) -> Self {
        Self { word, meaning: Self::ADDRESS }
    }

    #[inline(always)]
    fn read(self, memory: &impl Memory) -> Result<u64, Incomplete> {
        match self.meaning {
            Self::VALUE => Ok(self.word),
            Self::ADDRESS => memory.word(self.word),
            _ => Err(Incomplete::UnsupportedRule),
        }
    }

    #[inline(always)]
    const fn in_caller(self, place: SavedAt, offset: i32, cfa: u64, base: u64) -> Self {
        match place {
            SavedAt::Unchanged => self,
            SavedAt::Cfa => Self::at(cfa.wrapping_add_signed(offset as i64)),
            SavedAt::Fp => Self::at(base.wrapping_add_signed(offset as i64)),
            SavedAt::Unknown => Self::UNKNOWN,
        }
    }
}

/// How the cursor came to its frame, which decides what else is known of it.
mod reached {
    /// The innermost frame: all registers are at hand.
    pub const FIRST: u64 = 0;
    /// Interrupted by a signal: all registers are in the signal's context.
    pub const BY_SIGNAL: u64 = 1;
    pub const BY_RULE: u64 = 2;
    /// With a link register, a frame record may lie anywhere in its frame: the stack pointer is
    /// then only known to be no lower than the cursor's.
    pub const BY_FRAME_POINTER: u64 = 3;
}

/// A frame pointer further than this from the stack pointer is taken for some other value.
const MAX_FRAME_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor has moved to the caller.
    Caller,
    Root,
    Failed(Incomplete),
    /// Nothing was emitted and the cursor has not moved: try again once the table is there.
    NeedsTable,
}

/// A place in a stack. It crosses from the kernel to user space with a stack's copy.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursor {
    pub first: UserRegisters,
    pc: u64,
    sp: u64,
    fp: Saved,
    rbx: Saved,
    reached: u64,
    /// Where the last signal frame that was passed keeps them; 0 before any.
    signal_registers: u64,
    /// The bits of a return address that pointer authentication signs it in.
    pub signature_bits: u64,
    /// 0 once thread-local storage says nothing of the callers.
    pub thread_pointer: u64,
}

impl Cursor {
    /// Moves to the innermost frame, which [`Cursor::first`] describes.
    #[inline(always)]
    pub fn rewind(&mut self) {
        self.pc = self.first.pc;
        self.sp = self.first.sp;
        self.fp = Saved::value(self.first.general[arch::FRAME_POINTER.0 as usize]);
        self.rbx = Saved::value(self.first.general[Register::RBX.0 as usize]);
        self.reached = reached::FIRST;
        self.signal_registers = 0;
    }

    pub const fn stack_pointer(&self) -> u64 {
        self.sp
    }

    pub const fn pc(&self) -> u64 {
        self.pc
    }

    /// Whether this frame has stopped at any instruction, and not in a call.
    pub const fn is_interrupted(&self) -> bool {
        self.reached <= reached::BY_SIGNAL
    }

    /// 0 where it is not known.
    #[inline(always)]
    pub(crate) fn frame_pointer(&self, memory: &impl Memory) -> u64 {
        if self.fp.meaning == Saved::VALUE { self.fp.word } else { memory.slot(self.fp.word) }
    }

    /// The callee's, if the last step went by that from a frame with this stack pointer; or else 0.
    #[inline(always)]
    pub(crate) const fn followed_frame_pointer(&self, callee_sp: u64) -> u64 {
        let is_followed = self.reached == reached::BY_FRAME_POINTER
            && self.sp != callee_sp
            && self.fp.word == self.sp.wrapping_sub(16);
        if is_followed { self.fp.word } else { 0 }
    }

    /// Only for a frame that [is interrupted](Self::is_interrupted).
    #[inline(always)]
    pub(crate) fn interrupted_register(&self, register: Register, memory: &impl Memory) -> u64 {
        match self.signal_registers {
            0 => self.first.general.get(usize::from(register.0)).copied().unwrap_or(0),
            saved => memory.slot(saved.wrapping_add(signal_frame::place(register))),
        }
    }

    /// Moves to a caller that a runtime has found. `fp_at` is 0 where the frame pointer is unchanged.
    #[inline(always)]
    pub(crate) const fn move_to(&mut self, pc: u64, sp: u64, fp_at: u64) {
        if fp_at != 0 {
            self.fp = Saved::at(fp_at);
        }
        self.return_to(pc);
        (self.sp, self.rbx, self.reached) = (sp, Saved::UNKNOWN, reached::BY_RULE);
    }

    /// An address inside the instruction that this frame is running. A return address, like the
    /// one after a system call, may lie in the next line or function already.
    #[inline(always)]
    pub const fn address(&self) -> ProcessAddress {
        let is_past = match self.reached {
            reached::FIRST => self.first.is_past_syscall(),
            reached::BY_SIGNAL => false,
            _ => true,
        };
        ProcessAddress(self.pc.wrapping_sub(is_past as u64))
    }

    /// Emits the cursor's frame, if it lies in mapped code, and moves to its caller.
    #[inline(always)]
    pub fn step(
        &mut self,
        tables: &impl Tables,
        memory: &impl Memory,
        emit: impl FnOnce(Frame),
    ) -> Step {
        let mut address = self.address();
        let mapping =
            tables.mapping_near(address).filter(|it| it.start <= address && address < it.end);
        if self.pc == 0 && self.is_past_root(memory) {
            return Step::Root;
        }
        if mapping.is_none() && !tables.may_be_anonymous_code(address) {
            return Step::Failed(match self.reached {
                reached::BY_FRAME_POINTER => Incomplete::NoUnwindInfo,
                _ => Incomplete::UnmappedCode,
            });
        }
        // One way on for both kinds of code halves the verifier's work.
        let rule = if let Some(mapping) = mapping.filter(|it| it.module != ModuleId::ANONYMOUS) {
            let Some(rule) = tables.rule(mapping.module, mapping.offset_of(address)) else {
                return Step::NeedsTable;
            };
            if matches!(rule.kind, RuleKind::Signal | RuleKind::FiberRoot)
                && self.reached != reached::FIRST
            {
                // No call precedes a trampoline's "return address": it is the trampoline's start.
                address = ProcessAddress(self.pc);
            }
            let frame = Frame::native(mapping.module, mapping.offset_of(address));
            emit(frame);
            tables.note(address, frame, rule);
            Some(rule).filter(|rule| rule.kind != RuleKind::FramePointer)
        } else if let Some(jit) = tables.jit_frames()
            && self.leave_jit_frame(jit, memory)
        {
            emit(jit.frame);
            return Step::Caller;
        } else {
            emit(Frame::jit(address));
            None
        };
        let moved = match rule {
            Some(rule) => self.apply(rule, memory),
            None => self.follow_frame_pointer(memory),
        };
        match moved {
            Ok(step) => step,
            Err(reason) => Step::Failed(reason),
        }
    }

    /// Returns whether the frame is one of these. Around a call, such code may have pushed a few registers.
    #[inline(never)]
    fn leave_jit_frame(&mut self, jit: &JitFrames, memory: &impl Memory) -> bool {
        let is_in = |[start, end]: [u64; 2], address| (start..end).contains(&address);
        if !is_in(jit.code, self.pc) {
            return false;
        }
        let base = if jit.rule.cfa & 1 == 0 { self.sp } else { self.frame_pointer(memory) };
        let lowest = base.wrapping_add((jit.rule.cfa >> 1).into());
        for pushed in [0, 16, 32, 48] {
            let cfa = lowest.wrapping_add(pushed);
            let caller = memory.slot(cfa.wrapping_sub(8));
            if is_in(jit.callers, caller) {
                self.leave_compact(jit.rule, cfa, caller);
                return true;
            }
            if jit.rule.cfa & 1 != 0 {
                break;
            }
        }
        false
    }

    /// Some fibers start as if called from address 0. A wrong rule may find a 0 as well, but hardly with
    /// the null frame pointer and the aligned stack that the ABI asks of a first frame.
    #[inline(always)]
    fn is_past_root(&self, memory: &impl Memory) -> bool {
        self.reached == reached::BY_RULE
            && self.sp.is_multiple_of(16)
            && self.fp.read(memory) == Ok(0)
    }

    #[inline(always)]
    pub const fn knows_stack_pointer(&self) -> bool {
        arch::LINK.is_none() || self.reached != reached::BY_FRAME_POINTER
    }

    #[inline(always)]
    const fn return_to(&mut self, address: u64) {
        self.pc = if arch::LINK.is_some() { address & !self.signature_bits } else { address };
    }

    /// Moves to the caller, as [`Cursor::step`] would by the full rule. It fails with the
    /// address of a word that `word` lacks, and can then be tried again.
    #[inline(always)]
    pub fn apply_compact(
        &mut self,
        rule: CompactRule,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Result<(), u64> {
        let mut base = self.sp;
        if rule.cfa & 1 != 0 {
            if self.fp.meaning != Saved::VALUE {
                // An unknown one has the address 0.
                self.fp = Saved::value(word(self.fp.word).ok_or(self.fp.word)?);
            }
            base = self.fp.word;
        }
        let cfa = base.wrapping_add((rule.cfa >> 1).into());
        let distance = if arch::LINK.is_some() { rule.other_offset.into() } else { -8 };
        let slot = cfa.wrapping_add_signed(distance);
        self.leave_compact(rule, cfa, word(slot).ok_or(slot)?);
        Ok(())
    }

    #[inline(always)]
    fn leave_compact(&mut self, rule: CompactRule, cfa: u64, return_address: u64) {
        self.return_to(return_address);
        if rule.fp_offset != 0 {
            self.fp = Saved::at(cfa.wrapping_add_signed(rule.fp_offset.into()));
        }
        if arch::LINK.is_none() && rule.other_offset != 0 {
            self.rbx = Saved::at(cfa.wrapping_add_signed(rule.other_offset.into()));
        }
        (self.sp, self.reached) = (cfa, reached::BY_RULE);
    }

    #[inline(always)]
    fn apply(&mut self, rule: &Rule, memory: &impl Memory) -> Result<Step, Incomplete> {
        match rule.kind {
            // Their registers say nothing once another function has been called.
            RuleKind::Clone | RuleKind::ReturnInRegister if self.reached > reached::BY_SIGNAL => {
                return Err(Incomplete::UnsupportedRule);
            }
            RuleKind::Signal => return self.leave_signal_frame(memory),
            RuleKind::Root | RuleKind::FiberRoot => return Ok(Step::Root),
            RuleKind::GoroutineIsNew => self.thread_pointer = 0,
            RuleKind::Unsupported => return Err(Incomplete::UnsupportedRule),
            RuleKind::Clone if self.register(arch::RESULT, memory)? == 0 => return Ok(Step::Root),
            _ => {}
        }
        let base = match rule.kind {
            // Go's tables are read only where there is no link register.
            RuleKind::Goroutine | RuleKind::GoroutineResumes if arch::LINK.is_none() => {
                if self.thread_pointer == 0 {
                    return Ok(Step::Root);
                }
                let found =
                    go::current_goroutine(rule, self.thread_pointer, self.address().0, memory)?;
                if found == 0 {
                    return Ok(Step::Root);
                }
                let sp = memory.word(found.wrapping_add(go::SAVED_SP))?;
                if rule.kind == RuleKind::GoroutineResumes {
                    self.pc = memory.word(found.wrapping_add(go::SAVED_PC))?;
                    (self.sp, self.fp, self.reached) = (sp, Saved::UNKNOWN, reached::BY_RULE);
                    return Ok(Step::Caller);
                }
                sp
            }
            RuleKind::GoroutineCallsC if arch::LINK.is_none() => {
                go::before_call_to_c(self.sp.wrapping_add_signed(rule.addend.into()), memory)?
            }
            _ => self.register(rule.base, memory)?,
        };
        let mut cfa = base.wrapping_add_signed(rule.offset.into());
        let is_loaded = matches!(rule.kind, RuleKind::Load | RuleKind::LoadIndexed);
        if is_loaded {
            if rule.kind == RuleKind::LoadIndexed {
                cfa = cfa.wrapping_add(self.register(Register::R9, memory)?.wrapping_mul(8));
            }
            cfa = memory.word(cfa)?.wrapping_add_signed(rule.addend.into());
        } else if rule.kind == RuleKind::Plt && self.pc & 15 >= rule.addend as u64 {
            cfa = cfa.wrapping_add(8);
        } else if !self.knows_stack_pointer() && rule.base == arch::STACK_POINTER {
            // The frame pointer points to where this frame has saved its caller's.
            if rule.fp != SavedAt::Cfa {
                return Err(Incomplete::NoUnwindInfo);
            }
            cfa = self.fp.read(memory)?.wrapping_sub(rule.fp_offset as u64);
        }
        let is_in_register = rule.kind == RuleKind::ReturnInRegister
            || arch::LINK.is_some() && rule.kind == RuleKind::Clone;
        let return_address = if is_in_register {
            self.register(Register(rule.addend as u8), memory)?
        } else if cfa <= self.sp && rule.base == arch::STACK_POINTER && !is_loaded {
            // Only a frame that says where its caller's stack is may move to another stack.
            return Err(Incomplete::BadFrame);
        } else {
            memory.word(cfa.wrapping_add_signed(rule.return_offset.into()))?
        };
        let mut fp = base;
        if rule.base != arch::FRAME_POINTER && (rule.fp == SavedAt::Fp || rule.rbx == SavedAt::Fp) {
            fp = self.fp.read(memory)?;
        }
        self.fp = self.fp.in_caller(rule.fp, rule.fp_offset, cfa, fp);
        self.rbx = self.rbx.in_caller(rule.rbx, rule.rbx_offset, cfa, fp);
        self.sp = cfa;
        self.return_to(return_address);
        self.reached = reached::BY_RULE;
        Ok(Step::Caller)
    }

    #[inline(always)]
    fn register(&self, register: Register, memory: &impl Memory) -> Result<u64, Incomplete> {
        let place = usize::from(register.0);
        // A frame that hangs on a scratch register across a call knows that its callees leave it
        // alone, as OpenSSL's helpers do. So it still has the value of the last interruption.
        let is_at_hand = self.reached <= reached::BY_SIGNAL
            || self.reached == reached::BY_RULE && arch::is_scratch(register);
        match register {
            arch::STACK_POINTER => Ok(self.sp),
            arch::FRAME_POINTER => self.fp.read(memory),
            Register::RBX if arch::LINK.is_none() => self.rbx.read(memory),
            _ if !is_at_hand => Err(Incomplete::UnsupportedRule),
            _ if self.signal_registers == 0 => {
                // The mask shows the verifier a bound that the compiler can't optimize away.
                let place = core::hint::black_box(place) & 31;
                self.first.general.get(place).copied().ok_or(Incomplete::UnsupportedRule)
            }
            _ => memory.word(self.signal_registers.wrapping_add(signal_frame::place(register))),
        }
    }

    #[inline(always)]
    fn follow_frame_pointer(&mut self, memory: &impl Memory) -> Result<Step, Incomplete> {
        let code = if self.is_interrupted() { memory.code(self.pc) } else { 0 };
        if let Some(bytes) = arch::frameless_bytes(code) {
            let sp = self.sp.wrapping_add(bytes);
            self.return_to(match arch::LINK {
                Some(link) => self.register(link, memory)?,
                None => memory.word(sp.wrapping_sub(8))?,
            });
            self.sp = sp;
            self.reached = reached::BY_FRAME_POINTER;
            return Ok(Step::Caller);
        }
        let frame = self.fp.read(memory)?;
        // A zero ends a chain of frame pointers. Anywhere else it is just a register's value.
        if frame == 0 && self.reached == reached::BY_FRAME_POINTER {
            return Ok(Step::Root);
        }
        if frame & 7 != 0 || frame.wrapping_sub(self.sp) > MAX_FRAME_BYTES {
            return Err(Incomplete::NoUnwindInfo);
        }
        self.return_to(memory.word(frame.wrapping_add(8))?);
        self.sp = frame.wrapping_add(16);
        self.fp = Saved::at(frame);
        self.rbx = Saved::UNKNOWN;
        self.reached = reached::BY_FRAME_POINTER;
        Ok(Step::Caller)
    }

    #[inline(always)]
    fn leave_signal_frame(&mut self, memory: &impl Memory) -> Result<Step, Incomplete> {
        let registers = self.sp.wrapping_add(signal_frame::REGISTERS);
        let pc = memory.word(registers.wrapping_add(signal_frame::PC))?;
        self.sp = memory.word(registers.wrapping_add(signal_frame::SP))?;
        self.pc = pc;
        self.fp = Saved::at(registers.wrapping_add(signal_frame::place(arch::FRAME_POINTER)));
        self.rbx = Saved::at(registers.wrapping_add(signal_frame::place(Register::RBX)));
        self.signal_registers = registers;
        self.reached = reached::BY_SIGNAL;
        Ok(Step::Caller)
    }
}
