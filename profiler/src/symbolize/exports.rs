//! A file's own symbol tables: which of a function's names is the public one, what its variables
//! are called, and where its exported functions hand over to nameless ones.

use super::native::{Functions, plain};
use crate::elf::Elf;
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT};
use object::read::elf::Sym;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A variable up to this size is taken to be one lock, wherever in it the futex lies.
const ONE_LOCK_BYTES: u64 = 64;
/// The C library's functions that wait, often by jumping into one that has no symbol.
const WAITING_FUNCTIONS: [&str; 8] = [
    "pthread_mutex_",
    "pthread_rwlock_",
    "pthread_cond_",
    "pthread_join",
    "pthread_timedjoin",
    "pthread_clockjoin",
    "pthread_barrier_wait",
    "sem_",
];
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

struct Entry<'a> {
    addresses: Range<u64>,
    name: &'a [u8],
}

impl Entry<'_> {
    fn name(&self) -> String {
        plain(&String::from_utf8_lossy(self.name))
    }

    /// `read` is more public than `__read` and than `__libc_read`.
    fn obscurity(&self) -> usize {
        self.name.iter().take_while(|byte| **byte == b'_').count()
    }
}

pub struct Exports<'a> {
    /// Global ones only. Sorted by address, and then with the best name first.
    functions: Vec<Entry<'a>>,
    variables: Vec<Entry<'a>>,
    /// Nameless functions that an exported one does nothing but jump to, by their start.
    bodies: FxHashMap<u64, String>,
    entries: FxHashMap<u64, String>,
}

impl<'a> Exports<'a> {
    pub fn of(elf: &Elf<'a>, bounds: &Functions) -> Self {
        let (mut functions, mut variables) = (Vec::new(), Vec::new());
        for table in [SHT_DYNSYM, SHT_SYMTAB].map(|kind| elf.sections.symbols(LE, elf.data, kind)) {
            let Ok(table) = table else { continue };
            // One read for all names, rather than one each.
            let strings = elf.sections.section(table.string_section()).ok();
            let strings = strings
                .and_then(|it| object::read::elf::SectionHeader::data(it, LE, elf.data).ok());
            for symbol in table.iter().filter(|symbol| !symbol.is_undefined(LE)) {
                let list = match symbol.st_type() {
                    STT_FUNC | STT_GNU_IFUNC if symbol.st_bind() != STB_LOCAL => &mut functions,
                    STT_OBJECT => &mut variables,
                    _ => continue,
                };
                let name = strings.and_then(|strings| strings.get(symbol.st_name(LE) as usize..));
                let name = name.and_then(|rest| rest.split(|byte| *byte == 0).next());
                let start = symbol.st_value(LE);
                let addresses = start..start.saturating_add(symbol.st_size(LE));
                let name = name.filter(|name| !name.is_empty() && !addresses.is_empty());
                list.extend(name.map(|name| Entry { addresses, name }));
            }
        }
        for list in [&mut functions, &mut variables] {
            list.sort_by_key(|entry| {
                (entry.addresses.start, entry.obscurity(), entry.name.len(), entry.name)
            });
        }
        let mut exports =
            Self { functions, variables, bodies: Default::default(), entries: Default::default() };
        exports.follow_jumps(elf, bounds);
        exports
    }

    /// The function's most public names, the shortest first.
    pub fn function_at(&self, address: u64, function_start: Option<u64>) -> Vec<String> {
        let aliases = aliases_at(&self.functions, address);
        let best = aliases.iter().take_while(|alias| alias.obscurity() == aliases[0].obscurity());
        let borrowed = function_start.and_then(|start| self.bodies.get(&start));
        best.map(Entry::name).chain(borrowed.cloned()).collect()
    }

    pub fn variable_at(&self, address: u64) -> Option<String> {
        let variable = aliases_at(&self.variables, address).first()?;
        let Range { start, end } = variable.addresses;
        let is_whole = end - start <= ONE_LOCK_BYTES || address == start;
        Some(if is_whole {
            variable.name()
        } else {
            format!("{}+{:#x}", variable.name(), address - start)
        })
    }

    /// The waiting function that hands over to the function which starts here.
    pub fn entry_to(&self, function_start: u64) -> Option<String> {
        self.entries.get(&function_start).cloned()
    }

    /// Bytes that only look like a jump hardly ever lead to the very start of a function.
    fn follow_jumps(&mut self, elf: &Elf, bounds: &Functions) {
        let is_vdso = self.functions.iter().any(|function| function.name.starts_with(b"__vdso_"));
        for function in &self.functions {
            let is_waiting =
                WAITING_FUNCTIONS.iter().any(|start| function.name.starts_with(start.as_bytes()));
            let Some(code) =
                (is_waiting || is_vdso).then(|| elf.bytes(function.addresses.clone())).flatten()
            else {
                continue;
            };
            // A condition variable takes its mutex back through the same inner function.
            let follows_calls = function.name == b"pthread_mutex_lock";
            for (end, window) in (function.addresses.start + 5..).zip(code.windows(5)) {
                let [operation, distance @ ..] = window else { continue };
                let target =
                    end.wrapping_add_signed(bytemuck::pod_read_unaligned::<i32>(distance).into());
                let leads_out = bounds.start_of(target) == Some(target)
                    && aliases_at(&self.functions, target).is_empty();
                if leads_out && (*operation == JUMP || *operation == CALL && follows_calls) {
                    let names = if is_vdso { &mut self.bodies } else { &mut self.entries };
                    names.entry(target).or_insert_with(|| function.name());
                }
            }
        }
    }
}

fn aliases_at<'e, 'a>(entries: &'e [Entry<'a>], address: u64) -> &'e [Entry<'a>] {
    let before = &entries[..entries.partition_point(|entry| entry.addresses.start <= address)];
    let Some(last) = before.last().filter(|last| last.addresses.contains(&address)) else {
        return &[];
    };
    &before[before.partition_point(|entry| entry.addresses.start < last.addresses.start)..]
}
