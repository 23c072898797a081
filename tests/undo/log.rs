//! The journal's log, damaged at random.

#[path = "../../fuzz/journal_log.rs"]
mod property;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{last_run, prepared};

#[test]
fn any_damage_to_a_real_log_is_read_safely() {
    let fx = prepared("mkdir d; echo a | tee a b d/c; ln b linked; ln -s a link");
    fx.confined("echo x >a; rm linked link; mv d e; echo >new").ok();
    let log = std::fs::read(fx.state().join("undo").join(last_run(&fx)).join("log")).unwrap();
    let edit = (any::<Index>(), prop_oneof![any::<u8>(), 0..20u8, Just(0xff)]);
    let damage = (any::<u8>(), prop::collection::vec(edit, 0..4), prop::option::of(any::<Index>()));
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases: 400, rng_seed, failure_persistence, ..Config::default() };
    let check = |(piece, edits, cut): (u8, Vec<(Index, u8)>, Option<Index>)| {
        let mut bytes = log.clone();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes.truncate(cut.map_or(log.len(), |cut| cut.index(log.len())));
        property::journal_log(&[&[piece], &bytes[..]].concat());
        Ok(())
    };
    TestRunner::new(config).run(&damage, check).unwrap();
}
