//! Several turns as one history: what each path held before the first, and what the last left there.
//!
//! A path that a turn found otherwise than the turn before left it was changed by the host. That
//! state becomes a version, as it would have within one turn.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::content::{Contents, same_bytes};
use super::index;
use crate::journal::authors::Stamp;
use crate::journal::history::History;
use crate::journal::log::{After, Before, Content, FIRST_VERSION, FileId, Foreign, Version};
use crate::journal::node::{Inode, Node};
use crate::journal::sqlite;

/// Beyond the number of any version that was kept within a turn.
const FIRST_BETWEEN_TURNS: FileId = 2 * FIRST_VERSION;

pub struct Merger<'a> {
    contents: &'a Contents,
    all: History,
    /// The host's files that a turn only moved or restamped, and of which there is no copy.
    hosts: HashSet<Inode>,
}

impl<'a> Merger<'a> {
    pub fn new(contents: &'a Contents, first: &History) -> Self {
        let mut all = first.clone();
        all.unkept.extend(std::mem::take(&mut all.dropped));
        Self { contents, all, hosts: HashSet::new() }
    }

    pub fn finish(self) -> History {
        self.all
    }

    pub fn add_turn(&mut self, turn: &History) {
        let same_files = self.follow_unkept(turn);
        let mut paths = Vec::from_iter(turn.before.keys().map(Path::new));
        paths.sort_unstable();
        let (known, new): (Vec<_>, Vec<_>) = paths.into_iter().partition(|it| self.all.knows(it));
        let hosts: Vec<_> = known.into_iter().filter(|path| self.is_hosts(path, turn)).collect();
        let mut done = HashSet::new();
        for path in hosts {
            let members = sqlite::members(sqlite::main_file(path));
            let is_database = members.iter().all(|it| turn.before.contains_key(it.as_os_str()));
            let group = if is_database { members.to_vec() } else { vec![path.to_owned()] };
            if done.insert(group[0].clone()) {
                self.keep_hosts(&group, turn, &same_files);
            }
        }
        for (path, time) in &turn.folder_times {
            if !self.all.knows(path.as_ref()) {
                self.all.folder_times.entry(path.clone()).or_insert(*time);
            }
        }
        new.into_iter().for_each(|path| self.start_from(path, turn, &same_files));

        let all = &mut self.all;
        all.whole.extend(turn.whole.iter().cloned());
        all.versions.extend(turn.versions.iter().cloned());
        all.databases.extend(turn.databases.clone());
        all.rebuildable.extend(turn.rebuildable.iter().cloned());
        for (folder, count) in &turn.built {
            *all.built.entry(folder.clone()).or_default() += count;
        }
        all.was_unwatched |= turn.was_unwatched;
        (all.closed, all.sealed) = (turn.closed, turn.sealed);
        self.take_result(turn, &|_| true, &|_, after| after.copy);
    }

    /// What an undo of `turns` put back counts as what the run left, wherever it `still_holds`.
    pub fn add_undo(
        &mut self,
        undo: &History,
        turns: &[History],
        still_holds: &dyn Fn(&Path) -> bool,
    ) {
        let is_replaced = |(path, before): (&OsString, &Option<Before>)| {
            let inode = before.as_ref()?.node.inode;
            (still_holds(path.as_ref()) && !undo.lacks_copy_of(inode)).then_some(inode)
        };
        Vec::from_iter(undo.before.iter().filter_map(is_replaced))
            .into_iter()
            .for_each(|inode| self.lose(inode));
        // Its own copies are in another journal, but the turns have the same bytes.
        let copy = |path: &Path, after: &After| {
            let at_start = turns.iter().find_map(|turn| Some((turn, turn.before(path)?)));
            let at_start = at_start.filter(|(_, before)| before.node.looks_like(&after.node));
            let mut versions = turns.iter().flat_map(|turn| &turn.versions);
            match at_start {
                Some((turn, before)) => content_of(turn, before),
                None => {
                    versions.rfind(|it| it.path == path && it.node.looks_like(&after.node))?.content
                }
            }
        };
        self.take_result(undo, still_holds, &copy);
    }

