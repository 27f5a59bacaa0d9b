//! A folder of batches, within a bound.
//!
//! A file's name is a serial number, and then a 0 or a 1 for each time that it was halved, so
//! names sort from the oldest. Nothing is synced: a file that a crash tore fails its checksum.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const SERIAL_DIGITS: usize = 16;
const SUFFIX: &str = ".batch";
/// A file takes whole blocks. Counting them also bounds the number of files.
const BLOCK_BYTES: u64 = 4096;

pub struct Queue {
    folder: PathBuf,
    max_bytes: u64,
    /// Each file's bytes, by its name without the suffix.
    files: BTreeMap<String, u64>,
    bytes: u64,
    next_serial: u64,
}

impl Queue {
    /// With what an earlier run left, which may be over the bound.
    pub fn open(folder: &Path, max_bytes: u64) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if folder.is_symlink() {
            return Err(io::Error::other("it is a symbolic link"));
        }
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        let mut found = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_str().and_then(|name| name.strip_suffix(SUFFIX));
            let about = entry.metadata().ok().filter(|about| about.is_file());
            if let Some((name, about)) = name.filter(|it| serial_of(it).is_some()).zip(about) {
                found.insert(name.to_owned(), room_for(about.len()));
            }
        }
        let next_serial =
            found.keys().next_back().and_then(|it| serial_of(it)).map_or(0, |it| it + 1);
        let files = BTreeMap::new();
        let mut queue = Self { folder: folder.to_owned(), max_bytes, files, bytes: 0, next_serial };
        for (name, bytes) in found {
            // A half beside its whole: the run ended while it was halving.
            if queue.files.keys().next_back().is_some_and(|whole| name.starts_with(whole)) {
                fs::remove_file(queue.path_of(&name))?;
            } else {
                queue.bytes += bytes;
                queue.files.insert(name, bytes);
            }
        }
        Ok(queue)
    }

    /// Empties a queue if there is one, and says how many files it had.
    pub fn discard(folder: &Path) -> u64 {
        let queue = folder.exists().then(|| Self::open(folder, 0).ok()).flatten();
        queue.map_or(0, |mut queue| queue.make_room(0).len() as u64)
    }

    pub fn len(&self) -> u64 {
        self.files.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn oldest(&self) -> Option<&str> {
        self.files.keys().next().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}{SUFFIX}"))
    }

    pub fn could_hold(&self, bytes: u64) -> bool {
        room_for(bytes) <= self.max_bytes
    }

    /// Removes the oldest files until this many more bytes fit, and names them.
    pub fn make_room(&mut self, bytes: u64) -> Vec<String> {
        let mut removed = Vec::new();
        while self.bytes + bytes.next_multiple_of(BLOCK_BYTES) > self.max_bytes
            && let Some(name) = self.oldest().map(str::to_owned)
        {
            self.remove(&name);
            removed.push(name);
        }
        removed
    }

    pub fn push(&mut self, content: &[u8]) -> io::Result<()> {
        let name = format!("{:0SERIAL_DIGITS$}", self.next_serial);
        self.next_serial += 1;
        self.write(name, content)
    }

    /// The halves take the whole's place in the order. After an error none of the three is left.
    pub fn replace(&mut self, whole: &str, halves: &[Vec<u8>; 2]) -> io::Result<()> {
        let [first, second] = [0, 1].map(|half| format!("{whole}{half}"));
        let written =
            self.write(first.clone(), &halves[0]).and_then(|()| self.write(second, &halves[1]));
        if written.is_err() {
            self.remove(&first);
        }
        self.remove(whole);
        written
    }

    pub fn remove(&mut self, name: &str) {
        self.bytes -= self.files.remove(name).unwrap_or(0);
        // If it stays, the worst is that the next run sends it again.
        let _ = fs::remove_file(self.path_of(name));
    }

    fn write(&mut self, name: String, content: &[u8]) -> io::Result<()> {
        // Someone may have cleared the folder away to free the disk.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(self.path_of(&name))?;
        file.write_all(content).inspect_err(|_| self.remove(&name))?;
        let bytes = room_for(content.len() as u64);
        self.bytes += bytes;
        self.files.insert(name, bytes);
        Ok(())
    }
}

fn room_for(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

fn serial_of(name: &str) -> Option<u64> {
    name.get(..SERIAL_DIGITS).filter(|_| name.bytes().all(|it| it.is_ascii_digit()))?.parse().ok()
}
