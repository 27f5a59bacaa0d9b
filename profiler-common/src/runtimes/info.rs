//! How the recorder tells the probes of a process's runtime.

use bytemuck::{Pod, Zeroable};

/// Enough for the largest layout. It is copied for each stack that is taken.
const LAYOUT_WORDS: usize = 17;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct RuntimeInfo {
    /// One of [`super::kind`]; 0 in a process that has none.
    pub kind: u64,
    /// Addresses and offsets, in a struct that only this kind's own code knows.
    layout: [u64; LAYOUT_WORDS],
}

impl RuntimeInfo {
    pub fn new<Layout: Pod>(kind: u32, layout: &Layout) -> Self {
        let mut info = Self { kind: kind.into(), ..Self::default() };
        bytemuck::bytes_of_mut(&mut info.layout)[..size_of::<Layout>()]
            .copy_from_slice(bytemuck::bytes_of(layout));
        info
    }

    #[inline(always)]
    pub const fn is(&self, kind: u32) -> bool {
        self.kind == kind as u64
    }

    #[inline(always)]
    pub fn layout<Layout: Pod>(&self) -> &Layout {
        const { assert!(size_of::<Layout>() <= 8 * LAYOUT_WORDS && align_of::<Layout>() == 8) };
        bytemuck::from_bytes(&bytemuck::bytes_of(&self.layout)[..size_of::<Layout>()])
    }
}
