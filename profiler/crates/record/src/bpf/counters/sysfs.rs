//! The events that the CPUs' own PMUs describe.

use hotwait_text::decode_os;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// What `perf_event_open` is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub kind: u32,
    pub configs: [u64; 3],
}

/// The others count for a whole package, and can't say which thread was running.
pub fn core_pmus(devices: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(devices).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|pmu| pmu.ends_with("cpu") || pmu.join("cpus").exists()).collect()
}

/// By name, with a code for each PMU that has it.
pub fn events(devices: &Path) -> BTreeMap<String, Vec<Code>> {
    let mut events = BTreeMap::<_, Vec<_>>::new();
    for pmu in core_pmus(devices) {
        for entry in fs::read_dir(pmu.join("events")).into_iter().flatten().flatten() {
            if let Some(code) = code(&pmu, &entry.path()) {
                events.entry(decode_os(&entry.file_name()).into_owned()).or_default().push(code);
            }
        }
    }
    events
}

/// An event reads `event=0x3c,umask=0x01,edge`, and each term's format `config:8-15,32-35`.
fn code(pmu: &Path, event: &Path) -> Option<Code> {
    let read = |path: &Path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
    let mut code = Code { kind: read(&pmu.join("type"))?.parse().ok()?, configs: [0; 3] };
    for term in read(event)?.split(',') {
        let (name, value) = term.split_once('=').unwrap_or((term, "1"));
        let mut value = value
            .strip_prefix("0x")
            .map_or_else(|| value.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())?;
        let format = read(&pmu.join("format").join(name))?;
        let (field, ranges) = format.split_once(':')?;
        let config = &mut code.configs
            [["config", "config1", "config2"].iter().position(|it| *it == field)?];
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            for bit in low.parse::<u32>().ok()?..=high.parse().ok()? {
                *config |= (value & 1).checked_shl(bit)?;
                value >>= 1;
            }
        }
    }
    Some(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_spread_over_their_bits() {
        let devices = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("cpu/type", "4"),
            ("cpu/format/event", "config:0-7,32-35"),
            ("cpu/format/edge", "config:18"),
            ("cpu/format/ldlat", "config1:0-15"),
            ("cpu/events/loads", "event=0x1cd,edge,ldlat=3"),
            ("cpu/events/loads.scale", "2"),
            ("power/events/energy", "event=1"),
        ] {
            let path = devices.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let loads = Code { kind: 4, configs: [0x1_0004_00cd, 3, 0] };
        assert_eq!(events(devices.path()), [("loads".to_owned(), vec![loads])].into());
    }
}
