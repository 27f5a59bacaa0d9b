//! The agent's folder: its lock, its captures, and the bounds on them.

use anyhow::{Context, Result, anyhow, ensure};
use hotwait_capture::schema::Chunk;
use hotwait_record::{Sink, Writer};
use hotwait_sys::files::NewFile;
use hotwait_sys::users;
use hotwait_text::quoted;
use regex::Regex;
use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

/// No other file in the folder is ever removed. The second is a capture that never got its first chunk.
static OURS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3}Z\.hotwait|\.hotwait-\w{6,8})$")
        .expect("a valid pattern")
});
const LONGEST_FILE: Duration = Duration::from_secs(3600);
/// What is removed at once is at most one part in this many of what is kept.
const FILES: u32 = 8;
const ROWS: std::ops::RangeInclusive<f64> = 300.0..=30_000.0;
/// The intervals over which a surplus or a debt of bytes is made up.
const INTERVALS_TO_SETTLE: f64 = 30.0;

pub struct Store {
    folder: PathBuf,
    _lock: File,
    retain: Duration,
    max_bytes: u64,
    open: Option<(Writer, PathBuf)>,
    /// What a chunk may hold, so that `retain` fits in `max_bytes`; and the bytes that earlier ones have saved.
    rows: f64,
    credit: f64,
    pub bytes: u64,
    pub files: u64,
}

/// Makes the folder if need be, and keeps other agents out of it.
pub fn lock(folder: &Path) -> Result<File> {
    let cannot = || format!("can't keep captures in {}; choose another --dir", quoted(folder));
    if !folder.exists() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot)?;
        users::sudo_user().into_iter().for_each(|it| _ = chown(folder, Some(it.uid), Some(it.gid)));
    }
    ensure!(folder.is_dir(), "{} is not a folder\n  Choose another --dir.", quoted(folder));
    let lock = File::open(folder).with_context(cannot)?;
    let found = lock.metadata()?;
    let owners =
        [0, users::effective_uid()].into_iter().chain(users::sudo_user().map(|user| user.uid));
    ensure!(
        owners.into_iter().any(|owner| owner == found.uid()) && found.mode() & 0o002 == 0,
        "another user can write to {}, and the agent removes files there\n  Give --dir a folder of its own.",
        quoted(folder)
    );
    lock.try_lock().map_err(|_| {
        anyhow!(
            "another agent is using {}\n  Stop that one, or choose another --dir.",
            quoted(folder)
        )
    })?;
    Ok(lock)
}

