//! Any bytes as what .NET's readers are given. Few chains of pointers lead as far as these readers.

pub use super::inspector::arbitrary;
use super::layout::Build;
use super::metadata::Metadata;
use super::stacks::StackNames;
use super::{bounds, heap, names, pdb};
use crate::managed::fuzz::Repeated;
use crate::managed::{Loaded, RemoteMemory};

/// Up to its streams, all three of which begin right after it.
const ROOT: &[u8] = b"BSJB\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\0\x44\0\0\0\0\0\0\0#~\0\0\
    \x44\0\0\0\0\0\0\0#Blob\0\0\0\x44\0\0\0\0\0\0\0#Strings\0\0\0\0";

pub fn parsers(bytes: &[u8]) {
    let mut names = StackNames::new(Build::default(), Loaded::default());
    let _ = heap::read(bytes, &mut names, &mut |_, _| ());
    let file = [ROOT, bytes].concat();
    let space = Repeated(&file);
    let memory = RemoteMemory::of(&space);
    for is_packed in [false, true] {
        bounds::skip_extras(&memory, ROOT.len() as u64, 8)
            .map(|it| bounds::at(&memory, it, is_packed));
    }
    for (metadata, row) in Metadata::at(&memory, 0).iter().flat_map(|it| [(it, 1), (it, 2)]) {
        names::of_row(metadata, &memory, row);
        pdb::sequence_points(metadata, &memory, row);
    }
}
