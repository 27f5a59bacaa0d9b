//! `/tmp/perf-PID.map`: a line for each piece of code, with its start and length in hex, and its name.

use super::code_map::Entry;

/// Returns how many bytes are done with. A line that is only half written is left for later, and one
/// that makes no sense costs only itself.
pub fn parse(bytes: &[u8], is_all: bool, entries: &mut Vec<Entry>) -> usize {
    let mut done = 0;
    for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|it| it.ends_with(b"\n")) {
        done += line.len();
        entries.extend(entry(line));
    }
    // A line that is longer than a whole read would never end.
    if done == 0 && !is_all { bytes.len() } else { done }
}

fn entry(line: &[u8]) -> Option<Entry> {
    let mut rest = line.trim_ascii();
    let mut number = || {
        let (word, tail) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = tail.trim_ascii_start();
        let digits = str::from_utf8(word).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, bytes) = (number()?, number()?);
    Entry::new(start, bytes, rest, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_passed_over_and_half_a_line_waits() {
        let whole =
            "10 8 a b\n0x20 0x0008\tc\r\nnonsense\n30 0 empty\nffffffffffffffff 2 wraps\n40 8\n";
        let mut found = Vec::new();
        let done = parse(format!("{whole}50 8 hal").as_bytes(), true, &mut found);
        let found: Vec<_> = found.iter().map(|it| (it.addresses.clone(), &*it.symbol)).collect();
        assert_eq!((found, done), (vec![(0x10..0x18, "a b"), (0x20..0x28, "c")], whole.len()));
    }
}
