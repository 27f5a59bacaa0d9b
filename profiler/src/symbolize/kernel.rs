//! The kernel's function names, from kallsyms.

use std::ops::Range;

const HIDDEN: &str = "kernel frames have no names, because /proc/kallsyms hides its addresses: \
    that takes CAP_SYSLOG, and kernel.kptr_restrict below 2";
/// kallsyms has no sizes. Outside the kernel's own text, an address further than this from a
/// symbol is taken to lie in code that was loaded since.
const MAX_FUNCTION_BYTES: u64 = 32 << 10;

#[derive(Default)]
pub struct KernelSymbols {
    names: String,
    /// Sorted. An empty name marks the end of a stretch of code.
    starts: Vec<(u64, Range<u32>)>,
}

impl KernelSymbols {
    pub fn read() -> Self {
        Self::parse(&String::from_utf8_lossy(&std::fs::read("/proc/kallsyms").unwrap_or_default()))
    }

    fn parse(kallsyms: &str) -> Self {
        let mut found: Vec<(u64, &str)> = kallsyms.lines().filter_map(parse_line).collect();
        found.sort_by_key(|(address, name)| (*address, is_marker(name)));
        found.dedup_by_key(|(address, _)| *address);
        let mut symbols = Self::default();
        for (address, name) in found {
            let start = symbols.names.len() as u32;
            symbols.names.push_str(if is_marker(name) { "" } else { name });
            symbols.starts.push((address, start..symbols.names.len() as u32));
        }
        symbols
    }

    /// The function at an address, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let (start, name) =
            self.starts[..self.starts.partition_point(|it| it.0 <= address)].last()?;
        let offset = address - start;
        let is_known = !name.is_empty() && offset < MAX_FUNCTION_BYTES;
        is_known.then(|| (&self.names[name.start as usize..name.end as usize], offset))
    }

    pub fn warning(&self) -> Option<&'static str> {
        self.starts.is_empty().then_some(HIDDEN)
    }
}

fn parse_line(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|address| *address != 0)?;
    let name =
        fields.next().filter(|kind| matches!(*kind, "t" | "T" | "w" | "W")).and(fields.next())?;
    // The padding before a function never runs. Clang adds a hash to some names.
    let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
    (!is_padding).then(|| (address, name.split_once(".llvm.").map_or(name, |(plain, _)| plain)))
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
             1200 T _etext\n1300 D data\n9000 t in_module\t[ext4]\n",
        );
        assert_eq!(symbols.find(0x1004), Some(("__schedule", 4)));
        assert_eq!(symbols.find(0x1100), Some(("read", 0)));
        assert_eq!(symbols.find(0x9010), Some(("in_module", 0x10)));
        assert_eq!([0xfff, 0x1310, 0x90000].map(|address| symbols.find(address)), [None; 3]);
        assert!(symbols.warning().is_none());
        assert!(KernelSymbols::parse("0000 T read\n").warning().is_some());
    }
}
