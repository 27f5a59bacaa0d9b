//! From captures to what people read: one model, its views, and their formats. It knows no BPF.
//!
//! Imports run one way: `formats` use `views`, which use `model` and `render`; `sources` use `model`.

pub mod formats;
pub mod model;
pub mod render;
pub mod sources;
pub mod views;

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
