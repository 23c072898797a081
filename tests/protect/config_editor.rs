//! The git config editor, on files put together from the pieces of real ones.

#[path = "../../fuzz/git_config.rs"]
mod property;

use std::cell::Cell;

use ari_supervise::protect::git::edit::apply;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Fixture, write};

const PIECES: &str = "[core]\n|[user]\n|[user]\r\n|[user]|[remote \"o\"]\n|[remote.O]\n|[http]\n|\
    \tname = a\n|name=\"b #c\"\n|name = a\\\n|name|bare\n|pager = PLANTED\n|url = ext::PLANTED\n|\
    url = https://me:key@example.com/r\n|url = https://example.com/r\n|extraheader = key\n|\
    # note\n|; note \\\n|\n|\r| |\"|\\|\\n|\u{feff}";

/// Each input holds a file and an edit of it: a piece or two are put in, and some are taken out.
fn for_each_input(cases: u32, check: impl Fn(&[u8])) {
    let piece = || prop::sample::select(PIECES.split('|').collect::<Vec<_>>());
    let pieces = |most| prop::collection::vec(piece(), 0..most);
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases, rng_seed, failure_persistence, ..Config::default() };
    let outcome =
        TestRunner::new(config).run(&[pieces(4), pieces(2), pieces(4), pieces(3)], |parts| {
            let [start, old, new, end] = parts.map(|pieces| pieces.concat());
            check(format!("[user]\n{start}{old}{end}\x0c[user]\n{start}{new}{end}").as_bytes());
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn an_edit_changes_harmless_settings_only() {
    for_each_input(5000, property::git_config);
}

#[test]
#[ignore = "slow"]
fn git_itself_reads_no_new_command_in_an_edited_file() {
    let (fx, compared) = (Fixture::new(), Cell::new(0));
    let commands = |text: &[u8]| {
        write(fx.workspace.join("config"), text);
        let listed = fx.plain("git config -f config --list -z");
        let runs = |item: &&str| item.contains(".pager\n") || item.contains(".url\next::");
        (listed.code == 0).then(|| listed.stdout.split('\0').filter(runs).collect::<String>())
    };
    for_each_input(2000, |input| {
        let (real, proposed) = property::split(input);
        if let Ok(result) = apply(real, proposed, false, |_, _| false)
            && result != real
            && let Some(before) = commands(real)
        {
            assert_eq!(commands(&result), Some(before));
            compared.set(compared.get() + 1);
        }
    });
    assert!(compared.get() > 100, "{compared:?}");
}
