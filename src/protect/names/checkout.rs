//! Lets git move the user's protected files between the user's own branches.
//!
//! Git removes a file and then creates it anew. Both steps are allowed to a git that holds the index
//! lock. Neither its name nor the lock proves anything, so the new content must be a branch's, and a
//! file that every branch has is put back if nothing took its place. So is an untracked one that
//! `git stash -u` took and no `git stash pop` brought back.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::Pid;

use super::checker::Checker;
use super::operation::is_part_of_stash;
use super::process::Process;
use super::rejection::{Checked, protected};
use super::repository::{Replacement, read_entry};
use crate::base::denial::Denial;
use crate::base::descriptors::{Copy, entry_at, link_unnamed};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::{PathSet, from_bytes, parent};
use crate::journal::Recorder;
use crate::protect::git::config::{Config, Setting};
use crate::protect::git::history::{Tracked, Version};
use crate::protect::git::layout::Repository;
use crate::protect::git::refs::Tips;
use crate::protect::git::{history, refs};

/// Husky writes these again, unchanged, on every `npm install`.
const REINSTALLED: &str = ".husky/_";

pub struct Checkouts {
    at_launch: Vec<Repository>,
    by_top: BTreeMap<PathBuf, Repository>,
    /// Common folders whose branches have not been read yet. That is done before their first change.
    unread: PathSet,
    tips: HashMap<PathBuf, Tips>,
    /// What each path may become.
    versions: HashMap<PathBuf, Vec<Tracked>>,
    removed: HashMap<PathBuf, Removed>,
    /// The files that git has replaced, perhaps over an uncommitted edit or removal of the user's.
    set_aside: PathSet,
    /// The user's files that no branch has.
    uncommitted: PathSet,
    /// The git that the present call is made for, and where it holds the index lock.
    at_work: Option<(Pid, PathBuf)>,
}

struct Removed {
    copy: Copy,
    /// No branch lacks it.
    owed: bool,
    /// None for a stash, which has until the end of the run.
    by: Option<Pid>,
}

impl Checkouts {
    pub fn new(repositories: &[Repository]) -> Self {
        let tops = repositories.iter().filter_map(|r| Some((r.top.clone()?, r.clone())));
        Self {
            at_launch: repositories.to_vec(),
            by_top: tops.collect(),
            unread: repositories.iter().map(|repository| &repository.common).collect(),
            tips: HashMap::new(),
            versions: HashMap::new(),
            removed: HashMap::new(),
            set_aside: PathSet::default(),
            uncommitted: PathSet::default(),
            at_work: None,
        }
    }

    /// Those of a folder that has just become writable.
    #[cfg(target_os = "linux")]
    pub fn add_users(&mut self, repositories: &[Repository]) {
        for repository in repositories {
            // Where the run could move the branches already, their earlier tips stand.
            if !self.tips.contains_key(&repository.common) {
                self.unread.insert(&repository.common);
            }
            self.at_launch.push(repository.clone());
            self.add(repository.clone());
        }
    }

    /// A work tree that the run has added to one of the user's repositories.
    pub fn add(&mut self, repository: Repository) {
        self.by_top.extend(repository.top.clone().map(|top| (top, repository)));
    }

    pub fn before_change(&mut self, path: &Path) {
        // Even `git status` writes the index.
        while let Some(common) = self.unread.covering(path)
            && !self.is_index(path)
        {
            self.read_tips(common);
        }
    }

    /// The name alone does not say so: a branch can have it too.
    fn is_index(&self, path: &Path) -> bool {
        (path.ends_with("index") || path.ends_with("index.lock"))
            && self.at_launch.iter().any(|repository| repository.git_dir == parent(path))
    }

    fn read_tips(&mut self, common: &Path) {
        if self.unread.remove(common) {
            let sharing: Vec<_> = self.at_launch.iter().filter(|r| r.common == common).collect();
            self.tips.insert(common.to_owned(), refs::tips(&sharing));
        }
    }

