//! Support for unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x5ea_3a11), failure_persistence: None, ..Config::default() }
}
