//! Functions, inlined frames and lines from blazesym.

use crate::demangle::demangle;
use crate::links;
use crate::protocol::Frame;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use gimli::{EndianSlice, LittleEndian, Reader};
use hotwait_binary::elf::{Elf, MAX_PART_BYTES, Symbols};
use hotwait_sys::files;
use std::os::unix::ffi::OsStrExt;

pub struct Blazesym {
    symbolizer: Symbolizer,
    with_dwarf: Source<'static>,
    symbol_table_only: Source<'static>,
}

impl Blazesym {
    /// `None` for a file of which blazesym would miss a part.
    pub fn open(elf: &Elf) -> Option<Self> {
        // It reads the strings in dwz's common file, but follows no reference to a function there.
        let uses_dwz = links::debugaltlink(elf).or_else(|| links::debug_sup(elf)).is_some();
        let has_zdebug = elf.sections.iter().any(|it| {
            let name = elf.sections.section_name(object::LittleEndian, it);
            name.is_ok_and(|name| name.starts_with(b".zdebug_"))
        });
        // It gives no line where it has no name.
        let has_symbols = matches!(Symbols::full(elf, MAX_PART_BYTES), Ok(Some(_)));
        if uses_dwz || has_zdebug || !has_symbols || is_split(elf) {
            return None;
        }
        let source = |debug_syms| {
            let path = files::path_of(elf.data.file);
            Source::Elf(source::Elf { debug_syms, ..source::Elf::new(path) })
        };
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .set_debug_dirs(Some::<[&str; 0]>([]))
            .build();
        let opened =
            Self { symbolizer, with_dwarf: source(true), symbol_table_only: source(false) };
        let loaded = opened.symbolizer.symbolize_single(&opened.with_dwarf, Input::VirtOffset(0));
        loaded.is_ok().then_some(opened)
    }

    /// The function, then those inlined into it. `None` where blazesym can't tell.
    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        let found = self.find(&self.with_dwarf, address)?;
        // Where DWARF has no function, blazesym takes any of the symbol table's aliases. Both
        // lookups then borrow the same bytes of its one mapping of the file.
        let is_from_table = found.inlined.is_empty()
            && (self.find(&self.symbol_table_only, address))
                .is_some_and(|it| std::ptr::eq(it.name.as_ptr(), found.name.as_ptr()));
        if !is_from_table && found.code_info.is_none() {
            return None;
        }
        let function =
            frame(if is_from_table { "" } else { &found.name }, found.code_info.as_deref());
        let inlined = found.inlined.iter().map(|it| frame(&it.name, it.code_info.as_ref()));
        Some([function].into_iter().chain(inlined).collect())
    }

    fn find(&self, source: &Source, address: u64) -> Option<Sym<'_>> {
        // It computes the address after.
        address.checked_add(1)?;
        self.symbolizer.symbolize_single(source, Input::VirtOffset(address)).ok()?.into_sym()
    }
}

fn frame(name: &str, code: Option<&CodeInfo>) -> Frame {
    Frame {
        name: demangle(name.as_bytes()),
        file: code.map(|it| it.to_path().as_os_str().as_bytes().to_vec()).unwrap_or_default(),
        line: code.and_then(|it| it.line).unwrap_or(0),
    }
}

/// Whether some kind of entry names a `.dwo` file. The abbreviations tell that far sooner than the units.
fn is_split(elf: &Elf) -> bool {
    let names_dwo = |abbreviations: &[u8]| -> gimli::Result<bool> {
        let mut rest = EndianSlice::new(abbreviations, LittleEndian);
        loop {
            // A code of 0 ends one unit's table. After any other come a tag and a flag.
            if rest.read_uleb128()? == 0 {
                continue;
            }
            rest.read_uleb128()?;
            rest.read_u8()?;
            loop {
                let name = gimli::DwAt(rest.read_uleb128_u16()?);
                let form = gimli::DwForm(rest.read_uleb128_u16()?);
                match (name, form) {
                    (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, _) => return Ok(true),
                    (gimli::DW_AT_null, _) => break,
                    (_, gimli::DW_FORM_implicit_const) => _ = rest.read_sleb128()?,
                    _ => {}
                }
            }
        }
    };
    let abbreviations = || elf.unpacked(".debug_abbrev", &mut MAX_PART_BYTES.clone());
    elf.section_with_data(".debug_addr").is_some()
        && abbreviations().is_ok_and(|it| names_dwo(&it) == Ok(true))
}
