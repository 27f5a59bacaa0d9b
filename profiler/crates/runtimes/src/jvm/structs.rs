//! The tables in which HotSpot describes its own structs, for debuggers. Its library's constructors
//! fill them in, so they are read from the process.

use crate::managed::RemoteMemory;
use hotwait_binary::elf::Exports;
use rustc_hash::FxHashMap;

const MAX_ENTRIES: u64 = 1 << 13;

/// The ELF addresses of the variables that give each table, the size of its entries, and their fields.
pub struct Tables {
    structs: [u64; 7],
    types: [u64; 4],
}

impl Tables {
    pub fn of(exports: &Exports) -> Option<Self> {
        fn find<const N: usize>(exports: &Exports, names: [&str; N]) -> Option<[u64; N]> {
            let find = |name| Some(exports.find(&format!("gHotSpotVM{name}"))?.start);
            names.into_iter().map(find).collect::<Option<Vec<_>>>()?.try_into().ok()
        }
        let structs = [
            "Structs",
            "StructEntryArrayStride",
            "StructEntryTypeNameOffset",
            "StructEntryFieldNameOffset",
            "StructEntryIsStaticOffset",
            "StructEntryOffsetOffset",
            "StructEntryAddressOffset",
        ];
        let types =
            ["Types", "TypeEntryArrayStride", "TypeEntryTypeNameOffset", "TypeEntrySizeOffset"];
        Some(Self { structs: find(exports, structs)?, types: find(exports, types)? })
    }
}

/// By `Type::_field`: its offset, or its address if it is static. By `Type`: its size.
pub struct VmStructs(FxHashMap<String, u64>);

impl VmStructs {
    pub fn read(tables: &Tables, memory: &RemoteMemory, load_bias: u64) -> Option<Self> {
        let word = |address: u64| memory.get(address.wrapping_add(load_bias), 0u64).unwrap_or(0u64);
        let text = |entry, field: u64| memory.c_string(memory.get(entry, field)?);
        // An entry without a type's name ends a table.
        let entries = |first: u64, stride: u64, name: u64| {
            let entries =
                (0..MAX_ENTRIES).map(move |it| first.wrapping_add(stride.wrapping_mul(it)));
            entries.map_while(move |entry| Some((entry, text(entry, name)?)))
        };
        let mut found = FxHashMap::default();
        let [first, stride, name, field, is_static, offset, address] = tables.structs.map(word);
        for (entry, name) in entries(first, stride, name) {
            let value = if memory.get::<u32>(entry, is_static)? == 0 { offset } else { address };
            found.insert(format!("{name}::{}", text(entry, field)?), memory.get(entry, value)?);
        }
        let [first, stride, name, size] = tables.types.map(word);
        for (entry, name) in entries(first, stride, name) {
            found.insert(name, memory.get(entry, size)?);
        }
        Some(Self(found))
    }

    /// The first of the names, which are separated by spaces. Fails with them all.
    pub fn get(&self, names: &'static str) -> Result<u64, &'static str> {
        names.split(' ').find_map(|name| self.0.get(name).copied()).ok_or(names)
    }

    pub fn offset(&self, names: &'static str) -> Result<u16, &'static str> {
        self.get(names)?.try_into().map_err(|_| names)
    }
}
