//! What counters are called: perf's generic and cache events, the PMU's own, and raw codes.

use super::sysfs::{self, Code};
use perf_event_open_sys::bindings::{
    PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
};
use std::path::Path;

/// The periods at low, normal and high resolution. They are primes, so as to keep step with no loop.
pub type Periods = [u64; 3];
const EVERY_CYCLE: Periods = [20_000_003, 2_000_003, 200_003];
const FREQUENT: Periods = [5_000_011, 500_009, 50_021];
const OCCASIONAL: Periods = [1_000_003, 100_003, 10_007];
const NANOSECONDS: Periods = [100_000_007, 10_000_019, 1_000_003];
const FAULTS: Periods = [101, 11, 1];
const RARE: Periods = [11, 1, 1];

/// In the order of their codes. The first of each one's names is the one that is listed.
const HARDWARE: [(&[&str], Periods); 10] = [
    (&["cycles", "cpu-cycles"], EVERY_CYCLE),
    (&["instructions"], EVERY_CYCLE),
    (&["cache-references"], OCCASIONAL),
    (&["cache-misses"], OCCASIONAL),
    (&["branches", "branch-instructions"], FREQUENT),
    (&["branch-misses"], OCCASIONAL),
    (&["bus-cycles"], OCCASIONAL),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], EVERY_CYCLE),
    (&["stalled-cycles-backend", "idle-cycles-backend"], EVERY_CYCLE),
    (&["ref-cycles"], EVERY_CYCLE),
];
const SOFTWARE: [(&[&str], Periods); 9] = [
    (&["cpu-clock"], NANOSECONDS),
    (&["task-clock"], NANOSECONDS),
    (&["page-faults", "faults"], FAULTS),
    (&["context-switches", "cs"], FAULTS),
    (&["cpu-migrations", "migrations"], RARE),
    (&["minor-faults"], FAULTS),
    (&["major-faults"], RARE),
    (&["alignment-faults"], RARE),
    (&["emulation-faults"], RARE),
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// By operation: its accesses, and its misses.
const CACHE_RESULTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];
/// The PMU's own names for the two that give instructions per cycle.
const SYNONYMS: [(&str, &str); 2] = [("cpu_cycles", "cycles"), ("inst_retired", "instructions")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Hardware,
    Cache,
    Pmu,
    Raw,
    Software,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub family: Family,
    /// Where the CPUs are of several kinds, each takes the first that it knows.
    pub codes: Vec<Code>,
    pub periods: Periods,
}

impl Event {
    /// By any of its names, in either case.
    pub fn named(name: &str) -> Option<Self> {
        let is_it = |known: &&str| known.eq_ignore_ascii_case(name);
        let synonyms = HARDWARE.iter().chain(&SOFTWARE).find(|(names, _)| names.iter().any(is_it));
        let listed = synonyms.map_or(name, |(names, _)| names[0]);
        let raw = || {
            let digits = name.strip_prefix('r')?.trim_start_matches("0x");
            let config =
                u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
            Some(Self::plain(name, Family::Raw, PERF_TYPE_RAW, config, OCCASIONAL))
        };
        Self::all().into_iter().find(|event| event.name.eq_ignore_ascii_case(listed)).or_else(raw)
    }

    pub fn all() -> Vec<Self> {
        let generic = |family, kind, table: &'static [(&[&str], Periods)]| {
            (0..).zip(table).map(move |(config, (names, periods))| {
                Self::plain(names[0], family, kind, config, *periods)
            })
        };
        let mut all: Vec<Self> = generic(Family::Hardware, PERF_TYPE_HARDWARE, &HARDWARE).collect();
        for (cache, name) in (0..).zip(CACHES) {
            for (operation, results) in (0..).zip(CACHE_RESULTS) {
                for (misses, result) in (0..).zip(results) {
                    let periods = if misses == 0 && name != "LLC" && name != "node" {
                        FREQUENT
                    } else {
                        OCCASIONAL
                    };
                    let config = cache | operation << 8 | misses << 16;
                    all.push(Self::plain(
                        &format!("{name}-{result}"),
                        Family::Cache,
                        PERF_TYPE_HW_CACHE,
                        config,
                        periods,
                    ));
                }
            }
        }
        let is_generic = |name: &str| HARDWARE.iter().any(|(names, _)| names.contains(&name));
        for (name, codes) in sysfs::events(Path::new(sysfs::DEVICES))
            .into_iter()
            .filter(|(name, _)| !is_generic(name))
        {
            let is_constant =
                ["cycles", "inst", "slots", "stall"].iter().any(|part| name.contains(part));
            all.push(Self {
                name,
                family: Family::Pmu,
                codes,
                periods: if is_constant { EVERY_CYCLE } else { OCCASIONAL },
            });
        }
        all.extend(generic(Family::Software, PERF_TYPE_SOFTWARE, &SOFTWARE));
        all
    }

    fn plain(name: &str, family: Family, kind: u32, config: u64, periods: Periods) -> Self {
        Self {
            name: name.to_owned(),
            family,
            codes: vec![Code { kind, configs: [config, 0, 0] }],
            periods,
        }
    }

    /// One name for all that count the same thing.
    pub fn canonical_name(&self) -> &str {
        SYNONYMS
            .iter()
            .find(|(own, _)| *own == self.name)
            .map_or(&self.name, |(_, generic)| generic)
    }

    /// With a shorter one, a CPU would do little but take samples.
    pub fn min_period(&self) -> u64 {
        match self.family {
            Family::Software if self.periods == NANOSECONDS => 40_000,
            Family::Software => 1,
            _ if self.periods == EVERY_CYCLE => 10_000,
            _ => 10,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_perfs_codes() {
        let code = |name| Event::named(name).map(|it| (it.codes[0].kind, it.codes[0].configs[0]));
        assert_eq!(code("cpu-cycles"), Some((0, 0)));
        assert_eq!(code("branch-misses"), Some((0, 5)));
        assert_eq!(code("cs"), Some((1, 3)));
        assert_eq!(code("llc-store-misses"), Some((3, 0x1_0102)));
        assert_eq!(code("r1a8"), Some((4, 0x1a8)));
        assert_eq!(["r", "rzz", "cycle"].map(code), [None; 3]);
    }
}
