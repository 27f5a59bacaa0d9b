//! The way to the names of frames that have none.

use super::stalls::WaitGroup;
use crate::model::{ANONYMOUS_CODE, add_to};
use crate::views::functions::Functions;
use hotwait_capture::sum;
use hotwait_text::{percent, printable};
use rustc_hash::FxHashMap;

/// Less unnamed time than one part in this many is usual, as in a stripped C library.
const PARTS_OF_NOTE: u64 = 10;

/// In sentences, if much of the running or of the stalled time is in code without names.
pub fn missing_names(cpu: &Functions, stalls: &[WaitGroup]) -> Vec<String> {
    let running = cpu.functions.iter().map(|it| (&*it.name, it.exact_ns[0]));
    let stalled = stalls.iter().map(|it| (it.place().unwrap_or_default(), it.ns));
    let found = unnamed(running).map(|it| (it, "CPU time"));
    let Some(((share, file), time)) = found.or_else(|| Some((unnamed(stalled)?, "stalled time")))
    else {
        return Vec::new();
    };
    let (place, cure) = if file == ANONYMOUS_CODE {
        ("JIT code", "`hotwait doctor -p PID` says which settings its runtime needs.")
    } else {
        (file, "Install its debug symbols, give --symbol-dir, or set DEBUGINFOD_URLS.")
    };
    let place = printable(place);
    vec![format!("{share} of {time} is in unnamed code, most in {place}."), cure.to_owned()]
}

/// The unnamed functions' share of the time, and the file that has most of it.
fn unnamed<'a>(functions: impl Iterator<Item = (&'a str, u64)>) -> Option<(String, &'a str)> {
    let (mut files, mut total_ns) = (FxHashMap::<&str, u64>::default(), 0);
    for (name, ns) in functions {
        add_to(&mut total_ns, ns);
        let file = name.rsplit_once("+0x").map(|(file, _)| file);
        if let Some(file) = file.or((name == ANONYMOUS_CODE).then_some(name)) {
            add_to(files.entry(file).or_default(), ns);
        }
    }
    let unnamed_ns = sum(files.values().copied());
    let (_, file) = files.into_iter().map(|(file, ns)| (ns, file)).max()?;
    (unnamed_ns > total_ns / PARTS_OF_NOTE).then(|| (percent(unnamed_ns, total_ns), file))
}
