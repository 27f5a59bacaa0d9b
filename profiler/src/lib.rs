//! A system-wide Linux profiler that shows where programs are hot and where they wait.
//!
//! The command line and the capture format are the interface; the library only runs the former.

mod cli;
mod top;

/// Runs the `hotwait` command with this process's arguments.
///
/// It takes over the process's signals and may fork, so call it before starting any thread.
pub fn run() -> std::process::ExitCode {
    cli::main()
}
