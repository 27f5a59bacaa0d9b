//! The source files that `lines` quotes.

use crate::views::request::ReadSource;
use hotwait_text::FileText;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The files of the heaviest lines are read, up to this many.
const MAX_FILES: usize = 1000;

pub struct SourceText {
    pub path: PathBuf,
    pub lines: Vec<String>,
    pub is_newer_than_program: bool,
}

/// By the path in the debug information: the file, or why it could not be read.
#[derive(Default)]
pub struct SourceTexts(FxHashMap<Vec<u8>, Result<SourceText, String>>);

impl SourceTexts {
    pub fn get(&self, path: &[u8]) -> Option<&Result<SourceText, String>> {
        self.0.get(path)
    }

    /// Each file is read once.
    pub fn read(
        &mut self,
        path: &[u8],
        built_unix_ns: i64,
        read: &ReadSource,
    ) -> Option<&SourceText> {
        if self.0.len() < MAX_FILES && !self.0.contains_key(path) {
            let text = read(Path::new(OsStr::from_bytes(path))).map(|file| SourceText {
                lines: FileText::decode(&file.bytes).text.lines().map(str::to_owned).collect(),
                is_newer_than_program: built_unix_ns != 0
                    && file.modified_unix_ns.is_some_and(|ns| ns > built_unix_ns),
                path: file.path,
            });
            self.0.insert(path.to_owned(), text);
        }
        self.get(path)?.as_ref().ok()
    }
}
