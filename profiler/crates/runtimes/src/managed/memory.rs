//! Another process's memory. It is untrusted, so each job may read only so much of it.

use bytemuck::Pod;
use hotwait_common::frame::Incomplete;
use hotwait_common::message::PAGE_BYTES;
use hotwait_common::unwind::Memory;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

const PAGE: u64 = PAGE_BYTES as u64;
/// Enough for the source of the largest bundles of JavaScript.
const BUDGET_BYTES: usize = 256 << 20;
/// A read counts as at least this much.
const LEAST_BYTES: usize = 256;
const MAX_STRING_BYTES: usize = 4096;
const MAX_CACHED_PAGES: usize = 256;

pub trait AddressSpace {
    /// All or nothing.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

/// A `/proc/PID/mem`.
impl AddressSpace for File {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_exact_at(into, address).is_ok()
    }
}

/// It keeps the pages that it has read, so make one for each short job.
pub struct RemoteMemory<'a> {
    space: &'a dyn AddressSpace,
    pages: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
    budget: Cell<usize>,
}

impl<'a> RemoteMemory<'a> {
    pub fn of(space: &'a dyn AddressSpace) -> Self {
        Self { space, pages: RefCell::default(), budget: BUDGET_BYTES.into() }
    }

    pub(crate) fn with_new_budget(&self) -> &Self {
        self.budget.set(BUDGET_BYTES);
        self
    }

    /// The same process, as it is now.
    pub(crate) fn afresh(&self) -> Self {
        Self::of(self.space)
    }

    pub(crate) fn get<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        self.read(base.checked_add(offset.into())?, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    pub(crate) fn bytes(&self, address: u64, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(count).filter(|it| *it <= self.budget.get())?];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// One that ends with a NUL. A long one is cut.
    pub(crate) fn c_string(&self, mut address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING_BYTES && !bytes.contains(&0) {
            // No piece reaches into the next page.
            let count = LEAST_BYTES as u64 - address % LEAST_BYTES as u64;
            bytes.extend(self.bytes(address, count as usize)?);
            address = address.checked_add(count)?;
        }
        Some(hotwait_text::decode(bytes.split(|byte| *byte == 0).next()?).into_owned())
    }

    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        self.budget.set(self.budget.get().checked_sub(into.len().max(LEAST_BYTES))?);
        if into.len() >= PAGE_BYTES {
            return self.space.read(address, into).then_some(());
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() >= MAX_CACHED_PAGES {
            pages.clear();
        }
        while !into.is_empty() {
            let page = pages.entry(address / PAGE).or_insert_with_key(|number| {
                let mut page = vec![0; PAGE_BYTES];
                self.space.read(number * PAGE, &mut page).then_some(page)
            });
            let rest = &page.as_ref()?[(address % PAGE) as usize..];
            let count = rest.len().min(into.len());
            into.split_off_mut(..count)?.copy_from_slice(&rest[..count]);
            address = address.checked_add(count as u64)?;
        }
        Some(())
    }
}

impl Memory for RemoteMemory<'_> {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        self.get(address, 0u64).ok_or(Incomplete::UnreadableStack)
    }
}