    fn repository_of(&self, path: &Path) -> Option<(&Path, &Repository)> {
        let found = parent(path).ancestors().find_map(|top| self.by_top.get_key_value(top));
        found.map(|(top, repository)| (top.as_path(), repository))
    }

    pub fn work_tree_of(&self, git_dir: &Path) -> Option<&Repository> {
        self.by_top.values().find(|repository| repository.git_dir == git_dir)
    }

    pub fn called_by(&mut self, git: Option<(Pid, &Path)>) {
        self.at_work = git.map(|(thread, git_dir)| (thread, git_dir.to_owned()));
    }

    pub fn git_at_work(&self) -> Option<Pid> {
        self.at_work.as_ref().map(|(thread, _)| *thread)
    }

    /// Whether the caller is git, and holds the lock of the work tree that has this path.
    pub fn is_at_work(&self, path: &Path) -> bool {
        let both = self.at_work.as_ref().zip(self.repository_of(path));
        both.is_some_and(|((_, git_dir), (_, repository))| *git_dir == repository.git_dir)
    }

    fn versions(&mut self, path: &Path) -> &mut Vec<Tracked> {
        if !self.versions.contains_key(path)
            && let Some((top, repository)) = self.repository_of(path)
            && let Ok(relative) = path.strip_prefix(top)
        {
            let repository = repository.clone();
            self.read_tips(&repository.common);
            let none = Tips::default();
            let tips = self.tips.get(&repository.common).unwrap_or(&none);
            let (mut versions, is_committed) = history::versions(&repository, tips, relative);
            if !is_committed && path.is_file() {
                self.uncommitted.insert(path);
            }
            if is_reinstalled(path) {
                // Git ignores them, so their absence from a branch excuses no removal.
                versions.retain(|version| *version != Tracked::Absent || path.ends_with(".husky"));
                let sharing = self.at_launch.iter().filter(|r| r.common == repository.common);
                let installed =
                    sharing.filter_map(|r| entry_at(&r.top.as_ref()?.join(relative)).ok());
                versions.extend(installed.filter_map(|entry| match entry.kind()? {
                    Kind::Folder => Some(Tracked::Folder),
                    _ => read_entry(&entry).ok().map(|copy| tracked(&copy)),
                }));
            }
            self.versions.insert(path.to_owned(), versions);
        }
        self.versions.entry(path.to_owned()).or_default()
    }

    /// Git is about to replace `state`. That may come back, as it does after `git stash`.
    fn allow_back(&mut self, path: &Path, state: Tracked) {
        let versions = self.versions(path);
        versions.extend(Some(state).filter(|state| !versions.contains(state)));
        self.set_aside.insert(path);
    }

    /// What the user's branches hold in this file.
    pub fn contents(&mut self, path: &Path) -> Vec<Vec<u8>> {
        let content = |version: &Tracked| match version {
            Tracked::File(file) => Some(file.content.clone()),
            _ => None,
        };
        self.versions(path).iter().filter_map(content).collect()
    }

    /// Whether `.gitmodules` names this folder on one of the user's branches.
    pub fn is_submodule(&mut self, folder: &Path) -> bool {
        let Some(top) = self.repository_of(folder).map(|(top, _)| top.to_owned()) else {
            return false;
        };
        let names_it =
            |it: &Setting| it.is("submodule", "path") && top.join(from_bytes(it.text())) == folder;
        let lists = self.contents(&top.join(".gitmodules"));
        lists
            .iter()
            .filter_map(|text| Config::parse(text))
            .any(|list| list.settings().any(names_it))
    }

    pub fn is_owed_in(&self, folder: &Path) -> bool {
        self.removed.iter().any(|(path, removed)| removed.owed && path.starts_with(folder))
    }
}

fn is_reinstalled(path: &Path) -> bool {
    path.ends_with(".husky") || path.ancestors().take(2).any(|folder| folder.ends_with(REINSTALLED))
}

fn tracked(copy: &Copy) -> Tracked {
    Tracked::File(Version { content: copy.content.clone(), executable: copy.mode & 0o100 != 0 })
}

fn is_file(version: &Tracked) -> bool {
    matches!(version, Tracked::File(_))
}

