//! The paths at which a run's end differs from its start.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::Path;

use serde::Serialize;

use super::content::same_bytes;
use super::dependencies::Review;
use super::store::Store;
use crate::base::paths::bytes;
use crate::journal::log::{After, Before, Content, Foreign};
use crate::journal::node::Node;
use crate::records::activity::{ChangedPaths, EndedTurn};

/// Counts of paths. What is inside a `.git` folder counts only in `git`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub created: usize,
    pub changed: usize,
    pub moved: usize,
    pub removed: usize,
    pub git: usize,
    /// Rebuildable folders that were written.
    pub not_kept: usize,
    /// Versions that the host saved during the run, and the run then changed.
    #[serde(skip_serializing_if = "is_zero")]
    pub kept: usize,
    /// Set at the run's end.
    #[serde(skip)]
    pub review: Review,
    #[serde(skip)]
    pub paths: ChangedPaths,
    #[serde(skip)]
    pub last_turn: Option<EndedTurn>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Summary {
    /// All but git's own files and rebuildable folders.
    pub fn total(&self) -> usize {
        self.created + self.changed + self.moved + self.removed
    }
}

#[derive(Clone, Copy)]
pub struct Difference<'a> {
    pub before: Option<&'a Before>,
    pub after: Option<&'a After>,
    /// Where what was here is now.
    pub went_to: Option<&'a Path>,
    /// Where what is here now was.
    pub came_from: Option<&'a Path>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Created,
    Changed,
    Moved,
    Removed,
}

impl Verb {
    pub fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Moved => "moved",
            Self::Removed => "removed",
        }
    }
}

pub fn is_in_git(path: &Path) -> bool {
    bytes(path).split(|&byte| byte == b'/').any(|name| name == b".git")
}

impl<'a> Difference<'a> {
    pub fn old(&self) -> Option<&'a Node> {
        self.before.map(|before| &before.node)
    }

    pub fn left(&self) -> Option<&'a Node> {
        self.after.map(|after| &after.node)
    }

    /// `None` at the old name of something that moved, which is told at its new one.
    pub fn verb(&self) -> Option<Verb> {
        match (self.before.filter(|_| self.went_to.is_none()), self.after) {
            _ if self.came_from.is_some() => Some(Verb::Moved),
            (Some(_), Some(_)) => Some(Verb::Changed),
            (Some(_), None) => Some(Verb::Removed),
            (None, Some(_)) => Some(Verb::Created),
            (None, None) => None,
        }
    }
}

pub struct Differences<'a> {
    pub store: &'a Store,
    /// A folder comes just before what it holds.
    pub all: BTreeMap<&'a Path, Difference<'a>>,
}

impl<'a> Differences<'a> {
    pub fn of(store: &'a Store) -> Self {
        let history = &store.history;
        let old = history.before.iter().filter(|(_, before)| before.is_some());
        let old = old.map(|(path, _)| Path::new(path));
        let old = old.map(|path| (path, history.before(path), history.after(path)));
        let new = history.after.iter().map(|(path, after)| (Path::new(path), after));
        let new = new.filter(|(path, _)| history.before(path).is_none() && history.knows(path));
        let all = old
            .chain(new.map(|(path, after)| (path, None, Some(after))))
            .filter(|(path, before, after)| {
                store.header.scope.covers(path)
                    && history.foreign(path) != Some(Foreign::Refreshed)
                    && !before.zip(*after).is_some_and(|(old, new)| is_same(store, old, new))
            })
            .map(|(path, before, after)| {
                (path, Difference { before, after, went_to: None, came_from: None })
            })
            .collect();
        let mut differences = Self { store, all };
        differences.find_moves();
        differences
    }

    /// The kept bytes. Without them, the file itself still has its bytes.
    pub fn kept(&self, before: &Before) -> Option<Content> {
        self.store.history.kept.get(&before.id).copied()
    }

