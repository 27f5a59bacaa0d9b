//! The mounted cgroup hierarchies.

use super::state::Host;
use hotwait_capture::cgroup::CONTROLLERS;
use hotwait_sys::files;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Hierarchy {
    pub mount: PathBuf,
    /// The cgroup that is mounted there.
    pub top: PathBuf,
    pub device: u64,
    /// `None` for v2.
    pub controller: Option<&'static str>,
}

impl Hierarchy {
    /// A container's own mounts show only its own cgroup, so the host's come first.
    pub fn all(host: &Host) -> Vec<Self> {
        let mut all = Vec::new();
        for (_, process) in host.roots.iter().rev() {
            let mounts = std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
            let root = if *process == "self" {
                PathBuf::from("/")
            } else {
                format!("/proc/{process}/root").into()
            };
            let mut found: Vec<Self> = mounts
                .split(|byte| *byte == b'\n')
                .filter_map(|line| Self::parse(line, &root))
                .collect();
            found
                .sort_by_key(|it| CONTROLLERS.iter().position(|name| Some(*name) == it.controller));
            all.append(&mut found);
        }
        all
    }

    /// The folders of all its cgroups.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = walkdir::WalkDir::new(&self.mount)
            .min_depth(1)
            .same_file_system(true)
            .sort_by_file_name();
        entries
            .into_iter()
            .filter_entry(|entry| entry.file_type().is_dir())
            .flatten()
            .map(|entry| entry.into_path())
    }

    /// As /proc/PID/cgroup gives it.
    pub fn path_of(&self, folder: &Path) -> PathBuf {
        Path::new("/")
            .join(
                self.top
                    .strip_prefix("/")
                    .ok()
                    .filter(|top| !top.starts_with(".."))
                    .unwrap_or(Path::new("")),
            )
            .join(folder.strip_prefix(&self.mount).unwrap_or(folder))
    }

    pub fn folder_of(&self, path: &Path) -> Option<PathBuf> {
        let top = self.path_of(&self.mount);
        Some(self.mount.join(Path::new("/").join(path).strip_prefix(top).ok()?))
    }

    fn parse(line: &[u8], root: &Path) -> Option<Self> {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let controller = match fields.get(fields.iter().position(|field| *field == b"-")? + 1..)? {
            [b"cgroup2", ..] => None,
            [b"cgroup", _, options] => {
                let has = |name: &&str| {
                    options.split(|byte| *byte == b',').any(|it| it == name.as_bytes())
                };
                Some(CONTROLLERS.into_iter().find(has)?)
            }
            _ => return None,
        };
        let mount = root.join(unescaped(fields.get(4)?).strip_prefix("/").ok()?);
        let device = files::open_path(&mount).ok()?.metadata().ok()?.dev();
        Some(Self { mount, top: unescaped(fields.get(3)?), device, controller })
    }
}

/// mountinfo writes white space and backslashes as three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(
            str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        );
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
