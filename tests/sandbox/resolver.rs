//! The keeper's path resolver against the kernel, in random trees.

#[path = "../../fuzz/resolver.rs"]
mod property;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn every_path_leads_where_the_kernel_says() {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases: 120, rng_seed, failure_persistence, ..Config::default() };
    proptest!(config, |(steps in prop::collection::vec(any::<u8>(), 0..400))| {
        property::resolver(&steps);
    });
}
