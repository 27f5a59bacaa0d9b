//! An entry of a symbol table.

use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Serialize, Deserialize)]
pub struct ElfSymbol<'a> {
    pub addresses: Range<u64>,
    /// As the table has it, so not demangled.
    pub name: &'a [u8],
    /// It is an indirect function, which only chooses the function that is called under its name.
    pub is_resolver: bool,
}

/// The symbols of the function or variable that holds an address, from a list sorted by address.
pub fn aliases_at<'e, 'a>(sorted: &'e [ElfSymbol<'a>], address: u64) -> &'e [ElfSymbol<'a>] {
    let before = &sorted[..sorted.partition_point(|it| it.addresses.start <= address)];
    let Some(last) = before.last().filter(|last| last.addresses.contains(&address)) else {
        return &[];
    };
    &before[before.partition_point(|it| it.addresses.start < last.addresses.start)..]
}

/// By the first of the lists that has a symbol there.
pub fn extent_at(lists: [&[ElfSymbol]; 2], address: u64) -> Option<Range<u64>> {
    lists.into_iter().find_map(|it| aliases_at(it, address).first()).map(|it| it.addresses.clone())
}
