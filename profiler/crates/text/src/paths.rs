//! Paths, shortened for display.

/// The last part of a path or a URL; with its folder, where every package has one of that name.
pub fn file_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let parts = 1 + usize::from(name == "__init__.py" || name.starts_with("index."));
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}
