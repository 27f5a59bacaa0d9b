//! What the text is read on: its size, and whether it takes colour.

use anstyle::Style;
use regex::Regex;
use std::borrow::Cow;
use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const LEAST_WIDTH: usize = 20;
pub const BOLD: Style = Style::new().bold();

#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub height: usize,
    pub has_colour: bool,
}

/// That of a file or a pipe, in which nothing is cut.
impl Default for Screen {
    fn default() -> Self {
        Self { width: usize::MAX, height: 24, has_colour: false }
    }
}

impl Screen {
    pub fn of_stdout() -> Self {
        let size = terminal_size::terminal_size_of(io::stdout())
            .map(|(width, height)| (width.0, height.0));
        let variable = |name| env::var(name).ok()?.parse::<u16>().ok().filter(|it| *it > 0);
        let (width, height) = size.unzip();
        let is_plain = env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
            || env::var_os("TERM").is_some_and(|it| it == "dumb");
        let unbounded = Self::default();
        Self {
            width: variable("COLUMNS")
                .or(width)
                .map_or(unbounded.width, usize::from)
                .max(LEAST_WIDTH),
            height: variable("LINES").or(height).map_or(unbounded.height, usize::from),
            has_colour: io::stdout().is_terminal() && !is_plain,
        }
    }

    pub fn paint(self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    /// Breaks lines between pieces where it can, and else between words.
    pub fn wrap(self, pieces: &[String], gap: &str) -> Vec<String> {
        let mut lines = vec![String::new()];
        for piece in pieces {
            let fits = piece.width() <= self.width;
            let words: Vec<&str> = if fits { vec![piece] } else { piece.split(' ').collect() };
            for (nth, word) in words.into_iter().enumerate() {
                let gap = if nth == 0 { gap } else { " " };
                match lines.last_mut() {
                    Some(line) if line.is_empty() => *line = cut(word, self.width),
                    Some(line) if line.width() + gap.len() + word.width() <= self.width => {
                        *line += &format!("{gap}{word}")
                    }
                    _ => lines.push(cut(word, self.width)),
                }
            }
        }
        lines
    }

    pub fn write_wrapped(self, text: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.wrap(&[text.to_owned()], " ").join("\n"))
    }
}

/// To a number of columns. The folders of a Go package go first, as they say least.
pub fn cut(text: &str, width: usize) -> String {
    // A sequence of characters can be wider than their sum, or narrower.
    let mut kept: String = text.chars().take(width.saturating_mul(4)).collect();
    if kept.len() == text.len() && kept.width() <= width {
        return kept;
    }
    static FOLDERS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(^| )[a-z][a-z0-9-]*(\.[a-z]+)+/([A-Za-z0-9._~-]+/)*").ok());
    if let Some(Cow::Owned(shorter)) = FOLDERS.as_ref().map(|it| it.replace_all(text, "$1…/")) {
        return cut(&shorter, width);
    }
    let mut used = 0;
    kept.retain(|c| {
        used += c.width().unwrap_or(1);
        used < width
    });
    while !kept.is_empty() && kept.width() >= width {
        kept.pop();
    }
    kept + "…"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_function_loses_its_folders_before_its_name() {
        let name = "proxy example.com/team/proxy/v2/pool.(*Pool).Get";
        let cuts = [48, 30, 20].map(|it| cut(name, it));
        assert_eq!(cuts, [name, "proxy …/pool.(*Pool).Get", "proxy …/pool.(*Pool…"]);
    }
}