impl Store {
    pub fn new(folder: &Path, lock: File, retain: Duration, max_bytes: u64) -> Result<Self> {
        let (folder, rows) = (folder.to_owned(), *ROWS.end() / 10.0);
        let mut store = Self {
            folder,
            _lock: lock,
            retain,
            max_bytes,
            open: None,
            rows,
            credit: 0.0,
            bytes: 0,
            files: 0,
        };
        store.prune().with_context(|| {
            format!("can't keep captures in {}; choose another --dir", quoted(&store.folder))
        })?;
        Ok(store)
    }

    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    /// A chunk that describes a recording starts a file. One that could not be written ends it.
    pub fn append(&mut self, chunk: Chunk, length: Duration) -> Result<()> {
        if let Some(recording) = &chunk.recording {
            let started = humantime::format_rfc3339_millis(
                SystemTime::UNIX_EPOCH + Duration::from_nanos(recording.start_unix_ns),
            );
            let path =
                self.folder.join(format!("{}.hotwait", started.to_string().replace(':', "-")));
            self.open = None;
            // The disk may be full of captures whose time is up.
            self.prune().context("can't remove old captures")?;
            self.open = Some((Writer::new(NewFile::create(&path)?), path));
        }
        // The error has been given, and the next file is due.
        let Some((writer, _)) = &mut self.open else { return Ok(()) };
        let before = writer.bytes_written();
        let written = writer.append(chunk);
        let bytes = writer.bytes_written() - before;
        self.steer(bytes as f64, length);
        self.open.take_if(|_| written.is_err());
        written.and(self.prune().context("can't remove old captures"))
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_due_for_new_file(&self, age: Duration) -> bool {
        age >= LONGEST_FILE.min(self.retain / FILES)
            || self.open.as_ref().is_none_or(|(writer, path)| {
                writer.bytes_written() >= self.max_bytes / u64::from(FILES) || !path.exists()
            })
    }

    fn steer(&mut self, bytes: f64, length: Duration) {
        let usable = self.max_bytes as f64 * (1.0 - 1.0 / f64::from(FILES));
        let allowed = usable * length.div_duration_f64(self.retain);
        self.credit = (self.credit + allowed - bytes).clamp(-usable / 100.0, usable / 100.0);
        if !length.is_zero() {
            let wanted = (allowed + self.credit / INTERVALS_TO_SETTLE).max(0.0);
            self.rows = (self.rows * (wanted / bytes.max(1.0)).clamp(0.7, 1.2))
                .clamp(*ROWS.start(), *ROWS.end());
        }
    }

    /// The oldest go first, until there is room for the open file to grow.
    fn prune(&mut self) -> std::io::Result<()> {
        let entries = fs::read_dir(&self.folder)?
            .flatten()
            .filter(|it| OURS.is_match(&hotwait_text::decode_os(&it.file_name())));
        let mut all: Vec<_> = entries
            .filter_map(|it| Some((it.path(), it.metadata().ok().filter(|it| it.is_file())?)))
            .collect();
        all.sort_by(|first, second| first.0.cmp(&second.0));
        (self.bytes, self.files) =
            (all.iter().map(|(_, found)| found.len()).sum(), all.len() as u64);
        for (path, found) in
            all.iter().filter(|(path, _)| self.open.as_ref().is_none_or(|(_, open)| open != path))
        {
            let is_old = found.modified()?.elapsed().is_ok_and(|age| age > self.retain);
            if is_old || self.bytes > self.max_bytes - self.max_bytes / 16 || found.len() == 0 {
                fs::remove_file(path)?;
                (self.bytes, self.files) = (self.bytes - found.len(), self.files - 1);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn the_oldest_of_its_own_files_go_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let name = |hour: u32| format!("2026-01-01T0{hour}-00-00.000Z.hotwait");
        for (name, days) in
            [(name(1), 2), (name(2), 0), (name(3), 0), (name(4), 0), ("mine.hotwait".into(), 9)]
        {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(400)
                .and_then(|()| file.set_modified(SystemTime::now() - DAY * days))
                .unwrap();
        }
        let left = |max_bytes| {
            Store::new(folder.path(), lock(folder.path()).unwrap(), DAY, max_bytes).unwrap();
            let mut names: Vec<_> = fs::read_dir(&folder)
                .unwrap()
                .map(|it| it.unwrap().file_name().into_string().unwrap())
                .collect();
            names.sort();
            names
        };
        assert_eq!(left(1 << 20), [name(2), name(3), name(4), "mine.hotwait".into()]);
        assert_eq!(left(1000), [name(3), name(4), "mine.hotwait".into()]);
    }

    #[test]
    fn a_day_fits_however_much_there_is_to_write() {
        let folder = tempfile::tempdir().unwrap();
        let mut store =
            Store::new(folder.path(), lock(folder.path()).unwrap(), DAY, 200_000_000).unwrap();
        let mut written = 0.0;
        for interval in 0..8640 {
            // Each hour's file opens with its definitions.
            let bytes = 12.0 * store.rows + if interval % 360 == 0 { 400_000.0 } else { 2000.0 };
            store.steer(bytes, Duration::from_secs(10));
            written += bytes;
        }
        assert!((150e6..180e6).contains(&written), "{written}");
    }
}
