//! Stacks are built as a CPU would build them, and the step must find their calls again.

use bytemuck::Zeroable;
use hotwait_common::arch::Register;
use hotwait_common::frame::{CodeOffset, Frame, FrameKind, Incomplete, ModuleId, ProcessAddress};
use hotwait_common::table::{Mapping, ROW_BITS, Rule, RuleKind, SavedAt, Span, bisect};
use hotwait_common::unwind::{Cursor, Memory, Step, Tables};
use proptest::prelude::*;
use std::collections::HashMap;

const CODE: u64 = 0x40_0000;
const FUNCTION_BYTES: u64 = 0x100;
const MAPPING: Mapping = Mapping {
    start: ProcessAddress(CODE),
    end: ProcessAddress(2 * CODE),
    offset_at_start: 0,
    module: ModuleId(3),
};

/// How a function lays out its frame.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Plain,
    /// It saves both registers and uses them for something else.
    Clobbering,
    OnRbp,
    OnRbx,
    Realigned,
    /// It keeps a frame pointer, and has no unwind data.
    Undescribed,
    /// A signal interrupts it, so that the next function is a handler.
    Interrupted,
}

#[derive(Default)]
struct Machine {
    memory: HashMap<u64, u64>,
    /// Function `n` has rule `n`.
    rules: Vec<Rule>,
    /// The address that the step should give for each.
    expected: Vec<u64>,
    sp: u64,
    rbp: u64,
    rbx: u64,
}

impl Memory for Machine {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        self.memory.get(&address).copied().ok_or(Incomplete::UnreadableStack)
    }
}

impl Tables for Machine {
    fn mapping_near(&self, _: ProcessAddress) -> Option<&Mapping> {
        Some(&MAPPING)
    }

    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        false
    }

    fn rule(&self, _: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        self.rules.get((u64::from(offset.0) / FUNCTION_BYTES) as usize)
    }
}

impl Machine {
    fn push(&mut self, word: u64) {
        self.sp -= 8;
        self.memory.insert(self.sp, word);
    }

    /// Returns the function's start.
    fn define(&mut self, rule: Rule, expected_offset: u64) -> u64 {
        let start = CODE + self.rules.len() as u64 * FUNCTION_BYTES;
        self.rules.push(rule);
        self.expected.push(start + expected_offset);
        start
    }

    /// The call is the function's last instruction, so it returns to the next function's first.
    fn define_and_call(&mut self, rule: Rule) {
        let start = self.define(rule, FUNCTION_BYTES - 1);
        self.push(start + FUNCTION_BYTES);
    }

    fn enter(&mut self, shape: Shape, locals: u64) {
        let (cfa, plain) = (self.sp + 8, Rule::of_kind(RuleKind::Offset));
        let saving_both =
            Rule { fp: SavedAt::Cfa, fp_offset: -16, rbx: SavedAt::Cfa, rbx_offset: -24, ..plain };
        if matches!(shape, Shape::Realigned) {
            self.sp = (self.sp & !63) - 8;
        }
        if !matches!(shape, Shape::Plain | Shape::Interrupted) {
            self.push(self.rbp);
            self.push(self.rbx);
        }
        let saved_rbp_at = self.sp + 8;
        self.push(cfa);
        self.sp -= 8 * locals;
        let offset = (cfa - self.sp) as i32;
        let rule = match shape {
            Shape::Plain => Rule { offset, ..plain },
            Shape::Interrupted => return self.take_signal(Rule { offset, ..plain }),
            Shape::Clobbering => {
                (self.rbp, self.rbx) = (0xbad, 0xbad);
                Rule { offset, ..saving_both }
            }
            Shape::OnRbp => {
                self.rbp = saved_rbp_at;
                Rule { base: Register::RBP, offset: 16, ..saving_both }
            }
            Shape::OnRbx => {
                self.rbx = saved_rbp_at - 8;
                Rule { base: Register::RBX, offset: 24, ..saving_both }
            }
            Shape::Realigned => {
                self.rbp = saved_rbp_at;
                let (kind, base, at) = (RuleKind::Load, Register::RBP, SavedAt::Fp);
                Rule {
                    kind,
                    base,
                    offset: -16,
                    fp: at,
                    fp_offset: 0,
                    rbx: at,
                    rbx_offset: -8,
                    ..plain
                }
            }
            Shape::Undescribed => {
                self.rbp = saved_rbp_at;
                Rule::FRAME_POINTER
            }
        };
        self.define_and_call(rule);
    }

