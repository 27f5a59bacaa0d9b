//! The formatters and linters.

use crate::shell::{both, cargo, run, timed};
use crate::{ebpf, layers, web};
use anyhow::Result;

pub fn check() -> Result<()> {
    let deny = ["--", "-D", "warnings"];
    timed("rustfmt", || {
        run(cargo().args(["fmt", "--all", "--check"]))?;
        run(cargo().args(["fmt", "--check", "--manifest-path", "fuzz/Cargo.toml"]))
    })?;
    layers::check()?;
    // In the tests' profile, it shares their build scripts, C libraries and macros.
    let workspace = || {
        timed("clippy", || {
            run(cargo()
                .args(["clippy", "--locked", "--release"])
                .args(["--workspace", "--all-targets", "--all-features"])
                .args(deny))
        })
    };
    // Each leaves CPUs idle at times.
    let rest = || {
        web::lint()?;
        timed("clippy, on the probes", || run(ebpf::clippy()?.args(deny)))
    };
    both(workspace, rest).map(drop)
}
