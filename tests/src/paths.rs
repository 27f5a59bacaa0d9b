//! Where the programs and files that the tests use are.

use std::env;
use std::path::{Path, PathBuf};

pub fn hotwait() -> PathBuf {
    let beside_tests = || env::current_exe().unwrap().parent().unwrap().with_file_name("hotwait");
    let program = env::var_os("HOTWAIT").map_or_else(beside_tests, PathBuf::from);
    assert!(program.is_file(), "{} is not built: run `cargo xtask test`", program.display());
    program
}

pub fn workload(name: &str) -> PathBuf {
    let program =
        Path::new(&env::var_os("HOTWAIT_WORKLOADS").unwrap_or(env!("OUT_DIR").into())).join(name);
    assert!(
        program.is_file(),
        "the compiler for `{name}` is missing: `cargo xtask test` installs it"
    );
    program
}

/// The folder of one of conda-forge's runtimes, such as `python-3.13`.
pub fn runtime(name: &str) -> PathBuf {
    let folder = Path::new(&env::var_os("HOTWAIT_RUNTIMES").unwrap_or_default()).join(name);
    assert!(
        folder.is_dir(),
        "{name} is missing: `cargo xtask test` or `cargo xtask matrix runtimes` installs it"
    );
    folder
}

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