    /// At a function's very first instruction, and onto another stack that lies higher.
    fn take_signal(&mut self, rule: Rule) {
        let rip = self.define(rule, 0);
        let context = self.sp + 0x10_0000;
        for (slot, value) in [(10, self.rbp), (11, self.rbx), (15, self.sp), (16, rip)] {
            self.memory.insert(context + 40 + 8 * slot, value);
        }
        (self.sp, self.rbp, self.rbx) = (context, 0xbad, 0xbad);
        let trampoline = self.define(Rule::of_kind(RuleKind::Signal), 1) + 1;
        self.push(trampoline);
    }

    fn running(shapes: &[(Shape, u64)], leaf: Rule) -> (Self, Cursor) {
        let mut machine = Self { sp: 0x7000_0000, ..Self::default() };
        machine.define_and_call(Rule::of_kind(RuleKind::Root));
        shapes.iter().for_each(|(shape, locals)| machine.enter(*shape, *locals));
        let mut cursor = Cursor::zeroed();
        cursor.first.pc = machine.define(leaf, 0);
        (cursor.first.sp, cursor.first.syscall) = (machine.sp, -1);
        cursor.first.general[usize::from(Register::RBP.0)] = machine.rbp;
        cursor.first.general[usize::from(Register::RBX.0)] = machine.rbx;
        machine.expected.reverse();
        (machine, cursor)
    }

    fn walk(&self, mut cursor: Cursor) -> (Vec<u64>, Step) {
        cursor.rewind();
        let mut found = Vec::new();
        let mut emit = |frame: Frame| match frame.kind() {
            FrameKind::Native(ModuleId(3), offset) => found.push(CODE + u64::from(offset.0)),
            other => panic!("{other:?}"),
        };
        let end =
            (0..200).map(|_| cursor.step(self, self, &mut emit)).find(|step| *step != Step::Caller);
        (found, end.unwrap_or(Step::Caller))
    }
}

fn shapes() -> impl Strategy<Value = Vec<(Shape, u64)>> {
    use Shape::*;
    let all = &[Plain, Clobbering, OnRbp, OnRbx, Realigned, Undescribed, Interrupted];
    // Nothing says where a function without unwind data has put its caller's rbx.
    let needs_lost_rbx = |shapes: &Vec<(Shape, u64)>| {
        let mut after_rbx = shapes.iter().skip_while(|(shape, _)| !matches!(shape, OnRbx));
        after_rbx.any(|(shape, _)| matches!(shape, Undescribed))
    };
    prop::collection::vec((prop::sample::select(&all[..]), 0u64..40), 0..30).prop_map(
        move |mut shapes| {
            if needs_lost_rbx(&shapes) {
                shapes.retain(|(shape, _)| !matches!(shape, Undescribed));
            }
            shapes
        },
    )
}

const LEAF: Rule = Rule::of_kind(RuleKind::Offset);

proptest! {
    #[test]
    fn every_call_is_found(shapes in shapes()) {
        let (machine, cursor) = Machine::running(&shapes, LEAF);
        prop_assert_eq!(machine.walk(cursor), (machine.expected.clone(), Step::Root));
    }

    #[test]
    fn a_compact_rule_leads_where_a_step_does(shapes in shapes()) {
        let (machine, mut stepped) = Machine::running(&shapes, LEAF);
        stepped.rewind();
        let mut mixed = stepped;
        loop {
            let rule = machine.rule(MAPPING.module, MAPPING.offset_of(mixed.address())).unwrap();
            let compact = hotwait_common::table::CompactRule::of(rule);
            let step = stepped.step(&machine, &machine, drop);
            prop_assert_eq!(step == Step::Root, compact.is_some_and(|it| it.cfa == 0));
            match compact {
                _ if step != Step::Caller => break,
                Some(compact) => mixed.apply_compact(compact, |at| machine.word(at).ok()).unwrap(),
                None => prop_assert_eq!(mixed.step(&machine, &machine, drop), step),
            }
            prop_assert_eq!((mixed.address(), mixed.stack_pointer()), (stepped.address(), stepped.stack_pointer()));
        }
    }

    #[test]
        fn a_hole_in_the_stack_cuts_it_and_never_changes_it(shapes in shapes(), hole: prop::sample::Index) {
        let (mut machine, cursor) = Machine::running(&shapes, LEAF);
        let mut addresses: Vec<u64> = machine.memory.keys().copied().collect();
        addresses.sort();
        machine.memory.remove(hole.get(&addresses));
        let (found, end) = machine.walk(cursor);
        prop_assert!(machine.expected.starts_with(&found));
        prop_assert!(end == Step::Failed(Incomplete::UnreadableStack) || end == Step::Root && found == machine.expected);
    }

    #[test]
    fn garbage_causes_no_panic(shapes in shapes(), garbage in prop::collection::vec(any::<u64>(), 1..50)) {
        let (mut machine, mut cursor) = Machine::running(&shapes, LEAF);
        let mut addresses: Vec<u64> = machine.memory.keys().copied().collect();
        addresses.sort();
        for word in &garbage {
            machine.memory.insert(addresses[*word as usize % addresses.len()], if word & 8 == 0 { *word } else { u64::MAX });
        }
        cursor.first.general[usize::from(Register::RBP.0)] = garbage[0];
        prop_assert_eq!(machine.walk(cursor).0[0], machine.expected[0]);
    }

    #[test]
    fn bisection_agrees_with_a_scan(
        starts in prop::collection::btree_set(0u32..500, 1..70),
        first in 0u32..1000,
        wanted in 0u32..520,
    ) {
        let starts: Vec<u32> = starts.into_iter().collect();
        let span = Span { first, count: starts.len() as u32 };
        let found = bisect(span, ROW_BITS, |index| Some(starts[(index - first) as usize] <= wanted));
        prop_assert_eq!(found, Some(first + starts.iter().rposition(|start| *start <= wanted).unwrap_or(0) as u32));
    }
}

