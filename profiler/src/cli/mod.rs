//! The command line: one file for each subcommand.

mod agent;
mod command;
mod counters;
mod destination;
mod diff;
mod doctor;
mod events;
mod examine;
mod input;
mod jit;
mod manual;
mod record;
mod report;
mod sending;
mod sudo;
mod summary;
mod target;
mod top;
mod values;
mod view;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use hotwait_sys::descriptors;
use hotwait_text::failure;
use hotwait_text::say;
use std::process::ExitCode;

/// Shows where programs are hot and where they wait.
#[derive(Parser)]
#[command(name = "hotwait", version, max_term_width = 100)]
#[command(after_help = "Examples:
  hotwait record --sudo -- xz -k big.file
  hotwait report
  hotwait report -o profile.html
  sudo hotwait top")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Show diagnostics, the probes' and the verifier's too; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, running processes or the whole host, and write a capture
    Record(record::Arguments),
    /// Show captures or folded text: an overview, tables, flame graphs, or other tools' formats
    Report(report::Arguments),
    /// Compare two captures
    Diff(diff::Arguments),
    /// Watch functions, stalls and locks live in the terminal
    Top(top::Arguments),
    /// Keep recording: a history in a folder, and profiles for OpenTelemetry or Pyroscope
    Agent(agent::Arguments),
    /// Check what works on this machine, and say how to fix what doesn't
    Doctor(doctor::Arguments),
    /// List the counters that can be sampled here
    Counters(counters::Arguments),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Write the manual pages
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    // The worker is no subcommand of clap's, whose completions would offer even a hidden one.
    if std::env::args_os().skip(1).eq([hotwait_symbolize::WORKER_COMMAND]) {
        return exit_code(hotwait_symbolize::worker::run().map(|()| 0));
    }
    let Arguments { command, verbose } = Arguments::parse();
    if verbose > 0 && log::set_logger(&Diagnostics).is_ok() {
        log::set_max_level(if verbose > 1 {
            log::LevelFilter::Trace
        } else {
            log::LevelFilter::Debug
        });
    }
    descriptors::raise_limit();
    let outcome = match command {
        Command::Record(arguments) => record::run(&arguments),
        Command::Report(arguments) => report::run(&arguments).map(|()| 0),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Agent(arguments) => agent::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Counters(_) => counters::run().map(|()| 0),
        Command::Completions(arguments) => {
            manual::completions(&arguments, Arguments::command()).map(|()| 0)
        }
        Command::Man(arguments) => manual::man(&arguments, Arguments::command()).map(|()| 0),
    };
    exit_code(outcome)
}

fn exit_code(outcome: anyhow::Result<u8>) -> ExitCode {
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say(format_args!("error: {}", descriptors::describe(&error)));
        failure::status_of(&error)
    }))
}

struct Diagnostics;

impl log::Log for Diagnostics {
    fn enabled(&self, about: &log::Metadata) -> bool {
        about.target().starts_with("hotwait") || about.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            say(format_args!("[{}] {}", record.target(), record.args()));
        }
    }

    fn flush(&self) {}
}
