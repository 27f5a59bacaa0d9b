//! A system-wide Linux profiler that shows where programs are hot and where they wait.
//!
//! The command line and the capture format are the interface; the library only runs the former.

mod agent;
mod bytes;
mod capture;
mod cli;
// A link to `profiler-common`, so that the package installs with nothing else published.
#[path = "common/lib.rs"]
#[expect(unused_attributes, dead_code, reason = "it is also the probes' `no_std` library")]
mod common;
mod container;
mod elf;
mod export;
mod failure;
mod files;
#[cfg(fuzzing)]
pub mod fuzz;
mod http;
mod instrument;
#[expect(unsafe_code, reason = "the one module that makes raw system calls")]
mod kernel;
mod output;
mod process;
mod profile;
mod progress;
mod record;
mod runtime;
mod symbolize;
mod text;
mod top;
mod unwind;

/// Runs the `hotwait` command with this process's arguments.
///
/// It takes over the process's signals and may fork, so call it before starting any thread.
pub fn run() -> std::process::ExitCode {
    cli::main()
}

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
