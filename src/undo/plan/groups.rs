//! Repositories and databases, whose files go back together or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::super::database;
use super::super::repository::{self, Membership};
use super::{Hold, Plan, Step, Treatment};
use crate::journal::{sqlite, tree};

impl<'a> Plan<'a> {
    fn is_restored(&self, path: &Path) -> bool {
        self.steps.get(path).is_some_and(|step| step.verdict == Treatment::Restore)
    }

    /// The repositories that would be left with a `HEAD`, branch and index of different moments. Not even
    /// `--force` does that, since the next commit would revert the user's.
    pub(super) fn split_repositories(&self) -> BTreeSet<&'a Path> {
        let mut positions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&path, step) in self.steps.iter().filter(|(path, _)| self.is_restored(path)) {
            if let Some(git) = step.git.filter(|git| git.is_position && !git.is_new) {
                positions.entry(git.repository).or_default().push(path);
            }
        }
        let fits = |checkout: &PathBuf| {
            repository::fits_together(self.differences.store, checkout, |file| {
                self.is_restored(file)
            })
        };
        positions.retain(|repository, changed| {
            !repository::checkouts(repository, changed.iter().copied()).iter().all(fits)
        });
        positions.into_keys().collect()
    }

    /// Each database that would change, with the reason to hold it that no step shows.
    pub(super) fn databases(&self) -> BTreeMap<&'a Path, Option<Hold>> {
        let (store, restored) =
            (self.differences.store, self.members.iter().filter(|path| self.is_restored(path)));
        let mains: BTreeSet<_> = restored.map(|path| sqlite::main_file(path)).collect();
        // In a folder that the run made, or in an earlier release's journal, a file has no record.
        let is_newer = |member: &PathBuf| {
            let modified = || tree::node(member).ok().flatten().map(|node| node.modified);
            !self.steps.contains_key(member.as_path())
                && modified() > Some(store.header.id.time().into())
        };
        let hold = |main| match sqlite::members(main).iter().any(is_newer) {
            _ if database::is_in_use(main) => Some(Hold::InUse),
            is_newer => is_newer.then_some(Hold::Database),
        };
        mains.into_iter().map(|main| (main, hold(main))).collect()
    }

    pub(super) fn hold_databases(&mut self, databases: &BTreeMap<&Path, Option<Hold>>) -> bool {
        let mut held = false;
        for (main, hold) in databases {
            let members = sqlite::members(main);
            let is_held = |member: &PathBuf| {
                self.steps
                    .get(member.as_path())
                    .is_some_and(|step| matches!(step.verdict, Treatment::Hold(_)))
            };
            let Some(hold) = hold.or(members.iter().any(is_held).then_some(Hold::Database)) else {
                continue;
            };
            for member in &members {
                held |= self.hold_back(member, hold);
            }
        }
        held
    }

    pub(super) fn hold_repositories(&mut self, split: &BTreeSet<&'a Path>) -> bool {
        let held = self.steps.values().filter(|step| matches!(step.verdict, Treatment::Hold(_)));
        let held = held.filter_map(|step| step.git).filter(|git| git.is_position || git.is_new);
        let stuck: BTreeSet<_> =
            held.map(|git| git.repository).chain(split.iter().copied()).collect();
        let mut held = false;
        // What is held for a reason of its own is told with the rest, in one line.
        let is_open = |step: &&mut Step| {
            matches!(
                step.verdict,
                Treatment::Restore | Treatment::Hold(Hold::ChangedOutside | Hold::ChangedSince)
            )
        };
        for step in self.steps.values_mut().filter(is_open) {
            // Bringing an object back is always safe, and a killed git's lock would stop the user's.
            let is_stuck = |git: Membership| {
                stuck.contains(git.repository) && (git.is_new || !git.is_object) && !git.is_lock
            };
            if step.git.is_some_and(is_stuck) {
                step.verdict = Treatment::Hold(Hold::Repository);
                held = true;
            }
        }
        held
    }
}
