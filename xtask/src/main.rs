//! Development tasks.

mod dist;
mod ebpf;
mod fuzz;
mod install;
mod notices;
mod runtimes;
mod shell;
mod suite;
mod toolchain;
mod vm;
mod web;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install everything that the other tasks need
    Setup,
    /// Compile the probes into profiler/crates/record/bpf
    BuildEbpf {
        /// Change nothing, and fail if the committed probes are stale
        #[arg(long)]
        check: bool,
    },
    /// Run rustfmt and clippy on every crate and test, and tsc and biome on the page
    Lint,
    /// Run the tests on this kernel; the end-to-end ones run as root, through sudo if need be
    Test {
        /// Run only the tests whose names hold this; `web` for those in a browser
        filter: Option<String>,
    },
    /// Run a set of the end-to-end tests on Debian's kernels, under QEMU
    Vm {
        /// Which kernel series
        #[arg(long, default_values = vm::x86_64::SERIES)]
        kernel: Vec<String>,
        /// Give most tests to just one of the kernels, which takes half as long
        #[arg(long, conflicts_with = "filter")]
        shared_out: bool,
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Cross-build for arm64, and run its tests on Debian's kernel, under QEMU
    Arm64 {
        /// Which kernel series
        #[arg(long, default_value = vm::x86_64::SERIES[0])]
        kernel: String,
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Measure hotwait's cost, beside perf and offcputime
    Bench {
        /// Run only these: switch, sample, answer, start, postgres, memory, report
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
    Dist,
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
        Task::Setup => {
            toolchain::Bpf::get()?;
            shell::install_packages(suite::PACKAGES)?;
            shell::install_packages(dist::PACKAGES)?;
            shell::install_packages(install::PACKAGES)?;
            web::install()?;
            runtimes::install()?;
            shell::install_packages(vm::x86_64::PACKAGES)?;
            shell::install_packages(vm::arm64::PACKAGES)
        }
        Task::BuildEbpf { check: false } => ebpf::update(),
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::Lint => suite::lint(),
        Task::Test { filter } => suite::test(filter.as_deref()),
        Task::Vm { kernel, shared_out, filter } => {
            vm::x86_64::test(&kernel, shared_out, filter.as_deref())
        }
        Task::Arm64 { kernel, filter } => vm::arm64::test(&kernel, filter.as_deref()),
        Task::Bench { names } => suite::bench(&names),
        Task::Fuzz { targets, seconds } => fuzz::fuzz(&targets, seconds),
        Task::Dist => dist::build().map(drop),
        Task::CheckInstall { only_deb } => install::check(only_deb),
        Task::CheckDeb { deb } => install::check_deb(&deb),
    }
}
