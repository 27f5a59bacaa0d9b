//! Names in one ELF file: blazesym's, corrected by what the file exports.

use super::Query;
use super::exports::Exports;
use super::plt::Stubs;
use crate::capture::schema::{SourceFrame, Symbol};
use crate::elf::{Elf, Reader};
use crate::files;
use crate::unwind::analysis;
use crate::unwind::eh_frame::CallFrames;
use anyhow::Result;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use std::fs::File;
use std::ops::Range;

/// The bounds of functions, by their unwind data.
pub struct Functions(Vec<Range<u64>>);

impl Functions {
    fn of(elf: &Elf) -> Self {
        let mut ranges =
            CallFrames::of(elf).map(|frames| frames.function_ranges()).unwrap_or_default();
        ranges.sort_by_key(|range| range.start);
        ranges.extend(
            analysis::undescribed_functions(elf, &ranges).into_iter().map(|it| it.addresses),
        );
        ranges.sort_by_key(|range| range.start);
        Self(ranges)
    }

    pub fn start_of(&self, address: u64) -> Option<u64> {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().filter(|range| range.contains(&address)).map(|range| range.start)
    }
}

pub fn name(file: &File, queries: &[Query]) -> Result<Vec<Symbol>> {
    let data = Reader::cached(file);
    let elf = Elf::parse(&data)?;
    let functions = Functions::of(&elf);
    let exports = Exports::of(&elf, &functions);
    let stubs = Stubs::of(&elf, &exports);
    // Its demangler would also turn a C function `f` into `float`.
    let symbolizer =
        Symbolizer::builder().enable_auto_reload(false).enable_demangling(false).build();
    let path = files::path_of(file);
    // Debug information that is stale or broken must not cost the symbol table's names.
    let mut sources: Vec<Source> = [false, true]
        .map(|debug_syms| Source::Elf(source::Elf { debug_syms, ..source::Elf::new(&path) }))
        .into();
    let mut find = |address| loop {
        match symbolizer.symbolize_single(sources.last()?, Input::VirtOffset(address)) {
            Ok(found) => return found.into_sym(),
            Err(error) => {
                log::debug!("blazesym: {error:#}");
                sources.pop();
            }
        }
    };
    let name_one = |query: &Query| {
        let Query { location, address, is_variable } = *query;
        let mut symbol = Symbol { location, ..Symbol::default() };
        if is_variable {
            symbol.frames.extend(exports.variable_at(address).map(|name| frame(name, None)));
        } else if let Some((start, name)) = stubs.at(address) {
            symbol.function_start = Some(start);
            symbol.frames.push(frame(name, None));
        } else {
            symbol.function_start = functions.start_of(address);
            // A symbol without a size seems to cover all that follows it.
            let covers = |found: &Sym| {
                found.size.is_some_and(|size| size > 0)
                    || found.code_info.is_some()
                    || symbol.function_start.is_none_or(|start| start <= found.addr)
            };
            let found = find(address).filter(covers).filter(|found| !found.name.is_empty());
            symbol.frames = frames(found, exports.function_at(address, symbol.function_start));
            symbol.entered_through =
                symbol.function_start.and_then(|it| exports.entry_to(it)).unwrap_or_default();
        }
        symbol
    };
    Ok(queries.iter().map(name_one).collect())
}

/// `exported` holds the function's most public names.
fn frames(found: Option<Sym>, exported: Vec<String>) -> Vec<SourceFrame> {
    let Some(found) = found else {
        return exported.into_iter().take(1).map(|name| frame(name, None)).collect();
    };
    let own = plain(&found.name);
    // Among equals, the name in the source wins.
    let is_from_source = found.code_info.is_some() && exported.contains(&own);
    let name = exported.into_iter().next().filter(|_| !is_from_source).unwrap_or(own.clone());
    // A function that was split has its rest inlined into it, under the alias that has just gone.
    let is_alias = |inlined: &str| own != name && plain(inlined) == own;
    let inlined = found.inlined.iter().filter(|it| !it.name.is_empty() && !is_alias(&it.name));
    let inlined = inlined.map(|function| frame(plain(&function.name), function.code_info.as_ref()));
    [frame(name.clone(), found.code_info.as_deref())].into_iter().chain(inlined).collect()
}

fn frame(name: String, source: Option<&CodeInfo>) -> SourceFrame {
    let file = source.map(|source| source.to_path().as_os_str().as_encoded_bytes().to_vec());
    SourceFrame {
        name,
        file: file.unwrap_or_default(),
        line: source.and_then(|it| it.line).unwrap_or(0),
    }
}

/// Demangled, without a symbol version or the prefix of glibc's internal aliases.
pub fn plain(name: &str) -> String {
    let name = name.split_once('@').map_or(name, |(plain, _)| plain);
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    name.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn names_lose_their_decorations_and_nothing_else() {
        assert_eq!(plain("memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(plain("__GI___lll_lock_wait"), "__lll_lock_wait");
        assert_eq!(plain("_ZN3app5parse17h0123456789abcdefE"), "app::parse");
        assert_eq!(plain("_ZN3app5parseEi"), "app::parse(int)");
        // As a mangled type, this would read `float`.
        assert_eq!(plain("f"), "f");
    }
}
