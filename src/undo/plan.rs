//! Decides, path by path, what an undo restores and what it leaves alone. Changes nothing.

mod groups;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::iter::successors;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::concurrent_runs::ConcurrentRuns;
use super::content::same_bytes;
use super::dependencies::bytecode;
use super::difference::{Difference, Differences};
use super::repository::{Membership, Repositories};
use super::sources;
use super::{database, index};
use crate::base::progress::Progress;
use crate::journal::history::History;
use crate::journal::log::{Before, Content, Foreign};
use crate::journal::node::{Node, Time};
use crate::journal::tree::Folder;
use crate::journal::{sqlite, tree};
use crate::sys::lease::has_writer;

/// Why a path stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    #[error("it changed after the run")]
    ChangedSince,
    #[error("it was changed from outside the sandbox after the run's last change to it")]
    ChangedOutside,
    #[error("it was made from outside the sandbox")]
    MadeOutside,
    #[error("a program outside the sandbox wrote it, or had it open to write, while the run did")]
    SharedWithOutside,
    #[error("another run changed it while this one was live")]
    OtherRun,
    #[error("it cannot be read")]
    Unreadable,
    #[error("it holds something that stays")]
    NotEmpty,
    #[error("its folder is gone, or is no longer a folder; make one, and undo again")]
    NoFolder,
    #[error("it was moved, and then changed after the run")]
    MovedAndChanged,
    #[error("it was moved here, and cannot go back to its old name")]
    OnlyCopy,
    #[error("git's refs, HEAD or index were also changed from outside, so all of them stay")]
    Repository,
    #[error(
        "this database or its -wal, -shm or -journal file has newer changes, so all of them stay"
    )]
    Database,
    #[error("a program has this database open; close it and undo again")]
    InUse,
    #[error("a program has it open for writing, and would go on with the replaced file")]
    OpenForWriting,
    #[error("no copy was kept when the turn began; an earlier turn or the whole run can be undone")]
    NotKept,
}

impl Hold {
    pub fn yields_to_force(self) -> bool {
        use Hold::*;
        matches!(
            self,
            ChangedSince
                | ChangedOutside
                | SharedWithOutside
                | OtherRun
                | Repository
                | Database
                | OpenForWriting
                | NoFolder
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Restore,
    /// It is as it was at the start.
    Done,
    /// A new git object, which a later commit may use.
    Spare,
    Hold(Hold),
}

pub struct Step<'a> {
    pub difference: Difference<'a>,
    pub now: Option<Node>,
    pub verdict: Treatment,
    /// For a file that only moved: where its bytes are.
    pub source: Option<&'a Path>,
    pub git: Option<Membership<'a>>,
}

impl Step<'_> {
    pub fn wants_folder(&self) -> bool {
        self.difference.old().is_some_and(Node::is_folder)
    }

    pub fn is_folder_now(&self) -> bool {
        self.now.as_ref().is_some_and(Node::is_folder)
    }
}

pub struct Plan<'a> {
    pub differences: &'a Differences<'a>,
    pub steps: BTreeMap<&'a Path, Step<'a>>,
    /// The journal of an earlier try that did not finish.
    interrupted: Option<&'a History>,
    concurrent: ConcurrentRuns,
    pub force: bool,
    /// The steps that are files of a database.
    members: BTreeSet<&'a Path>,
    given_times: OnceCell<HashMap<(OsString, Time), Time>>,
}

impl<'a> Plan<'a> {
    pub fn new(
        differences: &'a Differences<'a>,
        chosen: BTreeSet<&'a Path>,
        interrupted: Option<&'a History>,
        concurrent: ConcurrentRuns,
        force: bool,
    ) -> Self {
        let (steps, members, given_times) = Default::default();
        let mut plan =
            Self { differences, steps, interrupted, concurrent, force, members, given_times };
        plan.add_with_dependencies(chosen);
        let (databases, split) = (plan.databases(), plan.split_repositories());
        while plan.hold_repositories(&split) | plan.hold_databases(&databases) | plan.spread_holds()
        {
        }
        plan
    }