impl Checker {
    /// A folder that a switch of branches makes again is still the user's.
    fn is_in_own_work_tree(&self, path: &Path) -> bool {
        self.checkouts.repository_of(path).is_some_and(|(top, repository)| {
            self.ownership.is_in_made_folder(top)
                && !self.checkouts.at_launch.iter().any(|it| it.git_dir == repository.git_dir)
        })
    }

    fn is_reinstalling(&self, path: &Path) -> bool {
        is_reinstalled(path) && Process::of(self.caller).is_some_and(|caller| caller.is_husky())
    }

    /// Whether the caller takes untracked files away for `git stash`, or brings them back.
    fn is_stashing(&self) -> bool {
        Process::of(self.caller).is_some_and(|git| {
            git.is_git()
                && (git.is_git_command("clean") || git.is_git_command("checkout-index"))
                && is_part_of_stash(&git)
        })
    }

    /// pre-commit and lint-staged save unstaged work as a patch, check out the index, and apply the
    /// patch afterwards. Refusing one file of it would lose the edits to all.
    fn is_bringing_back(&self, path: &Path) -> bool {
        self.checkouts.set_aside.contains(path)
            && Process::of(self.caller).is_some_and(|it| it.is_git() && it.is_git_command("apply"))
    }

    /// A folder must stay for the file that goes back into it. Git fails if it cannot remove one,
    /// and takes no notice of one that is empty.
    pub fn stays_for_stash(&self, entry: &Entry) -> bool {
        entry.kind() == Some(Kind::Folder)
            && self.checkouts.is_owed_in(entry.path())
            && self.is_stashing()
    }

    fn may_change(&self, path: &Path) -> bool {
        self.checkouts.is_at_work(path) || self.is_reinstalling(path) || self.is_bringing_back(path)
    }

    pub fn may_check_out(&mut self, path: &Path, exists: bool) -> bool {
        if self.checkouts.at_work.is_none() {
            self.checkouts.called_by(self.operations.locking_for_worker(self.caller));
        }
        (!exists && (self.may_change(path) || self.is_stashing()) || self.is_reinstalling(path))
            && self.checkouts.versions(path).iter().any(is_file)
    }

    pub fn may_make_folder(&mut self, path: &Path) -> bool {
        let is_known =
            self.may_change(path) && self.checkouts.versions(path).contains(&Tracked::Folder);
        if is_known && self.is_in_own_work_tree(path) {
            self.ownership.expect_file(path);
        }
        is_known
    }

    pub fn remove_for_checkout(&mut self, entry: &Entry) -> Checked<bool> {
        let path = entry.path();
        let is_stashed = entry.kind() == Some(Kind::File) && self.is_stashing();
        if !is_stashed && !self.may_change(path) {
            return Ok(false);
        }
        let checkouts = &mut self.checkouts;
        if entry.kind() == Some(Kind::Folder) {
            return Ok(
                !checkouts.is_owed_in(path) && checkouts.versions(path).contains(&Tracked::Absent)
            );
        }
        let versions = checkouts.versions(path);
        let (is_known, may_go) =
            (versions.iter().any(is_file), versions.contains(&Tracked::Absent));
        if entry.kind() != Some(Kind::File) || !is_stashed && !is_known {
            return Ok(false);
        }
        let copy = read_entry(entry)?;
        let owed = is_stashed || !may_go || checkouts.uncommitted.contains(path);
        checkouts.allow_back(path, tracked(&copy));
        let by = checkouts.git_at_work().filter(|_| !is_stashed);
        checkouts.removed.insert(path.to_owned(), Removed { copy, owed, by });
        self.notes.remember_original(path);
        Ok(true)
    }

