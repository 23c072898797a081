//! What a journal's records add up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;

use super::authors::Stamp;
use super::log::{After, Before, Content, FileId, Foreign, Record, TakenBack, Version};
use super::node::{Inode, Time};
use crate::base::paths::{bytes, from_bytes};

#[derive(Clone, Default)]
pub struct History {
    pub before: HashMap<OsString, Option<Before>>,
    /// Paths below which anything without a record is new.
    pub whole: HashSet<OsString>,
    pub folder_times: HashMap<OsString, Time>,
    pub kept: HashMap<FileId, Content>,
    /// Recorded files whose bytes are not kept, because they have not changed.
    pub unkept: HashMap<Inode, FileId>,
    /// Recorded links and special files that have several names.
    pub shared: HashMap<Inode, FileId>,
    /// The inode that each file had at the start, by its id.
    pub inodes: Vec<Inode>,
    pub rebuildable: HashSet<OsString>,
    /// How many paths changed in each of those.
    pub built: HashMap<OsString, u64>,
    /// When the snapshot began, until it has been narrowed.
    pub snapshot: Option<Time>,
    pub closed: Option<Time>,
    pub was_unwatched: bool,
    pub after: BTreeMap<OsString, After>,
    pub sealed: Option<Time>,
    /// The state in which each recorded file was found.
    pub found: HashMap<Inode, Stamp>,
    /// Oldest first.
    pub versions: Vec<Version>,
    pub databases: HashMap<OsString, Vec<FileId>>,
    pub seen: HashMap<OsString, Time>,
    pub foreign: HashMap<OsString, Foreign>,
    pub backups: HashMap<FileId, Content>,
    /// Recorded files whose copies were dropped, because they had not changed.
    pub dropped: HashMap<Inode, FileId>,
    /// The turns before this one, oldest first.
    pub earlier: Vec<History>,
    /// When the turn began, unless that was with the run.
    pub began: Option<Time>,
    /// The turn changed nothing that counts.
    pub is_idle: bool,
    /// See [`Record::Overtaken`].
    pub was_overtaken: bool,
    /// It was put together from turns, and is not what the log says.
    pub is_merged: bool,
    pub takes_back: Option<TakenBack>,
    /// See [`Record::Retimed`].
    pub retimed: HashMap<(OsString, Time), Time>,
}

/// Whether one of the folders above `path` is in the set.
pub fn is_below(folders: &HashSet<OsString>, path: &Path) -> bool {
    let path = bytes(path);
    let is_member = |end: usize| folders.contains(from_bytes(&path[..end]).as_os_str());
    !folders.is_empty() && memchr::memrchr_iter(b'/', path).any(is_member)
}

impl History {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Before(path, before) => self.remember(path, before),
            Record::Packed(path, node, content) => {
                let id = self.inodes.len() as u64;
                self.apply(Record::Before(path, Some(Before { node, id })));
                self.apply(Record::Kept(id, content));
            }
            Record::Listed(path) => drop(self.whole.insert(path)),
            Record::FolderTime(path, time) if !self.knows(path.as_ref()) => {
                self.folder_times.entry(path).or_insert(time);
            }
            Record::FolderTime(..) => {}
            Record::Kept(id, content) => {
                if self.kept.insert(id, content).is_none()
                    && let Some(inode) = self.inodes.get(id as usize)
                {
                    self.unkept.remove(inode);
                }
            }
            Record::Rebuildable(path) => drop(self.rebuildable.insert(path)),
            Record::Built(path, count) => drop(self.built.insert(path, count)),
            Record::Dropped(id) => {
                self.kept.remove(&id);
                self.dropped.extend(self.inodes.get(id as usize).map(|inode| (*inode, id)));
            }
            Record::TurnEnded { at, is_idle } => {
                let mut ended = std::mem::take(self);
                self.earlier = std::mem::take(&mut ended.earlier);
                self.inodes = std::mem::take(&mut ended.inodes);
                self.began = Some(at);
                self.earlier.push(Self { sealed: Some(at), is_idle, ..ended });
            }
            Record::TakesBack(turns) => self.takes_back = Some(turns),
            Record::Retimed(path, given, old) => drop(self.retimed.insert((path, given), old)),
            Record::Overtaken => self.was_overtaken = true,
            Record::Closed(time) => self.closed = Some(time),
            Record::Unwatched => self.was_unwatched = true,
            Record::Snapshot(time) => self.snapshot = Some(time),
            Record::Sealing => {
                self.after.clear();
                self.foreign.clear();
            }
            Record::Version(version) => {
                match self.versions.iter_mut().find(|earlier| earlier.id == version.id) {
                    Some(earlier) => *earlier = version,
                    None => self.versions.push(version),
                }
            }
            Record::Database(path, ids) => drop(self.databases.insert(path, ids)),
            Record::Seen(path, time) => drop(self.seen.insert(path, time)),
            Record::Foreign(path, why) => drop(self.foreign.insert(path, why)),
            Record::Backup(id, content) => drop(self.backups.insert(id, content)),
            Record::Reused(inode) => drop(self.unkept.remove(&inode)),
            Record::After(path, after) => drop(self.after.insert(path, after)),
            Record::Sealed(time) => self.sealed = Some(time),
        }
    }

    fn remember(&mut self, path: OsString, before: Option<Before>) {
        if let Some(Before { node, id }) = &before
            && *id == self.inodes.len() as u64
        {
            self.inodes.push(node.inode);
            if node.is_file() {
                self.unkept.insert(node.inode, *id);
            } else if node.has_other_names() {
                self.shared.insert(node.inode, *id);
            }
        }
        if self.before.contains_key(&path) {
            return;
        }
        self.found.extend(before.iter().map(|old| (old.node.inode, Stamp::of(&old.node))));
        match &before {
            Some(Before { node, .. }) if node.is_folder() => {
                self.folder_times.entry(path.clone()).or_insert(node.modified);
            }
            _ => drop(self.whole.insert(path.clone())),
        }
        self.before.insert(path, before);
    }

    /// Whether it is settled what `path` held at the start, be that nothing.
    pub fn knows(&self, path: &Path) -> bool {
        self.before.contains_key(path.as_os_str()) || is_below(&self.whole, path)
    }

    /// Whether this is a recorded file whose old bytes are in the workspace alone.
    pub fn lacks_copy_of(&self, inode: Inode) -> bool {
        self.unkept.contains_key(&inode) || self.dropped.contains_key(&inode)
    }

    pub fn after(&self, path: &Path) -> Option<&After> {
        self.after.get(path.as_os_str())
    }

    /// `path` itself, if it has a record at the start or at the end.
    pub fn recorded_name(&self, path: &Path) -> Option<&Path> {
        let at_start = self.before.get_key_value(path.as_os_str()).map(|(name, _)| name);
        let at_end = || self.after.get_key_value(path.as_os_str()).map(|(name, _)| name);
        at_start.or_else(at_end).map(Path::new)
    }

    pub fn foreign(&self, path: &Path) -> Option<Foreign> {
        self.foreign.get(path.as_os_str()).copied()
    }

    pub fn before(&self, path: &Path) -> Option<&Before> {
        self.before.get(path.as_os_str())?.as_ref()
    }
}
