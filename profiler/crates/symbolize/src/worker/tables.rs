//! A module's symbol tables: what its functions and variables are called, which of a function's
//! names is the public one, and where its exported functions hand over to nameless ones.

use crate::bounds::FunctionBounds;
use crate::demangle::demangle;
use crate::elf_symbol::{self, ElfSymbol, aliases_at};
use anyhow::{Result, ensure};
use hotwait_binary::elf::code;
use hotwait_binary::elf::code::Flow;
use hotwait_binary::elf::{Elf, MAX_PART_BYTES, Symbols};
use object::LittleEndian as LE;
use object::elf::{STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT};
use object::read::elf::Sym;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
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

/// `read` is more public than `__read` and than `__libc_read`.
fn obscurity(symbol: &ElfSymbol) -> usize {
    symbol.name.iter().take_while(|byte| **byte == b'_').count()
}

fn name_of(symbol: &ElfSymbol) -> String {
    demangle(symbol.name)
}

/// Each list is sorted by address, and then with the best name first.
#[derive(Default)]
pub struct SymbolTables<'a> {
    /// The global ones.
    pub functions: Vec<ElfSymbol<'a>>,
    pub local_functions: Vec<ElfSymbol<'a>>,
    /// Places in the code that have no size, as in hand-written assembly.
    labels: Vec<ElfSymbol<'a>>,
    variables: Vec<ElfSymbol<'a>>,
    /// Whether the functions that are not exported are listed too.
    has_all: bool,
    /// Nameless functions that an exported one does nothing but jump to, by their start.
    bodies: FxHashMap<u64, String>,
    entries: FxHashMap<u64, String>,
}

impl<'a> SymbolTables<'a> {
    /// Adds one of the module's files, and says what it has.
    pub fn add(&mut self, elf: &Elf<'a>) -> Result<Option<&'static str>> {
        let exports = Symbols::dynamic(elf, MAX_PART_BYTES)?.inspect(|it| self.add_table(elf, it));
        ensure!(!elf.has_broken_sections, "its section headers are broken");
        let all = Symbols::full(elf, MAX_PART_BYTES)?.inspect(|it| self.add_table(elf, it));
        self.has_all |= all.is_some();
        Ok(all.map(|_| "symbol table").or(exports.map(|_| "exported symbols")))
    }

    /// Call this once all files are added. `program` is the one that has the code.
    pub fn finish(&mut self, program: Option<&Elf>, bounds: &FunctionBounds) {
        for list in
            [&mut self.functions, &mut self.local_functions, &mut self.labels, &mut self.variables]
        {
            list.sort_unstable_by_key(|entry| {
                (entry.addresses.start, obscurity(entry), entry.name.len(), entry.name)
            });
            list.dedup_by_key(|entry| (entry.addresses.start, entry.name));
        }
        if let Some(program) = program {
            self.follow_jumps(program, bounds);
        }
    }

    fn add_table(&mut self, elf: &Elf<'a>, table: &Symbols<'a>) {
        for symbol in table.all.iter().filter(|symbol| !symbol.is_undefined(LE)) {
            let start = symbol.st_value(LE);
            let addresses = start..start.saturating_add(symbol.st_size(LE));
            let is_code = || elf.image.segment_at(start).is_some_and(|segment| segment.is_code);
            let list = match (symbol.st_type(), addresses.is_empty(), symbol.st_bind() == STB_LOCAL)
            {
                (STT_OBJECT, false, _) => &mut self.variables,
                (STT_FUNC | STT_GNU_IFUNC, false, false) => &mut self.functions,
                (STT_FUNC | STT_GNU_IFUNC, false, true) => &mut self.local_functions,
                (STT_FUNC, true, _) => &mut self.labels,
                (STT_NOTYPE, ..) if is_code() => &mut self.labels,
                _ => continue,
            };
            let name = table.name_of(symbol);
            list.extend(name.filter(|name| !name.is_empty() && !is_marker(name)).map(|name| {
                ElfSymbol {
                    addresses,
                    name: name.to_bytes(),
                    is_resolver: symbol.st_type() == STT_GNU_IFUNC,
                }
            }));
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = &ElfSymbol<'a>> {
        self.functions.iter().chain(&self.local_functions)
    }

    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        elf_symbol::extent_at([&self.functions, &self.local_functions], address)
    }

    /// A name that is no export's. A label holds up to the next function; where those may have no
    /// symbols, only in the function that it is known to lie in.
    pub fn private_name_at(&self, address: u64, function_start: Option<u64>) -> Option<String> {
        let start_before = |list: &[ElfSymbol]| {
            list[..list.partition_point(|it| it.addresses.start <= address)]
                .last()
                .map(|it| it.addresses.start)
        };
        let label = || {
            let start = start_before(&self.labels)?;
            let next_function = function_start
                .max(start_before(&self.functions))
                .max(start_before(&self.local_functions));
            let label = &self.labels[self.labels.partition_point(|it| it.addresses.start < start)];
            let holds = if !label.addresses.is_empty() {
                label.addresses.contains(&address)
            } else if self.has_all {
                next_function <= Some(start)
            } else {
                function_start.is_some_and(|function| function <= start)
            };
            holds.then_some(label)
        };
        aliases_at(&self.local_functions, address).first().or_else(label).map(name_of)
    }

    /// The function's most public names, the shortest first.
    pub fn function_at(&self, address: u64, function_start: Option<u64>) -> Vec<String> {
        let aliases = aliases_at(&self.functions, address);
        let best = aliases.iter().take_while(|alias| obscurity(alias) == obscurity(&aliases[0]));
        let borrowed = function_start.and_then(|start| self.bodies.get(&start));
        best.map(name_of).chain(borrowed.cloned()).collect()
    }

    pub fn variable_at(&self, address: u64) -> Option<String> {
        let variable = aliases_at(&self.variables, address).first()?;
        let Range { start, end } = variable.addresses;
        let is_whole = end - start <= ONE_LOCK_BYTES || address == start;
        Some(if is_whole {
            name_of(variable)
        } else {
            format!("{}+{:#x}", name_of(variable), address - start)
        })
    }

    /// The waiting function that hands over to the function which starts here.
    pub fn entry_to(&self, function_start: u64) -> Option<String> {
        self.entries.get(&function_start).cloned()
    }

    /// Bytes that only look like a jump hardly ever lead to the very start of a function.
    fn follow_jumps(&mut self, elf: &Elf, bounds: &FunctionBounds) {
        let is_vdso = self.functions.iter().any(|function| {
            [&b"__vdso_"[..], b"__kernel_clock_"].iter().any(|it| function.name.starts_with(it))
        });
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
            for (_, flow) in code::transfers(elf.architecture, code, function.addresses.start) {
                let target = match flow {
                    Flow::Jump(Some(target)) => target,
                    Flow::Call(Some(target)) if follows_calls => target,
                    _ => continue,
                };
                if bounds.start_of(target) == Some(target)
                    && aliases_at(&self.functions, target).is_empty()
                {
                    let names = if is_vdso { &mut self.bodies } else { &mut self.entries };
                    names.entry(target).or_insert_with(|| name_of(function));
                }
            }
        }
    }
}

/// arm64's symbols that say where code and data begin.
fn is_marker(name: &CStr) -> bool {
    matches!(name.to_bytes(), [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..])
}
