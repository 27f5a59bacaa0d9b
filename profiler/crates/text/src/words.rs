//! Names, numbers and messages as people read them.

use std::ffi::OsStr;
use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;

/// Writes a line to stderr. A closed stderr is no reason to lose a recording.
pub fn say(line: impl Display) {
    crate::progress::aside(|| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

/// Text that can't steer a terminal, reorder a line or break XML.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, " ")
}

pub fn printable_bytes(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(bytes))
}

/// A path or argument as a shell takes it back, whatever bytes it holds.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    match str::from_utf8(bytes) {
        Ok(text) if printable(text) == text => {
            let is_plain = |c: char| c.is_alphanumeric() || "/._-+,:@%=".contains(c);
            if !text.is_empty() && text.chars().all(is_plain) {
                text.to_owned()
            } else {
                format!("'{}'", text.replace('\'', r"'\''"))
            }
        }
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// Each on an indented line of its own, up to a screenful.
pub fn listed(mut lines: impl Iterator<Item = String>) -> String {
    let shown: String =
        lines.by_ref().take(20).map(|line| format!("\n    {}", printable(&line))).collect();
    match lines.count() {
        0 => shown,
        more => format!("{shown}\n    and {more} more"),
    }
}

pub fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// "1 thread", "2,000 threads".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { ending })
}

/// To three significant digits, in the unit that suits.
pub fn duration(ns: u64) -> String {
    let (value, unit) = match ns {
        0 => return "0".to_owned(),
        1..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => (ns as f64 / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// A time since the start, as `--from` takes it.
pub fn seconds(us: u64) -> String {
    format!("{}s", us as f64 / 1e6)
}

/// A time on the wall as `--from` takes it.
pub fn date(local_ns: u64) -> String {
    let time = std::time::SystemTime::UNIX_EPOCH + std::time::Duration::from_nanos(local_ns);
    humantime::format_rfc3339_seconds(time).to_string().trim_end_matches('Z').to_owned()
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} B"),
        1_000..999_950 => format!("{:.1} kB", bytes as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// Only the whole reads as 100%.
pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    format!("{:.1}%", if part < whole { share.min(99.9) } else { share })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The last part of a path or a URL; with its folder, where every package has one of that name.
pub fn file_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let parts = 1 + usize::from(name == "__init__.py" || name.starts_with("index."));
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_quoted_words_back() {
        let words: [&[u8]; 6] =
            [b"plain", b"", b"it's $(x) `y`", b"gr\xf6\xdfe", b"a\nb\x1b'", b"~"];
        for word in words {
            let script = format!("printf %s {}", quoted(OsStr::from_bytes(word)));
            let echoed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(echoed.stdout, word, "{script}");
        }
    }

    #[test]
    fn numbers_round_into_the_next_unit() {
        assert_eq!(duration(999_499), "999 µs");
        assert_eq!(duration(999_500), "1.00 ms");
        assert_eq!(duration(12_340_000_000), "12.3 s");
        assert_eq!(percent(99_999, 100_000), "99.9%");
        assert_eq!(counted(1_234_567, "process"), "1,234,567 processes");
    }
}