    /// Files whose old bytes were in the workspace alone: takes the copies that `turn` made of
    /// them. Returns their earlier ids, by those that `turn` gave them.
    fn follow_unkept(&mut self, turn: &History) -> HashMap<FileId, FileId> {
        let (mut same_files, mut intact, mut gone) = (HashMap::new(), HashSet::new(), Vec::new());
        if self.all.unkept.is_empty() {
            return same_files;
        }
        let all = &mut self.all;
        let left = all.after.iter().filter(|(_, at)| all.unkept.contains_key(&at.node.inode));
        let mut states = HashMap::new();
        for (path, After { node, .. }) in left {
            states.insert(node.inode, (node.size, node.modified));
            gone.extend(turn.knows(path.as_ref()).then_some(node.inode));
        }
        for Before { node, id } in turn.before.values().flatten() {
            if states.get(&node.inode) != Some(&(node.size, node.modified)) {
                continue;
            }
            let Some(&earlier) = all.unkept.get(&node.inode) else { continue };
            same_files.insert(*id, earlier);
            if let Some(&content) = turn.backups.get(id) {
                all.backups.entry(earlier).or_insert(content);
            }
            if let Some(&content) = turn.kept.get(id) {
                all.kept.insert(earlier, content);
                all.unkept.remove(&node.inode);
            } else if turn.lacks_copy_of(node.inode) {
                intact.insert(node.inode);
            }
        }
        // The host has changed or removed these, and a new file may have the inode.
        let found = turn.before.values().flatten().map(|before| before.node.inode);
        let made = turn.after.values().map(|after| after.node.inode);
        for inode in gone.into_iter().chain(found).chain(made).filter(|it| !intact.contains(it)) {
            self.lose(inode);
        }
        same_files
    }

    /// The workspace no longer has this file's old bytes.
    fn lose(&mut self, inode: Inode) {
        if let Some(id) = self.all.unkept.remove(&inode) {
            self.all.kept.extend(self.all.backups.get(&id).map(|content| (id, *content)));
        }
    }

    /// Whether `turn` found something at `path` that the run had not left there.
    fn is_hosts(&self, path: &Path, turn: &History) -> bool {
        let found = turn.before(path).filter(|it| it.node.is_file() || it.node.target.is_some());
        let Some(found) = found else { return false };
        let left = self.all.after(path).filter(|it| !it.late && self.all.foreign(path).is_none());
        let Some(left) = left else { return true };
        let is_same_file = left.node.inode == found.node.inode;
        if is_same_file && Stamp::of(&left.node).fits(&found.node) {
            return false;
        }
        let looks_alike = left.node.looks_like(&found.node);
        let Some((old, new)) = left.copy.zip(content_of(turn, found)) else {
            return is_same_file || !looks_alike;
        };
        let read = |content| self.contents.read(content);
        let is_equal = || read(old).and_then(|old| same_bytes(old, read(new)?)).unwrap_or(false);
        let is_refresh = || path.ends_with("index") && index::stages_the_same(read(old), read(new));
        !((looks_alike && is_equal()) || is_refresh())
    }

