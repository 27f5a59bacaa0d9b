//! Which name an address had at which time.

use rangemap::RangeMap;
use std::ops::Range;
use std::sync::Arc;

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 4096;
/// No stack waits longer than this to be named.
const HISTORY_NS: u64 = 2_000_000_000;
const MAX_VERSIONS: usize = 64;
/// The history of any further code that one entry replaces is dropped.
const MAX_REPLACED: usize = 16;

/// What a file calls a piece of code.
pub type JitSymbol = Arc<str>;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub addresses: Range<u64>,
    pub symbol: JitSymbol,
    /// Where the file says when the code was made.
    pub time_ns: Option<u64>,
}

impl Entry {
    pub fn new(start: u64, bytes: u64, name: &[u8], time_ns: Option<u64>) -> Option<Self> {
        let name = hotwait_text::decode(&name[..name.len().min(MAX_NAME_BYTES)]);
        let addresses = start..start.checked_add(bytes)?;
        (bytes > 0 && !name.is_empty()).then(|| Self { addresses, symbol: name.into(), time_ns })
    }
}

/// With the time from which it holds.
type Version = (u64, JitSymbol);

#[derive(Default)]
pub struct CodeMap {
    /// Oldest first, and never empty.
    versions: RangeMap<u64, Vec<Version>>,
}

impl CodeMap {
    pub fn insert(&mut self, Entry { addresses, symbol, time_ns }: Entry, estimate_ns: u64) {
        let new = (time_ns.unwrap_or(estimate_ns), symbol);
        let with_history = |(old, versions): (&Range<u64>, &Vec<Version>)| {
            let long_ago_ns = new.0.saturating_sub(HISTORY_NS);
            let outdated = versions.partition_point(|it| it.0 <= long_ago_ns).saturating_sub(1);
            let kept = &versions[outdated.max(versions.len().saturating_sub(MAX_VERSIONS))..];
            let shared = old.start.max(addresses.start)..old.end.min(addresses.end);
            (shared, [kept, std::slice::from_ref(&new)].concat())
        };
        let reused: Vec<_> =
            self.versions.overlapping(&addresses).take(MAX_REPLACED).map(with_history).collect();
        self.versions.insert(addresses, vec![new]);
        self.versions.extend(reused);
    }

    /// The name that was valid then, or else the first that came.
    pub fn at(&self, address: u64, time_ns: u64) -> Option<&JitSymbol> {
        let versions = self.versions.get(&address)?;
        let valid = versions.iter().rfind(|(since_ns, _)| *since_ns <= time_ns);
        valid.or(versions.first()).map(|(_, symbol)| symbol)
    }

    pub fn count(&self) -> usize {
        self.versions.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_address_has_the_name_of_its_time() {
        let mut map = CodeMap::default();
        map.insert(Entry::new(100, 50, b"first", Some(10)).unwrap(), 0);
        map.insert(Entry::new(120, 50, b"second", None).unwrap(), 20);
        map.insert(Entry::new(130, 5, b"third", None).unwrap(), 30);
        let name = |(address, time_ns)| map.at(address, time_ns).map_or("", |it| it);
        assert_eq!(
            [(130, 15), (130, 20), (110, 15), (160, 15), (170, 25), (130, 30)].map(name),
            ["first", "second", "first", "second", "", "third"]
        );
    }
}
