//! A submodule or a worktree's record is removed file by file, and is broken if only its protected
//! files are left. So a removal that cannot finish is refused at its first file.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::checker::Checker;
use super::process::Process;
use super::rejection::{Checked, Rejection};
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::Kind;
use crate::base::paths::{self, PathSet};
use crate::protect::git::layout::Repository;

/// In SHA-1 and in SHA-256.
const EMPTY_TREES: [&str; 2] = [
    "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
];

/// Those that were there at launch.
pub struct Submodules {
    git_dirs: PathSet,
    tops: PathSet,
}

impl Submodules {
    pub fn new(repositories: &[Repository]) -> Self {
        let is_store = |up: &Path| up.ends_with("modules") && up.with_file_name("HEAD").exists();
        let is_submodule =
            |it: &&Repository| it.git_dir == it.common && it.git_dir.ancestors().any(is_store);
        let all = Vec::from_iter(repositories.iter().filter(is_submodule));
        Self {
            git_dirs: all.iter().map(|it| &it.git_dir).collect(),
            tops: all.iter().flat_map(|it| &it.top).collect(),
        }
    }

    /// The git folder or work tree that holds `path`, and the file that makes it one.
    fn part<'a>(&self, path: &'a Path) -> Option<(&'a Path, PathBuf)> {
        let git_dir = self.git_dirs.covering(path).map(|it| (it, it.join("config")));
        git_dir.or_else(|| self.tops.covering(path).map(|it| (it, it.join(".git"))))
    }
}

impl Checker {
    /// Before the thing at `path` is removed.
    pub fn check_dismantling(&self, path: &Path, kind: Kind) -> Checked {
        self.check_worktree_record(path)?;
        let Some((part, anchor)) = self.submodules.part(path) else { return Ok(()) };
        // Git is stopped at the first file of the user's, and what it removed before is put back.
        let stops_git =
            kind != Kind::Folder && anchor.ends_with(".git") && !self.ownership.is_own(path);
        let takes_all = |caller: Process| match caller.is_git() {
            true => stops_git && self.empties(&caller, part),
            false => caller.is_removing_all_of(part),
        };
        if Process::of(self.caller).is_some_and(takes_all)
            && anchor.is_file()
            && self.leave(&anchor, Kind::File).is_err()
        {
            let reason = "it belongs to one of your submodules, whose git config and `.git` file \
                          are protected; remove or deinit that outside the sandbox";
            return refuse(part, reason);
        }
        Ok(())
    }

    /// Whether `git`, which removes a file in the submodule at `top`, is clearing all of it away.
    fn empties(&self, git: &Process, top: &Path) -> bool {
        let locked = self.operations.locking(self.caller);
        let own_top =
            locked.and_then(|(_, git_dir)| self.checkouts.work_tree_of(git_dir)?.top.as_ref());
        git.is_submodule_deinit()
            || git.is_git_command("rm") && own_top.is_some_and(|it| paths::parent(top).starts_with(it))
            // For `--recurse-submodules`, on the way to a commit that lacks it.
            || git.is_git_command("read-tree") && EMPTY_TREES.iter().any(|it| git.has_argument(it))
    }

    /// Git takes a worktree that it cannot see for deleted, and removes its record file by file. That
    /// must not start unless it can finish: the worktree would lose its `HEAD` and index.
    fn check_worktree_record(&self, path: &Path) -> Checked {
        let is_record = |up: &&Path| {
            let holder = paths::parent(up);
            paths::bytes(holder).ends_with(b"/worktrees")
                && *up != path
                && up.join("commondir").exists()
        };
        let record = paths::bytes(path)
            .contains_str("/worktrees/")
            .then(|| path.ancestors().find(is_record));
        let is_pruning = |git: Process| {
            git.is_git_command("worktree")
                && (git.has_argument("prune") || git.has_argument("remove"))
        };
        match record.flatten().filter(|_| Process::of(self.caller).is_some_and(is_pruning)) {
            Some(record) if self.leave(&record.join("commondir"), Kind::File).is_err() => {
                let reason = "it records one of your worktrees, which may still exist outside the \
                              grants; remove or prune it outside the sandbox";
                refuse(record, reason)
            }
            _ => Ok(()),
        }
    }
}

/// No single flag would allow it.
fn refuse(folder: &Path, reason: &str) -> Checked {
    Err(Rejection::Denied(Denial::new(Guarantee::Protected, "remove", folder, reason)))
}
