//! From captures to what people read: one model, its views, and their formats. It knows no BPF.

pub mod formats;
pub mod model;
pub mod sources;

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