    /// `group` is one file, or those of a database, which go back together.
    fn keep_hosts(
        &mut self,
        group: &[PathBuf],
        turn: &History,
        same_files: &HashMap<FileId, FileId>,
    ) {
        let is_lost = |old: &Before| {
            old.node.is_file()
                && !self.all.kept.contains_key(&old.id)
                && self.all.unkept.get(&old.node.inode) != Some(&old.id)
        };
        // The host itself has replaced what the run never copied, so that is now the start.
        if group.iter().filter_map(|path| self.all.before(path)).any(is_lost) {
            return group.iter().for_each(|path| self.start_from(path, turn, same_files));
        }
        let mut ids = Vec::new();
        for (path, found) in group.iter().filter_map(|path| Some((path, turn.before(path)?))) {
            let content = content_of(turn, found);
            let seen = turn.seen.get(path.as_os_str()).copied().or(turn.began);
            if found.node.is_file() && content.is_none() {
                self.hosts.insert(found.node.inode);
                ids.push(None);
                continue;
            }
            self.hosts.remove(&found.node.inode);
            let (id, node) = (FIRST_BETWEEN_TURNS + found.id, found.node.clone());
            let seen = seen.unwrap_or(node.touched);
            let path = path.into();
            self.all.versions.push(Version { id, path, node, content, seen, is_doubtful: false });
            ids.push(Some(id));
        }
        let main = sqlite::main_file(&group[0]).as_os_str();
        if group.len() > 1 || self.all.databases.contains_key(main) {
            let whole = ids.into_iter().collect::<Option<Vec<_>>>().filter(|_| group.len() > 1);
            self.all.databases.insert(main.into(), whole.unwrap_or_default());
        }
    }

    /// What `turn` found at `path` is what the path held at the start.
    fn start_from(&mut self, path: &Path, turn: &History, same_files: &HashMap<FileId, FileId>) {
        let (all, mut before) = (&mut self.all, turn.before(path).cloned());
        if let Some(Before { node, id }) = &mut before {
            if let Some(earlier) = same_files.get(id) {
                *id = *earlier;
            } else {
                all.kept.extend(turn.kept.get(id).map(|content| (*id, *content)));
                all.backups.extend(turn.backups.get(id).map(|content| (*id, *content)));
                if node.is_file() && turn.lacks_copy_of(node.inode) {
                    all.unkept.insert(node.inode, *id);
                }
            }
        }
        all.seen.extend(turn.seen.get(path.as_os_str()).map(|time| (path.into(), *time)));
        all.before.insert(path.into(), before);
    }

    /// What `later` left takes the place of what was left before, at the paths that it changed.
    fn take_result(
        &mut self,
        later: &History,
        counts: &dyn Fn(&Path) -> bool,
        copy: &dyn Fn(&Path, &After) -> Option<Content>,
    ) {
        let all = &mut self.all;
        let below = later.whole.iter().flat_map(|top| {
            // `0` follows `/`.
            let [first, end] = ["/", "0"].map(|end| OsString::from_iter([&**top, end.as_ref()]));
            all.after.range(first..end).map(|(path, _)| path)
        });
        let stale = later.before.keys().chain(below).filter(|path| counts(path.as_ref()));
        Vec::from_iter(stale.cloned()).iter().for_each(|path| drop(all.after.remove(path)));
        let is_changed = |path: &OsString| later.knows(path.as_ref()) && counts(path.as_ref());
        all.foreign.retain(|path, _| !is_changed(path));
        let foreign = later.foreign.iter().filter(|(path, _)| is_changed(path));
        all.foreign.extend(foreign.map(|(path, why)| (path.clone(), *why)));

        for (name, after) in later.after.iter().filter(|(path, _)| counts(path.as_ref())) {
            let (path, node) = (Path::new(name), &after.node);
            if later.knows(path) {
                let left = After { copy: copy(path, after), ..after.clone() };
                all.after.insert(name.clone(), left);
                if self.hosts.contains(&node.inode) {
                    all.foreign.insert(name.clone(), Foreign::Changed);
                }
            } else if let Some(folder) = all.after.get_mut(name) {
                // Only names in it came or went.
                folder.node = Node { modified: node.modified, ..folder.node.clone() };
            } else {
                all.foreign.extend(all.knows(path).then(|| (name.clone(), Foreign::Added)));
                all.after.insert(name.clone(), after.clone());
            }
        }
    }
}

fn content_of(turn: &History, before: &Before) -> Option<Content> {
    let content = turn.kept.get(&before.id).or(turn.backups.get(&before.id));
    content.copied().filter(|content| *content != Content::Missing)
}
