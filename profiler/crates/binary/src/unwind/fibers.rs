//! The roots of fibers. A fiber's first function has no caller, only a return address that the fiber's
//! maker has put there, and unwind data doesn't say so.

use super::eh_frame::Function;
use super::gaps::gaps;
use crate::elf::{Architecture, Elf, Exports};
use hotwait_common::table::{Rule, RuleKind};
use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::PT_INTERP;
use object::read::elf::FileHeader;
use std::ops::Range;

/// What a fiber returns to, by its first instructions.
struct Exits {
    /// glibc's `__start_context`, a function of its own.
    glibc: &'static [u8],
    /// In the midst of `make_fcontext` of Boost.Context and its many copies, which has no unwind data:
    /// the instruction before, and then the start of `_exit(0)`.
    boost: &'static [(&'static [u8], &'static [u8])],
}

const X86_64: Exits = Exits {
    // mov rsp, rbx; then a pop or a load of the next context
    glibc: &[0x48, 0x89, 0xdc],
    // push rbp; jmp rbx. xor rdi, rdi; call. The second has an endbr64.
    boost: &[
        (&[0x55, 0xff, 0xe3], &[0x48, 0x31, 0xff, 0xe8]),
        (&[0x55, 0xff, 0xe3], &[0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x31, 0xff, 0xe8]),
    ],
};
const ARM64: Exits = Exits {
    // mov x0, x19
    glibc: &[0xe0, 0x03, 0x13, 0xaa],
    // ret. mov x0, #0
    boost: &[(&[0xc0, 0x03, 0x5f, 0xd6], &[0x00, 0x00, 0x80, 0xd2])],
};
const MAX_EXIT_BYTES: u64 = 160;
/// Of one file's code without unwind data.
const MAX_SEARCHED_BYTES: u64 = 8 << 20;

/// A greenlet shares its thread's stack, and what lies above this function is another's.
const GREENLET: (&str, &str) = ("PyInit__greenlet", "_ZN8greenlet12UserGreenlet15inner_bootstrap");

/// Code whose rule is a root, whatever else is said of it. `described` is sorted.
pub fn roots<'a>(elf: &'a Elf<'a>, described: &[Function]) -> Vec<(Range<u64>, Rule)> {
    let exits = match elf.architecture {
        Architecture::X86_64 => X86_64,
        Architecture::Arm64 => ARM64,
    };
    let exports = Exports::of(elf);
    let has = |name| exports.as_ref().is_some_and(|it| it.has(name));
    let is_static = elf.program_header(PT_INTERP).is_none() && elf.header.e_entry(LE) != 0;
    let mut found = Vec::new();
    if has("makecontext") || is_static {
        // No function that is called could start by using a register that its caller has saved.
        let is_exit = |addresses: &&Range<u64>| {
            addresses.end - addresses.start <= MAX_EXIT_BYTES
                && elf.bytes((*addresses).clone()).is_some_and(|it| it.starts_with(exits.glibc))
        };
        let has_no_frame = |function: &&Function| matches!(function.rules[..], [(_, rule)] if rule == Rule::ENTRY || rule.kind == RuleKind::Root);
        let leaves = described.iter().filter(has_no_frame).map(|it| &it.addresses);
        found.extend(leaves.filter(is_exit).cloned());
    }
    let mut budget = MAX_SEARCHED_BYTES;
    let described: Vec<_> = described.iter().map(|it| it.addresses.clone()).collect();
    for gap in gaps(elf, &described) {
        let Some(left) = budget.checked_sub(gap.end - gap.start) else { continue };
        budget = left;
        let code = elf.bytes(gap.clone()).unwrap_or_default();
        for (before, exit) in exits.boost {
            let pattern = [*before, *exit].concat();
            let starts =
                memmem::find_iter(code, &pattern).map(|it| gap.start + (it + before.len()) as u64);
            found.extend(starts.map(|start| start..start + 1));
        }
    }
    // A caller's rule is looked up one byte before its return address.
    let returned_to = found.into_iter().flat_map(|Range { start, end }| {
        [(start.saturating_sub(1)..start, RuleKind::FiberRoot), (start..end, RuleKind::Root)]
    });
    let greenlets = exports
        .iter()
        .filter(|it| it.has(GREENLET.0))
        .flat_map(|it| it.symbols.starting_with(GREENLET.1))
        .map(|(_, addresses)| addresses);
    let all = returned_to.chain(greenlets.map(|addresses| (addresses, RuleKind::Root)));
    all.map(|(addresses, kind)| (addresses, Rule::of_kind(kind))).collect()
}