#[test]
fn a_lazy_stub_has_pushed_a_word_only_in_its_last_bytes() {
    for (offset, pushed) in [(0, 0), (6, 0), (11, 8)] {
        let (machine, mut cursor) =
            Machine::running(&[], Rule { addend: 11, ..Rule::of_kind(RuleKind::Plt) });
        cursor.first.pc += offset;
        cursor.first.sp -= pushed;
        assert_eq!(machine.walk(cursor).1, Step::Root);
    }
}

#[test]
fn after_clone_the_child_is_a_root_and_the_parent_goes_on() {
    for (result, frames) in [(0, 1), (4321, 3)] {
        let (machine, mut cursor) =
            Machine::running(&[(Shape::Plain, 1)], Rule::of_kind(RuleKind::Clone));
        cursor.first.general[usize::from(Register::RAX.0)] = result;
        assert_eq!(machine.walk(cursor), (machine.expected[..frames].to_vec(), Step::Root));
    }
}

#[test]
fn a_zero_in_rbp_is_no_root() {
    let (machine, cursor) = Machine::running(&[(Shape::Plain, 1)], Rule::FRAME_POINTER);
    assert_eq!(machine.walk(cursor).1, Step::Failed(Incomplete::NoUnwindInfo));
}

#[test]
fn a_missing_table_leaves_the_cursor_where_it_is() {
    let (mut machine, mut cursor) = Machine::running(&[], LEAF);
    machine.rules.pop();
    cursor.rewind();
    let before = cursor;
    assert_eq!(cursor.step(&machine, &machine, |_| panic!("a frame")), Step::NeedsTable);
    assert_eq!(bytemuck::bytes_of(&cursor), bytemuck::bytes_of(&before));
}

#[test]
fn a_caller_may_hang_on_a_scratch_register_but_not_on_a_saved_one() {
    for (base, is_complete) in [(Register::RAX, true), (Register(2), false)] {
        let (mut machine, mut cursor) = Machine::running(&[(Shape::Plain, 1)], LEAF);
        let caller = machine.rules.len() - 2;
        cursor.first.general[usize::from(base.0)] = cursor.first.sp + 8;
        machine.rules[caller].base = base;
        assert_eq!(machine.walk(cursor).1 == Step::Root, is_complete);
    }
}

#[test]
fn a_null_return_address_is_a_root_only_with_a_null_frame_pointer_and_an_aligned_stack() {
    for (rbp, words_below, is_root) in [(0, 1, true), (0x7000_0040, 1, false), (0, 2, false)] {
        let (mut machine, mut cursor) = Machine::running(&[], LEAF);
        cursor.first.sp = 0x6000_0000 - 8 * words_below;
        cursor.first.general[usize::from(Register::RBP.0)] = rbp;
        machine.memory.insert(cursor.first.sp, 0);
        let end = if is_root { Step::Root } else { Step::Failed(Incomplete::UnmappedCode) };
        assert_eq!(machine.walk(cursor), (machine.expected[..1].to_vec(), end));
    }
}
