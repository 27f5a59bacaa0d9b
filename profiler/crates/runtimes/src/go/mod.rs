//! Go, whose programs carry their own table of functions, frame sizes and lines, even when stripped.
//!
//! ```text
//! module data ─> header ─> names, files, sorted functions, and streams of (value, length) pairs
//!      │                       function ─> streams: frame size, file, line, inlined call
//!      └─> base of functions' data ─> each function's array of inlined calls
//! ```

mod goroutines;
mod module;
mod switches;
mod table;

use crate::frame::SourceFrame;
use crate::runtime::{CodeTable, Runtime};
use crate::tasks::Recognized;
#[cfg(any(test, fuzzing))]
pub use goroutines::arbitrary as arbitrary_goroutines;
use hotwait_binary::elf::Elf;
use hotwait_binary::unwind::eh_frame::Function;
use hotwait_common::arch::Register;
use hotwait_common::table::{Rule, RuleKind, SavedAt};
use std::ops::Range;
use switches::Layout;
use table::{Entry, Table};

/// As many as the kernel has room for.
const MAX_RULES: usize = 1 << 24;
const MAX_INLINED: usize = 256;

/// It gives the thread its next goroutine.
const DISPATCHER: &[u8] = b"runtime.execute";
const SIGNAL_HANDLER: &[u8] = b"runtime.sigtramp";
const SIGNAL_RETURN: &[u8] = b"runtime.sigreturn";

pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn code_table<'a>(&self, elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        Some(Box::new(Table::of(elf)?))
    }

    fn unwind_sections(&self) -> &'static [&'static str] {
        &[".gopclntab", ".data.rel.ro.gopclntab"]
    }

    fn moves_stacks(&self, elf: &Elf) -> bool {
        module::is_go(elf)
    }

    fn may_have_tasks<'a>(&self, elf: &'a Elf<'a>) -> bool {
        module::is_go(elf)
    }

    fn scheduler<'a>(&self, elf: &'a Elf<'a>) -> Option<Recognized> {
        Some(goroutines::recognize(elf))
    }
}

impl CodeTable for Table<'_> {
    fn functions(&self) -> Vec<Function> {
        let (mut functions, mut budget) = (Vec::<Function>::new(), MAX_RULES);
        let mut switchers = self.entries().filter(|it| it.name == switches::SYSTEM_STACK);
        let layout = switchers.find_map(|it| Layout::of(&self.instructions(&it)));
        for entry in self.entries() {
            let function = self.function(&entry, layout, budget);
            budget = budget.saturating_sub(function.rules.len());
            if let Some(last) = functions.last_mut() {
                last.addresses.end = last.addresses.end.min(function.addresses.start);
            }
            functions.push(function);
        }
        functions
    }

    fn frames_at(&self, address: u64) -> Option<(u64, Vec<SourceFrame>)> {
        let entry = self.entry_at(address)?;
        let (mut frames, mut address) = (Vec::new(), address);
        while frames.len() < MAX_INLINED
            && let Some((name, call)) = self.inlined_at(&entry, address)
        {
            frames.push(self.frame(name, &entry, address));
            address = call;
        }
        frames.push(self.frame(entry.name, &entry, address));
        frames.reverse();
        Some((entry.addresses.start, frames))
    }
}

impl Table<'_> {
    fn function(&self, entry: &Entry, layout: Option<Layout>, most: usize) -> Function {
        let whole = |kind| Function {
            addresses: entry.addresses.clone(),
            rules: vec![(entry.addresses.start, Rule::of_kind(kind))],
        };
        if entry.name.starts_with(SIGNAL_RETURN) {
            // A caller's rule is looked up one byte before its return address.
            let start = entry.addresses.start.saturating_sub(1);
            let rules = vec![(start, Rule::of_kind(RuleKind::Signal))];
            return Function { addresses: start..entry.addresses.end, rules };
        }
        if entry.is_top && entry.name != SIGNAL_HANDLER {
            return whole(RuleKind::Root);
        }
        let sizes: Vec<_> = self.frame_sizes(entry).take(most).collect();
        let has_frame = sizes.iter().any(|(_, bytes)| *bytes > 0);
        let is_known_switch = entry.switches_stacks && switches::ALL.contains(&entry.name);
        let kind =
            if entry.name == DISPATCHER { RuleKind::GoroutineIsNew } else { RuleKind::Offset };
        let rule = |bytes: i32| {
            let plain = Rule::of_kind(kind);
            let framed = Rule { fp: SavedAt::Cfa, fp_offset: -16, ..plain };
            match bytes {
                // The others, such as those that read the clock, keep their frame pointer.
                _ if entry.switches_stacks && !is_known_switch && (bytes > 0 || !has_frame) => {
                    Rule { base: Register::RBP, offset: 16, ..framed }
                }
                0 => plain,
                1.. => Rule { offset: bytes.saturating_add(8), ..framed },
                _ => Rule::UNSUPPORTED,
            }
        };
        let end = sizes.last().map_or(entry.addresses.start, |(addresses, _)| addresses.end);
        let rules = if is_known_switch {
            let usual = |address| {
                let index = sizes.partition_point(|(addresses, _)| addresses.end <= address);
                sizes.get(index).map_or(Rule::UNSUPPORTED, |(_, bytes)| rule(*bytes))
            };
            switches::rules(entry.name, &self.instructions(entry), layout, usual)
        } else if entry.name == switches::STARTS_THREAD {
            switches::rules_of_new_thread(&self.instructions(entry))
        } else {
            sizes.iter().map(|(addresses, bytes)| (addresses.start, rule(*bytes))).collect()
        };
        Function { addresses: entry.addresses.start..end, rules }
    }

    fn instructions(&self, entry: &Entry) -> Vec<iced_x86::Instruction> {
        let Range { start, end } = entry.addresses;
        let code = self.elf.bytes(start..end.min(start.saturating_add(switches::MAX_BYTES)));
        switches::decode(code.unwrap_or_default(), start)
    }

    fn frame(&self, name: &[u8], entry: &Entry, address: u64) -> SourceFrame {
        let (file, line) = self.line_at(entry, address).unwrap_or_default();
        SourceFrame { name: hotwait_text::decode(name).into_owned(), file: file.into(), line }
    }
}
