//! A stack's copy, and the tables by which the recorder unwinds it.

use super::store::TableStore;
use crate::process::Layout;
use hotwait_binary::bytes::at;
use hotwait_common::frame::{CodeOffset, Incomplete, ModuleId, ProcessAddress};
use hotwait_common::interpreter::JitFrames;
use hotwait_common::message::{CopyHeader, PAGE_BYTES};
use hotwait_common::table::{Mapping, Rule};
use hotwait_common::unwind::{Memory, Tables};
use rustc_hash::FxHashSet;
use std::sync::Arc;

type Page = Arc<[u8]>;

#[derive(Clone)]
pub struct StackCopy {
    pub header: CopyHeader,
    /// `None` for one that could not be read.
    pages: Vec<Option<Page>>,
}

/// The pages of the copies that are kept. A thread's outer frames seldom change, so most are shared.
#[derive(Default)]
pub struct SharedPages(FxHashSet<Page>);

impl SharedPages {
    pub fn add(&mut self, copy: &mut StackCopy) {
        for page in copy.pages.iter_mut().flatten() {
            match self.0.get(page) {
                Some(known) => *page = Arc::clone(known),
                None => _ = self.0.insert(Arc::clone(page)),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * PAGE_BYTES
    }
}

impl Memory for StackCopy {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        let CopyHeader { base, first_pages, second_base, .. } = self.header;
        let first_bytes = first_pages.saturating_mul(PAGE_BYTES as u64);
        let offset = match address.wrapping_sub(base) {
            offset if offset < first_bytes => offset,
            _ => address.wrapping_sub(second_base).saturating_add(first_bytes),
        } as usize;
        let page = self.pages.get(offset / PAGE_BYTES).ok_or(Incomplete::CopyTooShort)?;
        let page = page.as_ref().ok_or(Incomplete::UnreadableStack)?;
        at(page, offset % PAGE_BYTES).ok_or(Incomplete::BadFrame)
    }

    fn code(&self, address: u64) -> u64 {
        if address == self.header.cursor.first.pc { self.header.code } else { 0 }
    }
}

/// One process's view of the tables. Without a store, every frame is left by its frame pointer.
pub struct ProcessTables<'a> {
    pub layout: &'a Layout,
    pub store: Option<&'a TableStore>,
    pub jit: JitFrames,
}

impl Tables for ProcessTables<'_> {
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.layout.near(address)
    }

    fn may_be_anonymous_code(&self, address: ProcessAddress) -> bool {
        self.layout.has_code_at(address)
    }

    fn jit_frames(&self) -> Option<&JitFrames> {
        Some(&self.jit)
    }

    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        self.store.map_or(Some(&Rule::FRAME_POINTER), |store| store.rule(module, offset))
    }
}

impl StackCopy {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, pages) = message.split_at_checked(size_of::<CopyHeader>())?;
        let header: CopyHeader = bytemuck::pod_read_unaligned(header);
        let pages_read = (u64::BITS - header.readable.leading_zeros()) as usize;
        let pages = pages.get(..pages_read * PAGE_BYTES)?.chunks(PAGE_BYTES).enumerate();
        let pages = pages.map(|(nth, page)| (header.readable >> nth & 1 != 0).then(|| page.into()));
        Some(Self { header, pages: pages.collect() })
    }
}
