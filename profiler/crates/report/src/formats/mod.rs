//! The formats, one to a file or folder.

mod firefox;
mod folded;
mod format;
mod html;
mod json;
pub mod pprof;
mod speedscope;
mod stacks;
mod svg;
mod text;

pub use format::{DiffRequest, Format, Writer};

use clap::ValueEnum;
use clap::builder::PossibleValue;
use hotwait_text::decode_os;
use std::path::Path;

/// `--format`, its help, its completions and its errors all come from this list.
pub static FORMATS: &[Format] = &[
    text::FORMAT,
    json::FORMAT,
    folded::FORMAT,
    svg::FORMAT,
    html::FORMAT,
    pprof::FORMAT,
    firefox::FORMAT,
    speedscope::FORMAT,
];

pub const DEFAULT_FORMAT: Format = text::FORMAT;

impl Format {
    /// By its extension.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = decode_os(path.file_name()?).to_lowercase();
        FORMATS.iter().copied().find(|it| it.extension.is_some_and(|end| name.ends_with(end)))
    }

    /// The formats that pass a test, as "text, json or html".
    pub fn names_where(test: impl Fn(Self) -> bool) -> String {
        let names: Vec<&str> = FORMATS.iter().filter(|it| test(**it)).map(|it| it.name).collect();
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => names.concat(),
        }
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name))
    }
}
