//! Development tasks.

#![allow(clippy::disallowed_methods, reason = "tools' output is only shown or searched")]

mod artifacts;
mod debian;
mod deploy;
mod dist;
mod ebpf;
mod fuzz;
mod image;
mod install;
mod layers;
mod lint;
mod matrix;
mod metadata;
mod notices;
mod offsets;
mod peers;
mod runtimes;
mod setup;
mod shell;
mod suite;
mod toolchain;
mod vm;
mod web;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;
use vm::selection::Selection;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what lint, test and vm need. Each of them also does so by itself
    Setup,
    /// Compile the probes into profiler/crates/record/bpf
    BuildEbpf {
        /// Change nothing, and fail if the committed probes are stale
        #[arg(long)]
        check: bool,
    },
    /// Read the struct offsets of Ruby, PHP, Perl and CPython from real builds into offsets.json
    Offsets {
        /// The interpreters' paths. By default, those that the tests run
        programs: Vec<PathBuf>,
    },
    /// Run rustfmt, clippy, tsc and biome, and check the docs' table of crates
    Lint,
    /// Run the tests on this kernel; the end-to-end ones run as root, through sudo if need be
    Test {
        /// Run only the tests whose names contain this; `web` for those in a browser
        filter: Option<String>,
    },
    /// Run a short list of end-to-end tests on the oldest supported kernel, under QEMU
    Vm {
        /// Which series of Debian's kernels
        #[arg(long, default_value = vm::OLDEST)]
        kernel: Vec<String>,
        /// Run the long list
        #[arg(long, conflicts_with = "filter")]
        all: bool,
        /// Run the tests whose names contain this, whether or not they are listed
        filter: Option<String>,
    },
    /// Run the slow checks that CI leaves out: all of them, or those of some areas
    Matrix { areas: Vec<matrix::Area> },
    /// Cross-build for arm64, and run its tests on Debian's kernel, under QEMU
    Arm64 {
        /// Which kernel series
        #[arg(long, default_value = vm::OLDEST)]
        kernel: String,
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Measure hotwait's cost, beside perf and offcputime
    Bench {
        /// Run only these; docs/performance.md has their names
        names: Vec<String>,
    },
    /// Fuzz the parsers, with cargo-fuzz
    Fuzz {
        /// How long to run each
        #[arg(long, default_value_t = 300)]
        seconds: u32,
        #[arg(default_values = fuzz::TARGETS, value_parser = fuzz::TARGETS)]
        targets: Vec<String>,
    },
    /// Write a static binary, a Debian package, the unit and the DaemonSet into target/dist
    Dist {
        /// Also write the container image's files into target/image
        #[arg(long)]
        image: bool,
    },
    /// Deploy the package under systemd, the image under podman and Docker, and the manifests to
    /// Kubernetes' API server: all of them, or some
    CheckDeploy { ways: Vec<deploy::Way> },
    /// Install hotwait from its Debian package, from git and from `cargo package`'s output, outside
    /// the checkout, and run it
    CheckInstall {
        /// Check only the Debian package
        #[arg(long)]
        only_deb: bool,
    },
    /// The part of check-install that runs in namespaces of its own
    #[command(hide = true)]
    CheckDeb { deb: PathBuf },
}

fn main() -> Result<()> {
    std::env::set_current_dir(shell::workspace())?;
    match Task::parse() {
        Task::Setup => setup::install(),
        Task::BuildEbpf { check: false } => ebpf::update(),
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::Offsets { programs } => offsets::update(&programs),
        Task::Lint => lint::check(),
        Task::Test { filter } => suite::test(filter.as_deref()),
        Task::Vm { kernel, .. } if kernel == [vm::too_old::SERIES] => vm::too_old::test(),
        Task::Vm { kernel, all, filter } => {
            let listed = if all { Selection::Long } else { Selection::Short };
            vm::x86_64::test(&kernel, &filter.map_or(listed, Selection::Matching))
        }
        Task::Matrix { areas } => matrix::check(&areas),
        Task::Arm64 { kernel, filter } => vm::arm64::test(&kernel, filter.as_deref()),
        Task::Bench { names } => suite::bench(&names),
        Task::Fuzz { targets, seconds } => fuzz::fuzz(&targets, seconds),
        Task::Dist { image: false } => dist::build().map(drop),
        Task::Dist { image: true } => image::write_files(&dist::build()?).map(drop),
        Task::CheckDeploy { ways } => deploy::check(&ways),
        Task::CheckInstall { only_deb } => install::check(only_deb),
        Task::CheckDeb { deb } => install::check_deb(&deb),
    }
}
