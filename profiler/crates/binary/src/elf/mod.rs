//! What every part of hotwait needs to know of an ELF file.

mod architecture;
pub mod code;
mod compressed;
mod dynamic;
mod exports;
mod file;
pub mod plt;
mod reader;
mod symbols;

pub use architecture::Architecture;
pub use dynamic::Dynamic;
pub use exports::Exports;
pub use file::{Elf, Image, Segment, any_build_id};
pub use reader::{MAX_PART_BYTES, Reader};
pub use symbols::{Symbols, string_at};