    /// A path brings along its folders, the other end of its move, its repository and its database.
    fn add_with_dependencies(&mut self, chosen: BTreeSet<&'a Path>) {
        let differences = self.differences;
        let history = &differences.store.history;
        let mut repositories = Repositories::new(history);
        let mut whole_repositories = BTreeSet::new();
        let unkept =
            history.after.iter().filter(|(_, at)| history.unkept.contains_key(&at.node.inode));
        let places: HashMap<_, _> =
            unkept.map(|(path, at)| (at.node.inode, Path::new(path))).collect();
        let mut progress = Progress::new("paths checked", None);
        let mut members = BTreeSet::new();
        let mut waiting: Vec<_> = chosen.into_iter().collect();
        while let Some(path) = waiting.pop() {
            if self.steps.contains_key(path) {
                continue;
            }
            let is_member = members.contains(path);
            // A database's other files must be as they were too, even if the run left them so.
            let (before, after) = (history.before(path), history.after(path));
            let unchanged = Difference { before, after, went_to: None, came_from: None };
            let difference = differences.all.get(path).copied();
            let Some(difference) = difference.or(is_member.then_some(unchanged)) else { continue };
            if !is_member && database::belongs_to_one(differences.store, path) {
                let all = sqlite::members(sqlite::main_file(path));
                let recorded = all.iter().filter_map(|member| history.recorded_name(member));
                for member in recorded.chain([path]) {
                    members.insert(member);
                    waiting.push(member);
                }
            }
            let source = difference.before.filter(|before| {
                before.node.is_file()
                    && differences.kept(before).is_none()
                    && difference.left().is_none_or(|left| left.inode != before.node.inode)
            });
            let source = source
                .and_then(|before| difference.went_to.or(places.get(&before.node.inode).copied()));
            let git = repositories.membership(path);
            if let Some(git) = git.filter(|git| whole_repositories.insert(git.repository)) {
                waiting.extend(differences.below(git.repository));
            }
            waiting
                .extend(source.into_iter().chain(difference.came_from).chain(difference.went_to));
            let was_replaced = |folder: &&Path| {
                let above = differences.all.get(folder);
                above.is_some_and(|above| !above.left().is_some_and(Node::is_folder))
            };
            waiting.extend(path.parent().filter(was_replaced));
            let (now, verdict) = match tree::node(path) {
                Ok(now) => (now, Treatment::Restore),
                Err(_) => (None, Treatment::Hold(Hold::Unreadable)),
            };
            let mut step = Step { difference, now, verdict, source, git };
            if verdict == Treatment::Restore {
                step.verdict = self.judge(path, &step);
            }
            let is_contested =
                || !self.force && self.concurrent.changed(path, difference.before.is_some());
            if step.verdict == Treatment::Restore
                && !differences.all.contains_key(path)
                && self.is_unchanged(path, &step)
            {
                step.verdict = Treatment::Done;
            }
            let may_be_theirs = matches!(
                step.verdict,
                Treatment::Restore
                    | Treatment::Hold(Hold::ChangedOutside | Hold::SharedWithOutside)
            );
            if may_be_theirs && !self.was_reached(path) && is_contested() {
                step.verdict = Treatment::Hold(Hold::OtherRun);
            }
            let is_written =
                || tree::file(path).is_ok_and(|file| has_writer(file.as_fd()) == Some(true));
            if step.verdict == Treatment::Restore
                && !self.force
                && step.now.as_ref().is_some_and(Node::is_file)
                && !members.contains(path)
                && is_written()
            {
                step.verdict = Treatment::Hold(Hold::OpenForWriting);
            }
            self.steps.insert(path, step);
            progress.advance(1);
        }
        self.members = members;
    }

    fn is_unchanged(&self, path: &Path, step: &Step) -> bool {
        let kept = step.difference.before.and_then(|before| self.differences.kept(before));
        self.matches(path, step.now.as_ref(), step.difference.old(), kept)
    }

