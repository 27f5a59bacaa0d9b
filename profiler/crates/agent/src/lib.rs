//! The recorder, left running: its history on disk, its budgets, its metrics, and export.

mod agent;
pub mod export;
mod history;
mod metrics;
mod server;
mod store;
mod throttle;
mod usage;

pub use agent::{Agent, Settings};
pub use throttle::Level;

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
