//! Opening a path as a process with another root would, so that no link and no `..` leads out of it.

use super::open::PATH_ONLY;
use rustix::fs::{
    Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat, openat2, readlinkat,
};
use rustix::io::Errno;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const TRIES: usize = 8;
/// As in the kernel.
const MAX_LINKS: usize = 40;

/// An `O_PATH` descriptor.
pub fn open_path_in(root: &File, path: &Path) -> io::Result<File> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    // A mount or a rename anywhere on the host makes the kernel unsure of a `..`.
    let tries = std::iter::repeat_with(|| openat2(root, path, PATH_ONLY, Mode::empty(), resolve));
    let opened = tries.take(TRIES).find(|opened| !matches!(opened, Err(Errno::AGAIN)));
    match opened.unwrap_or(Err(Errno::AGAIN)) {
        // A seccomp filter can't see this call's flags, so some refuse it whole. systemd's does for
        // `RestrictSUIDSGID`, which `DynamicUser` implies.
        Err(Errno::NOSYS | Errno::PERM) => walk(root, path.as_os_str().as_bytes()),
        opened => Ok(opened?.into()),
    }
}

/// Opens one name at a time, and never lets the kernel follow a link.
fn walk(root: &File, path: &[u8]) -> io::Result<File> {
    if path.is_empty() {
        return Err(Errno::NOENT.into());
    }
    let identity = |found: &Metadata| (found.dev(), found.ino());
    let mut remaining = Vec::from_iter(names_last_first(path));
    let (mut current, mut parents, mut links) = (root.try_clone()?, Vec::new(), 0);
    while let Some(name) = remaining.pop() {
        let name: &[u8] = match &*name {
            b"" => b".",
            b".." if parents.is_empty() => b".",
            name => name,
        };
        let next = File::from(openat(&current, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?);
        let found = next.metadata()?;
        if found.is_symlink() {
            links += 1;
            // The text of a link in /proc need not name the file that it stands for.
            if links > MAX_LINKS || fstatfs(&next)?.f_type == PROC_SUPER_MAGIC {
                return Err(Errno::LOOP.into());
            }
            let target = readlinkat(&next, c"", Vec::new())?.into_bytes();
            if target.starts_with(b"/") {
                (current, parents) = (root.try_clone()?, Vec::new());
            }
            remaining.extend(names_last_first(&target));
            continue;
        }
        match name {
            b"." => {}
            b".." => {
                // The folder may have been moved out of the root since it was entered.
                if parents.pop() != Some(identity(&found)) {
                    return Err(Errno::AGAIN.into());
                }
            }
            _ => parents.push(identity(&current.metadata()?)),
        }
        current = next;
    }
    Ok(current)
}

fn names_last_first(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|byte| *byte == b'/').map(Vec::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::open_path;
    use crate::testing::with_failing_call;
    use std::fs;
    use std::os::unix::fs::symlink;

    /// The inode's number, or the error's.
    fn outcome(root: &File, path: &str) -> Result<u64, Option<Errno>> {
        let opened = open_path_in(root, Path::new(path));
        opened.map(|it| it.metadata().unwrap().ino()).map_err(|it| Errno::from_io_error(&it))
    }

    #[test]
    fn where_openat2_is_refused_every_path_leads_where_it_would_have() {
        let folder = tempfile::tempdir().unwrap();
        let (outside, inside) = (folder.path().join("file"), folder.path().join("root"));
        fs::create_dir_all(inside.join("dir/dir")).unwrap();
        for file in [&outside, &inside.join("file"), &inside.join("dir/file")] {
            fs::write(file, "").unwrap();
        }
        let links = [
            ("up", "../.."),
            ("absolute", "/dir/dir/"),
            ("relative", "dir/../file"),
            ("cycle", "cycle"),
            ("out", outside.to_str().unwrap()),
        ];
        for (name, target) in links {
            symlink(target, inside.join(name)).unwrap();
            symlink(target, inside.join("dir").join(name)).unwrap();
        }
        let names = ["", ".", "..", "dir", "file", "missing"].into_iter();
        let names = names.chain(links.map(|(name, _)| name));
        let mut paths = Vec::from_iter(names.clone().map(String::from));
        for _ in 0..3 {
            let longer =
                paths.iter().flat_map(|it| names.clone().map(move |end| [it, end].join("/")));
            paths = longer.chain(names.clone().map(String::from)).collect();
        }

        let root = open_path(&inside).unwrap();
        let inode = |path: &Path| Ok(fs::metadata(path).unwrap().ino());
        // The kernel gives up where other tests rename files or mount meanwhile.
        let by_kernel = |path: &String| {
            std::iter::repeat_with(|| outcome(&root, path))
                .find(|it| *it != Err(Some(Errno::AGAIN)))
        };
        let expected = Vec::from_iter(paths.iter().filter_map(by_kernel));
        assert!(expected.contains(&inode(&inside.join("dir/file"))));
        assert!(!expected.contains(&inode(&outside)));
        for refusal in [Errno::NOSYS, Errno::PERM] {
            with_failing_call(libc::SYS_openat2, Vec::new(), refusal, || {
                for (path, expected) in paths.iter().zip(&expected) {
                    assert_eq!(outcome(&root, path), *expected, "{path}");
                }
            });
        }
    }

    #[test]
    fn a_link_to_what_a_process_holds_is_not_followed() {
        let root = open_path(Path::new("/")).unwrap();
        let path = format!("/proc/{}/exe", std::process::id());
        let open = || outcome(&root, &path);
        let walked = with_failing_call(libc::SYS_openat2, Vec::new(), Errno::NOSYS, open);
        assert_eq!([open(), walked], [Err(Some(Errno::LOOP)); 2]);
    }
}
