//! Messages for the user.

use std::fmt::Display;
use std::io::Write as _;

/// Writes a line to stderr. A closed stderr is no reason to lose a recording.
pub fn say(line: impl Display) {
    crate::progress::aside(|| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}