    /// `original` is the file that git wrote, if nothing can change it any more.
    pub fn install_checked_out(
        &mut self,
        entry: &Entry,
        copy: Copy,
        original: Option<&File>,
        recorder: &mut Recorder,
    ) -> Checked {
        let path = entry.path();
        // The mode decides whether git runs a hook.
        let is_known = |version: &Tracked| match version {
            Tracked::File(Version { content, executable }) => {
                *executable == (copy.mode & 0o100 != 0)
                    && (*content == copy.content
                        || history::with_carriage_returns(content) == copy.content)
            }
            _ => false,
        };
        if !self.checkouts.versions(path).iter().any(is_known) {
            self.checkouts.removed.entry(path.to_owned()).and_modify(|removed| removed.owed = true);
            return protected(
                path,
                "it is protected, and may only take the content and mode that it had at launch on \
                 a local branch, its upstream or a remote's default branch",
            );
        }
        if read_entry(entry).is_ok_and(|present| present.content == copy.content) {
            return Ok(());
        }
        if entry.stat.is_none() && !self.checkouts.set_aside.contains(path) && !is_reinstalled(path)
        {
            self.checkouts.allow_back(path, Tracked::Absent);
        }
        let is_own = self.is_in_own_work_tree(path);
        if !is_own {
            self.notes.flag_checked_out(path)?;
        }
        // Git has noted the original's inode, and in a rebase would take a copy for a local edit.
        recorder.before(&Change::Link { from: None, to: entry })?;
        if original.is_none_or(|file| link_unnamed(file, entry).is_err()) {
            Replacement { path: path.to_owned(), copy }.install(recorder)?;
        }
        self.checkouts.removed.remove(path);
        // So that a later run can remove the worktree that this one made.
        if is_own {
            self.ownership.add_own_file(path);
        }
        Ok(())
    }

    /// Puts back what this git, or anyone, removed and did not replace.
    pub fn restore_removed(&mut self, git: Option<Pid>, recorder: &mut Recorder) -> Vec<Denial> {
        let removed = self.checkouts.removed.iter();
        let due = removed.filter(|(_, removed)| git.is_none() || removed.by == git);
        let due: Vec<PathBuf> = due.map(|(path, _)| path.clone()).collect();
        let denial =
            |path: PathBuf| Some(self.restore(&path, recorder).err()?.late_denial("remove", &path));
        due.into_iter().filter_map(denial).collect()
    }

    /// Fails if the file was owed and missing, also when it is back.
    pub fn restore(&mut self, path: &Path, recorder: &mut Recorder) -> Checked {
        match self.checkouts.removed.remove(path) {
            Some(Removed { copy, owed: true, by }) if path.symlink_metadata().is_err() => {
                let _opened = OpenedFolders::above(path);
                make_folder(parent(path), recorder)?;
                Replacement { path: path.to_owned(), copy }.install(recorder)?;
                match by {
                    Some(_) => protected(
                        path,
                        "it is protected, and all of your branches had it at launch",
                    ),
                    None => protected(path, "it is protected, and was put back when the run ended"),
                }
            }
            _ => Ok(()),
        }
    }
}

/// Folders whose modes would keep a file from being put back. Dropping this closes them again.
struct OpenedFolders(Vec<(PathBuf, Permissions)>);

impl OpenedFolders {
    fn above(path: &Path) -> Self {
        let (way, mut opened) = (Vec::from_iter(path.ancestors()), Vec::new());
        for step in way.windows(2).rev() {
            let (name, folder) = (step[0], step[1]);
            let Some(found) = folder.symlink_metadata().ok().filter(|it| it.is_dir()) else {
                break;
            };
            let before = found.permissions();
            let open = Permissions::from_mode(before.mode() | 0o700);
            let is_in_the_way = open != before && name.symlink_metadata().is_err();
            if is_in_the_way && set_permissions(folder, open).is_ok() {
                opened.push((folder.to_owned(), before));
            }
        }
        Self(opened)
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(|(folder, mode)| _ = set_permissions(folder, mode));
    }
}

fn make_folder(path: &Path, recorder: &mut Recorder) -> Checked {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    make_folder(parent(path), recorder)?;
    let entry = entry_at(path)?;
    recorder.before(&Change::Make { entry: &entry, kind: Kind::Folder })?;
    Ok(mkdirat(entry.folder(), entry.name(), Mode::from_bits_truncate(0o755))?)
}
