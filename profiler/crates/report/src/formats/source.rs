//! The source files that the `lines` view quotes.

use crate::model::lines::Lines;
use hotwait_sys::files;
use hotwait_sys::files::FileVersion;
use hotwait_text::quoted;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The files of the heaviest lines are read, up to this many.
const MAX_FILES: usize = 1000;

pub struct Source {
    pub place: PathBuf,
    pub lines: Vec<String>,
    pub is_newer_than_program: bool,
}

/// By the path in the debug information: the file, or why it could not be read.
#[derive(Default)]
pub struct Sources(pub FxHashMap<Vec<u8>, Result<Source, String>>);

impl Sources {
    /// Gives each line its text.
    pub fn annotate(view: &mut Lines, folders: &[PathBuf]) -> Self {
        let mut sources = Self::default();
        for line in &mut view.lines {
            if sources.0.len() < MAX_FILES && !sources.0.contains_key(&line.path) {
                let source =
                    find(Path::new(OsStr::from_bytes(&line.path)), folders, line.built_unix_ns);
                sources.0.insert(line.path.clone(), source);
            }
            let source = sources.0.get(&line.path).and_then(|found| found.as_ref().ok());
            line.text = source.and_then(|it| it.lines.get(line.line as usize - 1)).cloned();
        }
        sources
    }
}

/// In each folder, under as much of its path as is there; else where it was built.
fn find(path: &Path, folders: &[PathBuf], built_unix_ns: i64) -> Result<Source, String> {
    let names: Vec<&OsStr> =
        path.iter().filter(|name| !["/", ".", ".."].iter().any(|it| name == it)).collect();
    let tails = (0..names.len()).map(|start| names[start..].iter().collect::<PathBuf>());
    let mut places = tails.flat_map(|tail| folders.iter().map(move |folder| folder.join(&tail)));
    let moved = places.find(|place| place.is_file());
    let place = moved.clone().unwrap_or_else(|| path.to_owned());
    let read = || -> io::Result<Source> {
        let handle = files::handle(&place)?;
        // Such as those of /proc, which may never end.
        if handle.metadata()?.len() == 0 {
            return Err(io::Error::other("it is empty"));
        }
        let bytes = files::read_at_most(&handle, MAX_FILE_BYTES)?;
        Ok(Source {
            lines: encoding_rs::UTF_8.decode(&bytes).0.lines().map(str::to_owned).collect(),
            // A fresh checkout is newer than any build, so only the original's time says anything.
            is_newer_than_program: moved.is_none()
                && built_unix_ns != 0
                && FileVersion::of(&handle)?.modified_ns > built_unix_ns,
            place: place.clone(),
        })
    };
    read().map_err(|error| {
        format!("can't read {}: {error}. Give its directory with --source-dir", quoted(&place))
    })
}
