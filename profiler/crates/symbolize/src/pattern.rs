//! What `--time-calls` is given: `FUNCTION` or `FILE:FUNCTION`, with `*` and `?` in either.

use crate::demangle::demangle;
use regex::Regex;
use std::path::Path;
use std::str::FromStr;

/// What compilers add to the name of a copy of a function that stands in for it.
const CLONES: [&str; 4] = [".constprop.", ".isra.", ".lto_priv.", ".llvm."];
/// These parts of a function are entered from its middle.
const FRAGMENTS: [&str; 2] = [".cold", ".part."];
const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    file: Option<Regex>,
    function: Regex,
    /// Every symbol that matches holds this as it is, so few need to be demangled.
    needle: regex::bytes::Regex,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_lone = |at: &usize| !text[..*at].ends_with(':') && !text[at + 1..].starts_with(':');
        let colon = text.match_indices(':').map(|(at, _)| at).find(is_lone);
        let (file, function) =
            colon.map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..]));
        if function.is_empty() || file == Some("") || text.len() > MAX_BYTES {
            return Err(
                "give FUNCTION or FILE:FUNCTION, such as parse, 'json_*' or libz.so:inflate"
                    .to_owned(),
            );
        }
        let last = function
            .split(['(', '<'])
            .next()
            .and_then(|it| it.rsplit("::").next())
            .unwrap_or_default();
        let words = last.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // Mangling has codes of its own for these.
        let is_coded = function.contains("operator")
            || function.contains(['<', '*']) && function.starts_with("std::");
        let needle = words.max_by_key(|word| word.len()).filter(|_| !is_coded).unwrap_or_default();
        let compiled = || {
            // A library's version and ending may be left out, as may the folders of any file.
            let file = file.map(|it| {
                Regex::new(&format!(
                    r"(^|/){}(\.so)?(\.[0-9]+)*$",
                    glob(it.trim_start_matches("./"))
                ))
            });
            let (function, needle) =
                (Regex::new(&format!("^{}$", glob(function)))?, regex::bytes::Regex::new(needle)?);
            Ok(Self { text: text.to_owned(), file: file.transpose()?, function, needle })
        };
        compiled().map_err(|error: regex::Error| error.to_string())
    }
}

fn glob(text: &str) -> String {
    regex::escape(text).replace(r"\*", ".*").replace(r"\?", ".")
}

impl Pattern {
    /// The function's name, if it matches: whole, without its parameters, or as it is mangled.
    pub(crate) fn name_of(&self, symbol: &[u8]) -> Option<String> {
        let symbol = self.needle.is_match(symbol).then(|| hotwait_text::decode(symbol))?;
        if FRAGMENTS.iter().any(|it| symbol.contains(it)) {
            return None;
        }
        let end = CLONES.iter().filter_map(|it| symbol.find(it)).min().unwrap_or(symbol.len());
        let name = demangle(&symbol.as_bytes()[..end]);
        (self.fits(&name) || self.function.is_match(&symbol[..end])).then_some(name)
    }

    /// For a name that is demangled already.
    pub fn fits(&self, name: &str) -> bool {
        let bare = name
            .match_indices('(')
            .map(|(at, _)| &name[..at])
            .find(|it| !it.is_empty() && !it.ends_with(':'));
        [name].into_iter().chain(bare).any(|it| self.function.is_match(it))
    }

    /// Whether its file has an ending that no library has.
    pub fn names_source(&self) -> bool {
        let file = self
            .file
            .as_ref()
            .and(self.text.split(':').next())
            .and_then(|it| it.rsplit('/').next());
        file.is_some_and(|name| name.contains('.') && !name.contains(".so"))
    }

    /// For an executable's path, or a source file's.
    pub fn allows(&self, file: &Path) -> bool {
        self.file.as_ref().is_none_or(|it| it.is_match(&hotwait_text::decode_os(file)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_match_as_people_name_them() {
        let name = |pattern: &str, symbol: &str| {
            pattern.parse::<Pattern>().unwrap().name_of(symbol.as_bytes())
        };
        for pattern in [
            "app::parse",
            "app::parse(int)",
            "app::*",
            "*::pars?",
            "_ZN3app5parseEi",
            "a.cpp:app::parse",
        ] {
            assert_eq!(
                name(pattern, "_ZN3app5parseEi").as_deref(),
                Some("app::parse(int)"),
                "{pattern}"
            );
        }
        assert_eq!(name("merge", "merge.constprop.0.isra.0").as_deref(), Some("merge"));
        assert_eq!(
            ["merge.cold", "merge.part.0", "merge_all"].map(|it| name("merge", it)),
            [None, None, None]
        );
        assert!(["", ":f", "a:"].iter().all(|it| it.parse::<Pattern>().is_err()));
    }

    #[test]
    fn a_file_is_named_by_its_end() {
        let allows = |file: &str| {
            format!("{file}:f").parse::<Pattern>().unwrap().allows(Path::new("/lib/libc.so.6"))
        };
        assert!(["libc", "libc.so", "libc.so.6", "/lib/libc.so.6", "lib*"].into_iter().all(allows));
        assert!(!["c", "libcrypto", "usr/libc.so.6"].into_iter().any(allows));
    }
}
