//! Searching the mappings and the unwind tables that the recorder has published.

use super::cache::{UnwindCache, cache_frame};
use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::maps::tables::{MAPPINGS, MODULES, ROWS, RULES};
use bytemuck::Zeroable;
use hotwait_common::frame::{CodeOffset, Frame, ModuleId, ProcessAddress};
use hotwait_common::interpreter::JitFrames;
use hotwait_common::table::{
    AddressSpace, CompactRule, MAPPING_BITS, Mapping, ROW_BITS, Row, Rule, RuleKind, SEGMENT_BITS,
    Span, bisect,
};
use hotwait_common::unwind::Tables;

/// The shared arrays, seen through one process's mappings; and the number of the cache that they fill.
pub struct KernelTables<'a>(pub &'a AddressSpace, pub &'a u32);

impl Tables for KernelTables<'_> {
    #[inline(always)]
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        MAPPINGS.get(mapping_index(self.0.mappings.first, self.0.mappings.count, address))
    }

    #[inline(always)]
    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        self.0.has_anonymous_code != 0
    }

    #[inline(always)]
    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        if setting!(frame_pointers_only) != 0 {
            return Some(&Rule::FRAME_POINTER);
        }
        if has_frame_pointer(self, Frame::native(module, offset)) {
            return Some(&Rule::FRAME_POINTER);
        }
        RULES.get(row(row_index(module, offset))?.rule)
    }

    #[inline(always)]
    fn jit_frames(&self) -> Option<&JitFrames> {
        Some(&self.0.interpreter.jit)
    }

    #[inline(always)]
    fn note(&self, address: ProcessAddress, frame: Frame, rule: &Rule) {
        cache_rule(self, address, frame, rule);
    }
}

#[inline(never)]
fn cache_rule(tables: &KernelTables, address: ProcessAddress, frame: Frame, rule: &Rule) {
    let KernelTables(space, cache) = tables;
    if let Some(rule) = CompactRule::of(rule) {
        cache_frame(**cache, address.0 ^ space.digest, frame, rule);
    } else if rule.kind == RuleKind::FramePointer && space.virtual_machine.kind != 0 {
        cache_frame(**cache, frame.0 ^ space.digest, frame, CompactRule::zeroed());
    }
}

/// A virtual machine's interpreter is such code. Its frames take a step each, but need no search.
#[inline(never)]
fn has_frame_pointer(KernelTables(space, cache): &KernelTables, frame: Frame) -> bool {
    let key = frame.0 ^ space.digest;
    space.virtual_machine.kind != 0
        && UnwindCache::get(**cache).is_some_and(|it| it.entry(key).key == key)
}

#[inline(always)]
fn row(index: u32) -> Option<&'static Row> {
    ROWS.get_value(index >> SEGMENT_BITS, &(index % (1 << SEGMENT_BITS))).map(bytemuck::cast_ref)
}

/// The searches are functions of their own, so that their many exits meet again for the verifier.
#[inline(never)]
fn mapping_index(first: u32, count: u32, address: ProcessAddress) -> u32 {
    let is_before = |index| Some(MAPPINGS.get(index)?.start <= address);
    bisect(Span { first, count }, MAPPING_BITS, is_before).unwrap_or(u32::MAX)
}

#[inline(never)]
fn row_index(module: ModuleId, offset: CodeOffset) -> u32 {
    let Some(rows) = MODULES.get(module.0) else { return u32::MAX };
    // One load: the recorder may be publishing this very table.
    // SAFETY: a `Span` is eight aligned bytes of plain data.
    let rows = bytemuck::cast(atomic::load(unsafe { &*core::ptr::from_ref(rows).cast() }));
    bisect(rows, ROW_BITS, |index| Some(row(index)?.start <= offset)).unwrap_or(u32::MAX)
}
