//! A call that succeeds is real: whatever a run could write, it and the next run can read.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::home::beside_another_project;
use crate::*;

/// From the home folder. The workspace is `src/ws`.
const FOLDERS: [&str; 18] = [
    "src/ws",
    "src/ws/deep/er",
    "src",
    "src/other",
    "src/feat",
    ".",
    "..",
    "Documents",
    ".tool",
    ".config/tool",
    ".cache/builder",
    ".npm",
    ".npm/hosts",
    ".npm/hosts/new",
    ".cache/pip",
    "go/pkg/mod",
    "notes",
    "../outside",
];
const NAMES: [&str; 5] = ["f", ".f", "s.json", "s.json.tmp", ".zshrc"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spelling {
    Real,
    ThroughHome,
    /// After `cd` through `$HOME`.
    FromItsFolder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Overwrite,
    Rename,
    Remove,
}

#[derive(Clone, Debug)]
struct Step {
    folder: &'static str,
    name: &'static str,
    spelling: Spelling,
    way: Way,
}

impl Step {
    /// Runs `action` in a subshell, with the file's path in `$p`.
    fn on_path(&self, fx: &Fixture, action: &str) -> String {
        let Self { folder, name, .. } = self;
        let start = match self.spelling {
            Spelling::Real => format!("p={}/{folder}/{name}", text(&fx.home)),
            Spelling::ThroughHome => format!("p=$HOME/{folder}/{name}"),
            Spelling::FromItsFolder => format!("cd $HOME/{folder} && p=./{name}"),
        };
        format!("({start} && {action}) 2> /dev/null")
    }

    fn read(&self, fx: &Fixture) -> String {
        format!("{} || echo missing\n", self.on_path(fx, "cat $p"))
    }

    /// Prints `refused`, or what it reads back.
    fn change(&self, fx: &Fixture, content: &str) -> String {
        let action = match self.way {
            Way::Overwrite => format!("mkdir -p ${{p%/*}} && echo {content} > $p"),
            Way::Rename => format!("echo {content} > $p.draft && mv $p.draft $p"),
            Way::Remove => "rm $p".into(),
        };
        format!("if {}; then {} else echo refused; fi\n", self.on_path(fx, &action), self.read(fx))
    }
}

/// Returns how many changes succeeded and how many were refused.
fn check(runs: &[Vec<Step>]) -> Result<(usize, usize), TestCaseError> {
    let fx = beside_another_project(Fixture::new());
    for name in [".npm/f", ".npm/hosts/f", ".npm/hosts/s.json", "notes/f", "Documents/f"] {
        write(fx.home.join(name), "host\n");
    }
    let granted = [fx.home.join("notes/s.json"), fx.outside.join("s.json")];
    let flags = granted.map(|file| format!("--write={}", text(&write(file, "host\n"))));
    let run = |script: String| {
        fx.confined_with(&flags.each_ref().map(String::as_str), &script).ok().stdout
    };

    let (mut last, mut counts) = (BTreeMap::new(), (0, 0));
    for (number, steps) in runs.iter().enumerate() {
        let contents = (0..steps.len()).map(|index| format!("{number}-{index}"));
        let steps = Vec::from_iter(steps.iter().zip(contents));
        let printed = run(steps.iter().map(|(step, content)| step.change(&fx, content)).collect());
        prop_assert_eq!(printed.lines().count(), steps.len());
        for ((step, content), line) in steps.into_iter().zip(printed.lines()) {
            if line == "refused" {
                counts.1 += 1;
                continue;
            }
            let expected = if step.way == Way::Remove { "missing".into() } else { content };
            prop_assert_eq!(line, &expected, "in the same run: {:?}", step);
            last.insert((step.folder, step.name), (step, expected));
            counts.0 += 1;
        }
        let printed = run(last.values().map(|(step, _)| step.read(&fx)).collect());
        prop_assert_eq!(printed.lines().count(), last.len());
        for ((step, expected), line) in last.values().zip(printed.lines()) {
            prop_assert_eq!(line, expected, "in the next run: {:?}", step);
        }
    }
    Ok(counts)
}

#[test]
fn every_write_that_succeeds_is_there_in_this_run_and_the_next() {
    let spellings = [Spelling::Real, Spelling::ThroughHome, Spelling::FromItsFolder];
    let ways = [Way::Overwrite, Way::Overwrite, Way::Rename, Way::Remove];
    let step = (
        select(&FOLDERS[..]),
        select(&NAMES[..]),
        select(spellings.to_vec()),
        select(ways.to_vec()),
    )
        .prop_map(|(folder, name, spelling, way)| Step { folder, name, spelling, way });
    let runs = prop::collection::vec(prop::collection::vec(step, 1..80), 2);
    let cases =
        if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 4 };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let totals = std::cell::Cell::new((0, 0));
    let tried = TestRunner::new(config).run(&runs, |runs| {
        let (made, refused) = check(&runs)?;
        totals.set((totals.get().0 + made, totals.get().1 + refused));
        Ok(())
    });
    tried.unwrap_or_else(|failure| panic!("{failure}"));
    // A sandbox that refused everything would pass the rest.
    assert!(totals.get().0 > 40 && totals.get().1 > 40, "{totals:?}");
}
