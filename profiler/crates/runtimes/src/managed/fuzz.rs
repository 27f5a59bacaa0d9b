//! Any bytes as a virtual machine's memory.

use super::{AddressSpace, Inspector, RemoteMemory, resolve_all};
use bytemuck::Zeroable;
use hotwait_common::frame::{CodeOffset, ModuleId, ProcessAddress};
use hotwait_common::managed::{self, Callee, ManagedFrame, Names};
use hotwait_common::table::{Mapping, Rule};
use hotwait_common::unwind::{Cursor, Tables};

const STEPS: usize = 8;

/// The bytes again and again, so that every pointer leads somewhere, and most in circles.
pub struct Repeated<'a>(pub &'a [u8]);

impl AddressSpace for Repeated<'_> {
    fn read(&self, address: u64, mut into: &mut [u8]) -> bool {
        let mut from = &self.0[address as usize % self.0.len()..];
        while let Some(piece) =
            into.split_off_mut(..from.len().min(into.len())).filter(|it| !it.is_empty())
        {
            piece.copy_from_slice(&from[..piece.len()]);
            from = self.0;
        }
        true
    }
}

struct NoFiles;

impl Tables for NoFiles {
    fn mapping_near(&self, _: ProcessAddress) -> Option<&Mapping> {
        None
    }

    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        true
    }

    fn rule(&self, _: ModuleId, _: CodeOffset) -> Option<&Rule> {
        None
    }
}

/// `inspector` makes one from small numbers, which stand for its offsets and types.
pub fn fuzz(bytes: &[u8], inspector: impl Fn(&mut dyn FnMut() -> u16) -> Box<dyn Inspector>) {
    if bytes.is_empty() {
        return;
    }
    let (space, mut numbers) = (Repeated(bytes), bytes.iter().rev().cycle());
    let mut inspector = inspector(&mut || numbers.next().map_or(0, |it| u16::from(*it)));
    let (mut cursor, mut frames) = (Cursor::zeroed(), [ManagedFrame::default(); STEPS]);
    space.read(0, bytemuck::bytes_of_mut(&mut cursor));
    space.read(0, bytemuck::bytes_of_mut(&mut frames));
    frames.iter_mut().for_each(|frame| frame.kind %= 3);
    let (memory, info) = (RemoteMemory::of(&space), inspector.info());
    for frame in &mut frames[STEPS / 2..] {
        let mut callee = Callee::default();
        managed::step(&info, &mut callee, &mut cursor, &NoFiles, &memory, frame);
        (callee.is_anonymous, callee.sp) = (1, 0);
        managed::identify(&info, &mut callee, &cursor, &memory, frame);
    }
    let mut names = Names::zeroed();
    space.read(0, bytemuck::bytes_of_mut(&mut names));
    inspector.function_in(&frames[0], &names);
    assert_eq!(resolve_all(&mut *inspector, &space, &frames).len(), STEPS);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn any_memory_is_read_to_an_end(
            bytes in prop::collection::vec(prop_oneof![4 => Just(0u8), 2 => 0u8..4, 1 => any::<u8>()], 1..512),
        ) {
            super::fuzz(&bytes, crate::jvm::arbitrary);
            super::fuzz(&bytes, crate::node::arbitrary);
            super::fuzz(&bytes, crate::dotnet::fuzz::arbitrary);
            crate::dotnet::fuzz::parsers(&bytes);
        }
    }
}