    /// `top` and all below it.
    pub fn below(&self, top: &Path) -> Vec<&'a Path> {
        let from_top = self.all.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_top.map(|(path, _)| *path).take_while(|path| path.starts_with(top)).collect()
    }

    /// What the thing at this path was at the start, here or under its old name.
    pub fn earlier(&self, difference: &Difference<'a>) -> Option<&'a Before> {
        match difference.came_from {
            Some(from) => self.store.history.before(from),
            None => difference.before.filter(|_| difference.went_to.is_none()),
        }
    }

    fn find_moves(&mut self) {
        let stayed = |difference: &Difference| {
            difference.old().zip(difference.left()).is_some_and(|(old, new)| old.inode == new.inode)
        };
        let mut departed: HashMap<_, Vec<_>> = HashMap::new();
        for (&path, difference) in self.all.iter().rev().filter(|(_, one)| !stayed(one)) {
            if let Some(before) = difference.before {
                departed.entry(before.node.inode).or_default().push((path, before));
            }
        }
        let mut moves = Vec::new();
        for (&to, difference) in self.all.iter().filter(|(_, one)| !stayed(one)) {
            if let Some(new) = difference.left()
                && let Some(names) = departed.get_mut(&new.inode)
                && let Some((from, _)) = names.pop_if(|(from, old)| self.is_itself(from, old, new))
            {
                moves.push((from, to));
            }
        }
        if !moves.is_empty() {
            self.pair(moves);
            self.follow_moved_folders();
        }
    }

    /// A file that was rewritten after its folder moved has still moved.
    fn follow_moved_folders(&mut self) {
        let is_file = |node: Option<&Node>| node.is_some_and(Node::is_file);
        let moves = self.all.iter().filter_map(|(&to, new)| {
            let from = self.all.get(to.parent()?)?.came_from?.join(to.file_name()?);
            let (&from, old) = self.all.get_key_value(from.as_path())?;
            let is_unpaired = new.came_from.is_none() && old.went_to.is_none();
            (is_unpaired && is_file(old.old()) && is_file(new.left())).then_some((from, to))
        });
        self.pair(moves.collect());
    }

    fn pair(&mut self, moves: Vec<(&'a Path, &'a Path)>) {
        for (from, to) in moves {
            self.all.entry(from).and_modify(|difference| difference.went_to = Some(to));
            self.all.entry(to).and_modify(|difference| difference.came_from = Some(from));
        }
    }

    /// An inode's number alone proves nothing, since a new file may get a removed one's.
    fn is_itself(&self, path: &Path, old: &Before, new: &Node) -> bool {
        let whole = &self.store.history.whole;
        old.node.kind() == new.kind()
            && match new {
                _ if new.is_file() => self.store.history.unkept.get(&new.inode) == Some(&old.id),
                _ if new.is_folder() => path.ancestors().any(|up| whole.contains(up.as_os_str())),
                _ => old.node.looks_like(new),
            }
    }

    pub fn folder_times_changed(&self) -> bool {
        let history = &self.store.history;
        history.folder_times.iter().any(|(path, time)| {
            history.after(Path::new(path)).is_some_and(|after| after.node.modified != *time)
        })
    }

    /// Leaves tool state out.
    pub fn summary(&self) -> Summary {
        self.count(|path| !self.store.header.scope.is_tool_state(path))
    }

    pub fn count(&self, is_chosen: impl Fn(&Path) -> bool) -> Summary {
        let not_kept = self.store.history.rebuildable.len();
        let kept = super::versions::replaced(&self.store.history);
        let kept = kept.filter(|(_, version)| !is_in_git(version.path.as_ref())).count();
        let mut summary = Summary { not_kept, kept, ..Summary::default() };
        for (path, difference) in self.all.iter().filter(|(path, _)| is_chosen(path)) {
            *match difference.verb() {
                None => continue,
                _ if is_in_git(path) => &mut summary.git,
                Some(Verb::Created) => &mut summary.created,
                Some(Verb::Changed) => &mut summary.changed,
                Some(Verb::Moved) => &mut summary.moved,
                Some(Verb::Removed) => &mut summary.removed,
            } += 1;
        }
        summary
    }
}

fn is_same(store: &Store, before: &Before, after: &After) -> bool {
    let (old, new) = (&before.node, &after.node);
    if !old.looks_like(new)
        || (old.inode != new.inode && (old.has_other_names() || new.has_other_names()))
    {
        return false;
    }
    match (store.history.kept.get(&before.id), after.copy) {
        _ if !old.is_file() => true,
        (None, _) => old.inode == new.inode,
        (Some(&kept), Some(copy)) if kept != Content::Missing => {
            let read = |content| store.contents.read(content);
            read(kept).and_then(|kept| same_bytes(kept, read(copy)?)).unwrap_or(false)
        }
        _ => old.is_untouched(new),
    }
}