    fn judge(&self, path: &Path, step: &Step) -> Treatment {
        let (Difference { before, after, .. }, now) = (step.difference, step.now.as_ref());
        if before.is_none() && step.git.is_some_and(|git| git.is_object && !git.is_new) {
            return Treatment::Spare;
        }
        let kept = before.and_then(|before| self.differences.kept(before));
        let copy = after.and_then(|after| after.copy);
        let contents = &self.differences.store.contents;
        let read =
            |content: Option<Content>| contents.read(content.ok_or(io::ErrorKind::NotFound)?);
        let is_index = step.git.is_some() && path.ends_with("index");
        let foreign = self.differences.store.history.foreign(path);
        let is_late = after.is_some_and(|after| after.late);
        let as_left = !is_late
            && foreign.is_none()
            && (self.matches(path, now, step.difference.left(), copy)
                || (is_index && index::stages_the_same(read(copy), tree::file(path))));
        let inode = |node: Option<&Node>| node.map(|node| node.inode);
        // Both ends can look alike. Then the inode decides, or the end whose bytes were compared.
        let is_surely_left = inode(now) == inode(step.difference.left())
            || (inode(now) != inode(step.difference.old()) && copy.is_some() && kept.is_none());
        if as_left && is_surely_left {
            Treatment::Restore
        } else if self.is_unchanged(path, step) {
            Treatment::Done
        } else if as_left || self.is_half_done(path, step) || is_left_unlocked(step) {
            Treatment::Restore
        } else if is_index && foreign.is_none() && index::stages_the_same(read(kept), read(copy)) {
            Treatment::Done
        } else if step.git.is_some_and(|git| git.is_object)
            && kept.is_none()
            && now.is_some()
            && before.is_some()
        {
            // Git sets the time of an object that it would have written again.
            Treatment::Done
        } else if bytecode::source_of(path).is_some() {
            // Python makes it anew, whoever wrote it last.
            if before.is_none() && now.is_some_and(Node::is_file) {
                Treatment::Restore
            } else {
                Treatment::Done
            }
        } else if foreign.is_none()
            && !is_late
            && self.differs_only_in_time(path, step, step.difference.left(), copy)
        {
            // As after `git stash` and `git stash pop`.
            Treatment::Restore
        } else if self.differs_only_in_time(path, step, step.difference.old(), kept) {
            Treatment::Done
        } else if foreign == Some(Foreign::Added) && before.is_none() {
            Treatment::Hold(Hold::MadeOutside)
        } else if self.force && (!self.was_reached(path) || self.was_only_seen(path, now)) {
            Treatment::Restore
        } else {
            Treatment::Hold(match foreign {
                Some(Foreign::Shared) => Hold::SharedWithOutside,
                Some(_) => Hold::ChangedOutside,
                None => Hold::ChangedSince,
            })
        }
    }

    /// Without a copy to compare, size and time decide: an undo of a later run gives those back,
    /// but not the inode.
    fn matches(
        &self,
        path: &Path,
        now: Option<&Node>,
        expected: Option<&Node>,
        bytes: Option<Content>,
    ) -> bool {
        let (Some(now), Some(expected)) = (now, expected) else {
            return now.is_none() && expected.is_none();
        };
        let is_equal = |content| {
            let kept = self.differences.store.contents.read(content);
            kept.and_then(|kept| same_bytes(kept, tree::file(path)?)).unwrap_or(false)
        };
        expected.looks_like(now) && (expected.is_untouched(now) || bytes.is_none_or(is_equal))
    }

    fn differs_only_in_time(
        &self,
        path: &Path,
        step: &Step,
        expected: Option<&Node>,
        bytes: Option<Content>,
    ) -> bool {
        let Some((now, expected)) = step.now.as_ref().zip(expected) else { return false };
        let retimed = Node { modified: now.modified, ..expected.clone() };
        // Without a copy to compare, only a time that an undo gave can be seen through.
        let was_given = || {
            let given =
                self.given_times.get_or_init(|| sources::given_since(self.differences.store));
            let earlier = |time: &Time| given.get(&(path.into(), *time)).copied();
            successors(Some(now.modified), earlier)
                .take(given.len() + 1)
                .any(|it| it == expected.modified)
        };
        now.is_file()
            && self.matches(path, Some(now), Some(&retimed), bytes)
            && (bytes.is_some() || was_given())
    }

    /// An earlier try got no further than to note what is here, for lack of room to keep it.
    fn was_only_seen(&self, path: &Path, now: Option<&Node>) -> bool {
        let seen = self.interrupted.and_then(|history| history.before(path));
        seen.zip(now).is_some_and(|(seen, now)| seen.node.is_untouched(now))
    }

    fn was_reached(&self, path: &Path) -> bool {
        self.interrupted.is_some_and(|history| history.knows(path))
    }

    /// The states that an undo passes through: cleared, or in place but for its mode and times.
    fn is_half_done(&self, path: &Path, step: &Step) -> bool {
        let history = &self.differences.store.history;
        let only_moved = |now: &Node| {
            let left = [path, step.source.unwrap_or(path)].map(|path| history.after(path));
            let left = left.into_iter().flatten().map(|after| &after.node);
            let old = history.before.values().flatten().map(|before| &before.node);
            history.unkept.contains_key(&now.inode)
                && step.difference.old().into_iter().chain(left).chain(old).any(|known| {
                    (known.inode, known.size, known.modified) == (now.inode, now.size, now.modified)
                })
        };
        self.was_reached(path)
            && step.now.as_ref().is_none_or(|now| now.is_folder() || only_moved(now))
    }

