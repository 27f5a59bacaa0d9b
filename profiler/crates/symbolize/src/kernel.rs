//! The kernel's function names: from kallsyms, and for code that it compiles later from the side-band.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

const HIDDEN: &str = "kernel frames have no names, because /proc/kallsyms hides its addresses: \
                      that takes CAP_SYSLOG, and kernel.kptr_restrict below 2";
/// kallsyms has no sizes. An address further than this from a symbol is taken to lie in other code.
const MAX_FUNCTION_BYTES: u64 = 32 << 10;
/// Loading a module takes longer than this.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const BPF: &str = "bpf";

/// A BPF program or a trampoline.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelCode {
    pub addresses: std::ops::Range<u64>,
    pub name: String,
    pub is_bpf: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    pub offset: u64,
    /// Empty in the kernel's own image.
    pub module: &'a str,
}

#[derive(Default)]
pub struct KernelSymbols {
    /// Each name, with a tab and its module if it has one. An empty one ends a range of code.
    names: String,
    /// Sorted.
    starts: Vec<(u64, Range<u32>)>,
    image: Range<u64>,
    /// By their first addresses.
    compiled: BTreeMap<u64, KernelCode>,
    loaded_modules: Vec<String>,
    last_poll: Option<Instant>,
}

impl KernelSymbols {
    pub fn read() -> Self {
        let loaded_modules = loaded_modules();
        let kallsyms = fs::File::open("/proc/kallsyms")
            .map(|file| Self::parse(BufReader::with_capacity(1 << 16, file)));
        Self { loaded_modules, ..kallsyms.unwrap_or_default() }
    }

    pub fn parse(mut kallsyms: impl BufRead) -> Self {
        let (mut symbols, mut line) = (Self::default(), String::new());
        while kallsyms.read_line(&mut line).is_ok_and(|bytes| bytes > 0) {
            if let Some((address, name, module)) = parse_line(&line) {
                match name {
                    "_stext" => symbols.image.start = address,
                    "_etext" => symbols.image.end = address,
                    _ => {}
                }
                let first = symbols.names.len() as u32;
                symbols.names.push_str(if is_marker(name) { "" } else { name });
                if !module.is_empty() {
                    symbols.names.extend(["\t", module]);
                }
                symbols.starts.push((address, first..symbols.names.len() as u32));
            }
            line.clear();
        }
        symbols
            .starts
            .sort_unstable_by_key(|(address, name)| (*address, name.is_empty(), name.start));
        symbols.starts.dedup_by_key(|(address, _)| *address);
        symbols
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        if let Some(code) = self.compiled_at(address) {
            return Some(KernelSymbol {
                name: &code.name,
                offset: address - code.addresses.start,
                module: if code.is_bpf { BPF } else { "" },
            });
        }
        let (start, entry) =
            self.starts[..self.starts.partition_point(|it| it.0 <= address)].last()?;
        let entry = &self.names[entry.start as usize..entry.end as usize];
        let (name, module) = entry.split_once('\t').unwrap_or((entry, ""));
        let offset = address - start;
        // A trampoline has a page, and a module that has come and gone may have had the next.
        let is_inside = offset < MAX_FUNCTION_BYTES
            && (!module.starts_with("__builtin__") || address >> 12 == start >> 12);
        (!name.is_empty() && is_inside).then_some(KernelSymbol { name, offset, module })
    }

    pub fn add(&mut self, code: KernelCode) {
        // Where the kernel hides its names, so do we.
        if self.warning().is_none() {
            self.compiled.retain(|_, old| {
                old.addresses.end <= code.addresses.start
                    || code.addresses.end <= old.addresses.start
            });
            self.compiled.insert(code.addresses.start, code);
        }
    }

    /// Reads the names again if the address may lie in a module, and the modules have changed.
    /// Returns whether it did.
    pub fn reload_if_stale(&mut self, address: u64) -> bool {
        let is_settled = self.image.contains(&address)
            || self.compiled_at(address).is_some()
            || self.warning().is_some();
        if is_settled || self.last_poll.is_some_and(|then| then.elapsed() < POLL_INTERVAL) {
            return false;
        }
        self.last_poll = Some(Instant::now());
        let has_changed = loaded_modules() != self.loaded_modules;
        if has_changed {
            *self = Self::read();
        }
        has_changed
    }

    pub fn warning(&self) -> Option<&'static str> {
        self.starts.is_empty().then_some(HIDDEN)
    }

    fn compiled_at(&self, address: u64) -> Option<&KernelCode> {
        self.compiled
            .range(..=address)
            .next_back()
            .map(|(_, code)| code)
            .filter(|code| code.addresses.contains(&address))
    }
}

/// Each one's name and address, without its count of users.
fn loaded_modules() -> Vec<String> {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}

/// An address, a name, and a module or nothing.
fn parse_line(line: &str) -> Option<(u64, &str, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|address| *address != 0)?;
    let name =
        fields.next().filter(|kind| matches!(*kind, "t" | "T" | "w" | "W")).and(fields.next())?;
    // The padding before a function never runs. Clang adds a hash to some names.
    let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
    let module = fields.next().unwrap_or_default().trim_matches(['[', ']']);
    (!is_padding)
        .then(|| (address, name.split_once(".llvm.").map_or(name, |(plain, _)| plain), module))
}

/// The linker's names for the bounds of sections, which may share an address with a function.
fn is_marker(name: &str) -> bool {
    matches!(name, "_text" | "_stext" | "_etext" | "_sinittext" | "_einittext")
        || name.ends_with("_text_start")
        || name.ends_with("_text_end")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_wins_over_a_marker_and_nothing_lies_past_the_end() {
        let symbols = KernelSymbols::parse(
            "1000 T __sched_text_start\n1000 t __schedule.llvm.12\n10f0 T __pfx_read\n1100 T read\n\
             1200 T _etext\n1300 D data\n9000 t in_module\t[ext4]\n".as_bytes(),
        );
        let find = |address| symbols.find(address).map(|it| (it.name, it.offset, it.module));
        assert_eq!(find(0x1004), Some(("__schedule", 4, "")));
        assert_eq!(find(0x1100), Some(("read", 0, "")));
        assert_eq!(find(0x9010), Some(("in_module", 0x10, "ext4")));
        assert_eq!([0xfff, 0x1310, 0x90000].map(|address| symbols.find(address)), [None; 3]);
        assert!(symbols.warning().is_none());
        assert!(KernelSymbols::parse("0000 T read\n".as_bytes()).warning().is_some());
    }

    #[test]
    fn a_trampoline_ends_with_its_page() {
        let symbols =
            KernelSymbols::parse("9000 t ftrace_trampoline\t[__builtin__ftrace]\n".as_bytes());
        assert!(symbols.find(0x9100).is_some() && symbols.find(0xa100).is_none());
    }

    #[test]
    fn compiled_code_replaces_what_was_at_its_addresses() {
        let mut symbols = KernelSymbols::parse("9000 t bpf_prog_first\t[bpf]\n".as_bytes());
        for (addresses, name) in [(0x9000..0x9400, "second"), (0x9100..0x9200, "third")] {
            symbols.add(KernelCode { addresses, name: name.to_owned(), is_bpf: true });
            assert_eq!(symbols.find(0x9110).map(|it| (it.name, it.module)), Some((name, "bpf")));
        }
    }
}
