//! ELF, unwind tables and instruction analysis: pure functions of bytes.

pub mod bytes;
pub mod elf;
pub mod unwind;

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
