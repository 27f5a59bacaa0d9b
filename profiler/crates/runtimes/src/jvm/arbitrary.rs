//! A HotSpot with any layout, for fuzzing.

use super::HotSpot;
use super::layout::{DebugInfo, Metadata, Offsets, SourceFileIndex};
use crate::managed::Inspector;
use hotwait_common::runtimes::hotspot::Layout;

pub fn arbitrary(next: &mut dyn FnMut() -> u16) -> Box<dyn Inspector> {
    let mut layout = Layout::default();
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut layout)).fill_with(&mut *next);
    let is_new = next() % 2 == 1;
    let offsets = Offsets {
        layout: Layout { code_end: u64::MAX, ..layout },
        skips_zero_bytes: is_new,
        call_stub_return: next().into(),
        block_is_used: next(),
        debug_info: DebugInfo {
            base: is_new.then(&mut *next),
            pcs: next(),
            pcs_end: next(),
            scopes: next(),
            metadata_base: is_new.then(&mut *next),
            metadata: match next() % 2 {
                0 => Metadata::At(next()),
                _ => Metadata::InData { data: next(), offset: next() },
            },
        },
        pc_desc_bytes: next().max(1),
        pc_desc_pc: next(),
        pc_desc_scope: next(),
        const_words: next(),
        const_flags: next(),
        source_file_index: SourceFileIndex::InPool(next()),
    };
    Box::new(HotSpot { version: String::new(), offsets })
}
