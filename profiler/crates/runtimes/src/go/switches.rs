//! The runtime's functions that leave a goroutine's stack for the thread's own. Their instructions say
//! where they switch, and where this version keeps the way back, of which [`hotwait_common::runtimes::go`]
//! has a sketch.

use hotwait_common::arch::Register;
use hotwait_common::runtimes::go::{GoroutineLocator, SAVED_SP, THREAD};
use hotwait_common::table::{Rule, RuleKind};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register as R};

/// It runs a function on the system stack, and returns.
pub const SYSTEM_STACK: &[u8] = b"runtime.systemstack";
const CALLS_C: &[u8] = b"runtime.asmcgocall";
/// They never return: the goroutine is resumed in their caller, on any thread.
const GROWS_STACK: &[u8] = b"runtime.morestack";
const YIELDS: &[u8] = b"runtime.mcall";
/// It goes the other way, and has no caller from then on.
const RESUMES: &[u8] = b"gogo";
pub const ALL: [&[u8]; 5] = [SYSTEM_STACK, CALLS_C, GROWS_STACK, YIELDS, RESUMES];
/// It returns in the parent. The child goes on in it on a new stack, with the parent's frame pointer.
pub const STARTS_THREAD: &[u8] = b"runtime.clone";
/// None is nearly as long.
pub const MAX_BYTES: u64 = 4096;

pub fn decode(code: &[u8], start: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect()
}

/// Where a program keeps the goroutine of a thread.
#[derive(Clone, Copy)]
pub struct Layout {
    thread_local: ThreadLocal,
    current_offset: i32,
}

#[derive(Clone, Copy)]
enum ThreadLocal {
    At(i32),
    /// The loader writes its place into the word at this address.
    Told(u64),
}

impl Layout {
    /// From the code of [`SYSTEM_STACK`], which ends by loading the goroutine's stack pointer.
    pub fn of(code: &[Instruction]) -> Option<Self> {
        let back = code
            .iter()
            .rposition(|it| is_load(it, R::RSP) && it.memory_displacement64() == SAVED_SP)?;
        let source = |end: usize| {
            let register = code[end].memory_base();
            code[..end].iter().rposition(|it| is_move_to(it, register))
        };
        let goroutine = source(back).filter(|it| code[*it].op1_kind() == OpKind::Memory)?;
        let thread = source(goroutine).filter(|it| code[*it].memory_displacement64() == THREAD)?;
        let running = source(thread).filter(|it| code[*it].memory_segment() == R::FS)?;
        let thread_local = match source(running).map(|it| &code[it]) {
            None => ThreadLocal::At(code[running].memory_displacement32() as i32),
            Some(it) if it.is_ip_rel_memory_operand() => {
                ThreadLocal::Told(it.ip_rel_memory_address())
            }
            Some(it) => ThreadLocal::At(it.try_immediate(1).ok()? as i32),
        };
        Some(Self { thread_local, current_offset: code[goroutine].memory_displacement32() as i32 })
    }

    fn seen_from(self, address: u64) -> Option<GoroutineLocator> {
        let thread_local = match self.thread_local {
            ThreadLocal::At(distance) => Some(distance).filter(|it| *it < 0),
            ThreadLocal::Told(word) => {
                word.checked_sub(address)?.try_into().ok().filter(|it| *it > 0)
            }
        };
        Some(GoroutineLocator { thread_local: thread_local?, offset: self.current_offset })
    }
}

/// The rules of one of [`ALL`]. `usual` gives those that hold on the goroutine's stack.
pub fn rules(
    name: &[u8],
    code: &[Instruction],
    layout: Option<Layout>,
    usual: impl Fn(u64) -> Rule,
) -> Vec<(u64, Rule)> {
    // While the stack is another: the rule of the instruction that left, and the stores since.
    let (mut left, mut stores, mut rules) = (None::<Rule>, Vec::new(), Vec::new());
    for (index, instruction) in code.iter().enumerate() {
        let rule_at = |address| {
            let Some(left) = left else { return Some(usual(address)) };
            let based = Rule { base: Register::RBP, ..left };
            Some(match (name, &stores[..]) {
                (CALLS_C, &[goroutine, addend, ..]) if goroutine - 8 == addend => {
                    Rule { kind: RuleKind::GoroutineCallsC, addend, ..based }
                }
                (CALLS_C | RESUMES, _) => return None,
                (SYSTEM_STACK, _) => layout?.seen_from(address)?.rule(RuleKind::Goroutine, based),
                _ => layout?.seen_from(address)?.rule(RuleKind::GoroutineResumes, based),
            })
        };
        // A caller's rule is looked up one byte before its return address.
        let last = (instruction.mnemonic() == Mnemonic::Call)
            .then(|| instruction.next_ip().wrapping_sub(1));
        for address in [instruction.ip()].into_iter().chain(last) {
            rules.push((address, rule_at(address).unwrap_or(Rule::UNSUPPORTED)));
        }
        // A thread that is on its own stack already only makes room, and aligns it.
        let realigns = code
            .get(index + 1)
            .is_some_and(|next| next.mnemonic() == Mnemonic::And && next.op0_register() == R::RSP);
        if left.is_none() && (realigns || is_move_to(instruction, R::RSP)) {
            left = Some(usual(instruction.ip()));
            stores.clear();
        } else if is_move_to(instruction, R::RSP) {
            left = None;
        } else if instruction.op0_kind() == OpKind::Memory && instruction.memory_base() == R::RSP {
            stores.push(instruction.memory_displacement32() as u8 as i32);
        }
    }
    rules
}

/// The rules of [`STARTS_THREAD`].
pub fn rules_of_new_thread(code: &[Instruction]) -> Vec<(u64, Rule)> {
    let first = |mnemonic| code.iter().find(|it| it.mnemonic() == mnemonic);
    let starts = [
        (code.first().map(Instruction::ip), RuleKind::Offset),
        (first(Mnemonic::Syscall).map(Instruction::ip), RuleKind::Clone),
        (first(Mnemonic::Ret).map(Instruction::next_ip), RuleKind::Root),
    ];
    let rules = starts.into_iter().map(|(start, kind)| Some((start?, Rule::of_kind(kind))));
    let rules = rules.collect::<Option<Vec<_>>>();
    rules.filter(|it| it.is_sorted_by_key(|(start, _)| *start)).unwrap_or_default()
}

fn is_move_to(instruction: &Instruction, register: R) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_kind() == OpKind::Register
        && instruction.op0_register() == register
        && register != R::None
}

fn is_load(instruction: &Instruction, register: R) -> bool {
    is_move_to(instruction, register) && instruction.op1_kind() == OpKind::Memory
}
