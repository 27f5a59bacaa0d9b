//! The licences of the crates that hotwait is built from, which a binary must travel with.

use crate::metadata::{self, Package};
use crate::shell::{cargo, output};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const FILE_NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
/// A crate may bundle a library, such as zstd, that has a licence of its own.
const DEPTH: u32 = 2;

/// Each crate with its licence, and then each distinct text once.
pub fn gather() -> Result<String> {
    let (mut notices, mut texts) =
        (fs::read_to_string("deploy/debian/copyright")?, BTreeMap::<_, BTreeSet<_>>::new());
    for (name, (licence, folder)) in crates()? {
        notices += &format!("  {name}: {licence}\n");
        for file in licence_files(&folder, DEPTH)? {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim().replace("\r\n", "\n");
            texts.entry(text).or_default().insert(name.clone());
        }
    }
    let mut texts = Vec::from_iter(texts);
    texts.sort_by(|first, second| first.1.cmp(&second.1));
    for (text, names) in texts {
        let names = Vec::from_iter(names).join("\n");
        notices += &format!("\n{}\n{names}\n\n{text}\n", "=".repeat(78));
    }
    Ok(notices)
}

/// By name and version: the licence and the folder of each crate that is linked in.
fn crates() -> Result<BTreeMap<String, (String, PathBuf)>> {
    let tree = output(
        cargo()
            .args(["tree", "--locked", "-p", "hotwait", "--edges", "normal,no-proc-macro"])
            .args(["--prefix", "none", "--format", "{p}"]),
    )?;
    // hotwait's own crates are listed with their paths, and so match no name below.
    let linked: BTreeSet<&str> = tree.lines().map(|it| it.trim_end_matches(" (*)")).collect();
    let describe = |package: Package| {
        let name = format!("{} v{}", package.name, package.version);
        let licence = package.licence.unwrap_or_else(|| "see its text".to_owned());
        linked.contains(&*name).then_some((name, (licence, package.folder)))
    };
    Ok(metadata::with_dependencies()?.into_iter().filter_map(describe).collect())
}

fn licence_files(folder: &Path, depth: u32) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.path().is_file() {
            files.extend(FILE_NAMES.iter().any(|it| name.starts_with(it)).then(|| entry.path()));
        } else if depth > 0 {
            files.extend(licence_files(&entry.path(), depth - 1)?);
        }
    }
    Ok(files)
}
