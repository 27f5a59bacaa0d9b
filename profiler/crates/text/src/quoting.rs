//! Untrusted names, made safe for a terminal or a shell.

use crate::decoding::decode;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Text that can't steer a terminal, reorder a line or break XML.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, " ")
}

pub fn printable_bytes(bytes: &[u8]) -> String {
    printable(&decode(bytes))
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
}