    /// Holds back what depends on something that is held. True if there was any.
    fn spread_holds(&mut self) -> bool {
        // Most often nothing is in the way, which one pass shows.
        if self.steps.iter().all(|(&path, step)| self.hold_due_to(path, step).is_none()) {
            return false;
        }
        let mut held = false;
        let paths: Vec<_> = self.steps.keys().copied().collect();
        // Down for missing folders, up for those that cannot be emptied.
        for &path in paths.iter().chain(paths.iter().rev()) {
            let holds = self.hold_due_to(path, &self.steps[path]);
            held |= holds.is_some_and(|(path, hold)| self.hold_back(path, hold));
        }
        held
    }

    /// The path that must stay for this step's sake, which may be its own.
    fn hold_due_to(&self, path: &'a Path, step: &Step<'a>) -> Option<(&'a Path, Hold)> {
        match step.verdict {
            Treatment::Restore => self.obstacle(path, step).map(|hold| (path, hold)),
            Treatment::Hold(_) => step.source.map(|source| (source, Hold::OnlyCopy)),
            _ => None,
        }
    }

    /// True if the path was to be restored until now.
    fn hold_back(&mut self, path: &Path, hold: Hold) -> bool {
        let step = self.steps.get_mut(path).filter(|step| step.verdict == Treatment::Restore);
        step.map(|step| step.verdict = Treatment::Hold(hold)).is_some()
    }

    /// What the host's Python has cached in a folder that goes. If that stayed for it, it would
    /// still be imported, as an empty package.
    pub fn is_orphaned_bytecode(&self, path: &Path) -> bool {
        if self.steps.contains_key(path) {
            return false;
        }
        if path.ends_with(bytecode::CACHE) {
            let names = Folder::find(path).ok().flatten().and_then(|folder| folder.names().ok());
            return names
                .is_some_and(|all| all.iter().all(|it| self.is_orphaned_bytecode(&path.join(it))));
        }
        bytecode::source_of(path).is_some()
            && tree::node(path).is_ok_and(|node| node.is_some_and(|it| it.is_file()))
    }

    fn obstacle(&self, path: &Path, step: &Step) -> Option<Hold> {
        let verdict = |path: &Path| self.steps.get(path).map(|step| step.verdict);
        if step.is_folder_now() && !step.wants_folder() {
            let names = Folder::find(path).ok().flatten().and_then(|folder| folder.names().ok());
            let Some(names) = names else { return Some(Hold::Unreadable) };
            // The host may have moved the first folder of this name away, after a file in it was kept.
            let comes_back =
                |step: &Step| step.verdict == Treatment::Restore && step.difference.old().is_some();
            let mut below = self.differences.below(path).into_iter().filter(|below| *below != path);
            let goes = |item: PathBuf| {
                verdict(&item) == Some(Treatment::Restore) || self.is_orphaned_bytecode(&item)
            };
            if !names.iter().map(|name| path.join(name)).all(goes)
                || below.any(|below| self.steps.get(below).is_some_and(comes_back))
            {
                return Some(Hold::NotEmpty);
            }
        }
        let history = &self.differences.store.history;
        let is_lost = |old: &Before| {
            old.node.is_file()
                && self.differences.kept(old).is_none()
                && !history.unkept.contains_key(&old.node.inode)
        };
        if step.difference.before.is_some_and(is_lost) {
            return Some(Hold::MovedAndChanged);
        }
        if step.difference.before.and_then(|old| self.differences.kept(old))
            == Some(Content::Missing)
        {
            return Some(Hold::NotKept);
        }
        let parent = path.parent()?;
        let has_folder = step.now.is_some()
            || verdict(parent) == Some(Treatment::Restore)
            || matches!(Folder::find(parent), Ok(Some(_)));
        if !has_folder {
            return Some(Hold::NoFolder);
        }
        let source = step.source.filter(|source| !self.was_reached(source))?;
        let left = self.differences.store.history.after(source);
        let now = tree::node(source).ok().flatten();
        let is_intact = left.is_some_and(|left| !left.late)
            && self.matches(source, now.as_ref(), left.map(|left| &left.node), None);
        let is_forced = self.force && now.is_some_and(|now| now.is_file());
        let is_held = matches!(verdict(source), Some(Treatment::Hold(_)));
        (is_held || !(is_intact || is_forced)).then_some(Hold::MovedAndChanged)
    }
}

/// A kill can come while a locked folder has its owner's rights lent to it.
fn is_left_unlocked(step: &Step) -> bool {
    step.now.as_ref().zip(step.difference.left()).is_some_and(|(now, left)| {
        now.is_folder()
            && now.mode != left.mode
            && (now.inode, now.mode) == (left.inode, left.mode | 0o700)
    })
}
