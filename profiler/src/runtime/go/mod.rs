//! Go, whose programs carry their own table of functions, frame sizes and lines, even when stripped.
//!
//! ```text
//! module data ─> header ─> names, files, sorted functions, and streams of (value, length) pairs
//!      │                       function ─> streams: frame size, file, line, inlined call
//!      └─> base of functions' data ─> each function's array of inlined calls
//! ```

mod module;
mod table;

use super::{CodeTable, Runtime};
use crate::capture::schema::SourceFrame;
use crate::common::table::{Register, Rule, RuleKind, SavedAt};
use crate::elf::Elf;
use crate::unwind::eh_frame::Function;
pub use module::is_go;
use table::{Entry, Table};

/// As many as the kernel has room for.
const MAX_RULES: usize = 1 << 24;
const MAX_INLINED: usize = 256;

/// They leave a goroutine for good, so whatever lies above them is another thread's by now.
const LEAVERS: [&str; 2] = ["runtime.mcall", "runtime.morestack"];
const SIGNAL_HANDLER: &str = "runtime.sigtramp";
const SIGNAL_RETURN: &str = "runtime.sigreturn";

pub struct Go;

impl Runtime for Go {
    fn code_table<'a>(&self, elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        Some(Box::new(Table::of(elf)?))
    }
}

impl CodeTable for Table<'_> {
    fn functions(&self) -> Vec<Function> {
        let (mut functions, mut budget) = (Vec::<Function>::new(), MAX_RULES);
        for entry in self.entries() {
            let function = self.function(&entry, budget);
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
    fn function(&self, entry: &Entry, most: usize) -> Function {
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
        if entry.is_top && entry.name != SIGNAL_HANDLER || LEAVERS.contains(&entry.name) {
            return whole(RuleKind::Root);
        }
        let sizes: Vec<_> = self.frame_sizes(entry).take(most).collect();
        let has_frame = sizes.iter().any(|(_, bytes)| *bytes > 0);
        let rule = |bytes: i32| {
            let plain = Rule::of_kind(RuleKind::Offset);
            let framed = Rule { fp: SavedAt::Cfa, fp_offset: -16, ..plain };
            match bytes {
                // Only the frame pointer leads back from the thread's own stack to a goroutine's.
                _ if entry.switches_stacks && (bytes > 0 || !has_frame) => {
                    Rule { base: Register::RBP, offset: 16, ..framed }
                }
                0 => plain,
                1.. => Rule { offset: bytes.saturating_add(8), ..framed },
                _ => Rule::UNSUPPORTED,
            }
        };
        let end = sizes.last().map_or(entry.addresses.start, |(addresses, _)| addresses.end);
        let rules = sizes.into_iter().map(|(addresses, bytes)| (addresses.start, rule(bytes)));
        Function { addresses: entry.addresses.start..end, rules: rules.collect() }
    }

    fn frame(&self, name: &str, entry: &Entry, address: u64) -> SourceFrame {
        let (file, line) = self.line_at(entry, address).unwrap_or_default();
        SourceFrame { name: name.to_owned(), file: file.into(), line }
    }
}
