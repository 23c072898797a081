//! Writes down what a path holds before it changes, for a run or for an undo.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::content::SMALL;
use super::copies::Copies;
use super::pins::Pins;
use super::quota::{Evict, Quota};
use super::store::Store;
use super::versions::Versions;
use super::writeback::Writeback;
use super::{database, repository};
use crate::journal::authors::AuthorsFile;
use crate::journal::history::is_below;
use crate::journal::log::{Before, Content, FileId, Record};
use crate::journal::node::{Inode, Node};
use crate::journal::tree::{Closed, Folder};
use crate::journal::wire::PendingChange;
use crate::journal::{sqlite, tree};
use crate::sys::lease::has_no_writer;

pub struct JournalWriter {
    pub store: Store,
    /// An undo has none: a full store must not stand in its way.
    quota: Option<Quota>,
    /// The names of each file that has several, found when the first one changes.
    aliases: Option<HashMap<Inode, Vec<PathBuf>>>,
    adopted: Option<FileId>,
    pins: Pins,
    /// Files that the keeper must ask about again (true), or need not (false).
    pub news: Vec<(Inode, bool)>,
    /// The paths that were put on record since the keeper last heard of them.
    pub noted: Vec<OsString>,
    /// Only a run on Linux has one.
    pub authors: Option<AuthorsFile>,
    pub versions: Versions,
    pub copies: Copies,
    _writeback: Option<Writeback>,
}

impl JournalWriter {
    pub fn new(store: Store, quota: Option<Quota>) -> Self {
        let writeback = (!store.busy).then(|| Writeback::start(store.folder.clone()));
        Self {
            _writeback: writeback.and_then(Result::ok),
            store,
            quota,
            aliases: None,
            adopted: None,
            pins: Pins::default(),
            news: Vec::new(),
            noted: Vec::new(),
            authors: None,
            versions: Versions::default(),
            copies: Copies::default(),
        }
    }

    /// Returns whether what the path holds is the host's work during the run.
    pub fn keep(
        &mut self,
        folder: &Folder,
        path: &Path,
        pending: PendingChange,
    ) -> io::Result<bool> {
        self.settle()?;
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        if self.quota.is_some() && !self.is_rebuildable(path) {
            let earlier = self.store.copies_made;
            self.keep_companions(folder, path)?;
            // The keeper does not know of these, and so cannot wait for them.
            if self.store.copies_made > earlier {
                self.store.sync()?;
            }
        }
        self.keep_one(folder, path, folder.node(name)?, pending)
    }

    fn keep_one(
        &mut self,
        folder: &Folder,
        path: &Path,
        node: Option<Node>,
        pending: PendingChange,
    ) -> io::Result<bool> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let is_hosts = match &node {
            Some(node) => self.keep_version(folder, path, node)?,
            None => false,
        };
        if !self.is_rebuildable(path) {
            self.note(path, node.clone())?;
        }
        if let Some(node) = node.filter(Node::is_file) {
            self.keep_bytes(folder, name, &node, pending)?;
        }
        Ok(is_hosts)
    }

    /// Files that go back together are put on record together, so that they are of one moment.
    fn keep_companions(&mut self, folder: &Folder, path: &Path) -> io::Result<()> {
        if let Some(index) = repository::index_for(path)
            && let Some((folder, name)) = Folder::holding(&index)?
            && let Some(node) = folder.node(name)?.filter(Node::is_file)
            && self.store.header.scope.covers(&index)
        {
            return self.keep_one(&folder, &index, Some(node), PendingChange::Write).map(drop);
        }
        let main = sqlite::main_file(path);
        if !database::is_database(folder, main) {
            return Ok(());
        }
        let mut members = Vec::new();
        // A file can be granted alone.
        for member in
            sqlite::members(main).into_iter().filter(|it| self.store.header.scope.covers(it))
        {
            match folder.node(member.file_name().unwrap_or_default()) {
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {}
                Ok(Some(node)) if !node.is_file() => {}
                node => members.push((member, node?)),
            }
        }
        self.keep_database_version(folder, main, &members)?;
        let mut others = members.into_iter().filter(|(member, _)| member != path);
        others.try_for_each(|(member, node)| {
            self.keep_one(folder, &member, node, PendingChange::Write).map(drop)
        })
    }

    /// Records all that is below a folder which is about to move, or to be replaced by one.
    pub fn keep_below(&mut self, top: &Path, pending: PendingChange) -> io::Result<()> {
        let whole = self.store.history.whole.contains(top.as_os_str())
            || is_below(&self.store.history.whole, top);
        if whole && pending == PendingChange::Move {
            return Ok(());
        }
        tree::walk(top, Closed::Fail, |folder, name, path| {
            let Some(node) = folder.node(name)? else { return Ok(false) };
            if pending == PendingChange::Write {
                self.keep_version(folder, path, &node)?;
            }
            self.note(path, Some(node.clone()))?;
            if node.is_file() {
                self.keep_bytes(folder, name, &node, pending)?;
            }
            Ok(node.is_folder())
        })?;
        self.store.append(vec![Record::Listed(top.into())])
    }

    /// Makes sure that the last removal took place, or else that the store has its own copy.
    pub fn settle(&mut self) -> io::Result<()> {
        if let Some(id) = self.adopted {
            self.store.contents.detach(id)?;
            self.news.push((self.store.history.inodes[id as usize], false));
            self.adopted = None;
        }
        Ok(())
    }

    /// Keeps the bytes of the moved files that the host has since replaced. `left` is what the run
    /// left.
    pub fn rescue<'a>(&mut self, left: impl Iterator<Item = &'a Node>) {
        let mut gone = std::mem::take(&mut self.pins).held;
        left.for_each(|node| drop(gone.remove(&node.inode)));
        for (inode, handle) in gone {
            let Some(&id) = self.store.history.unkept.get(&inode) else { continue };
            // If this fails, `undo` names the path whose content is missing.
            let _ = tree::reopen(handle.as_fd()).map_err(io::Error::from).and_then(|file| {
                self.reserve(file.metadata()?.blocks() * 512)?;
                let content = self.store.contents.copy(id, &file)?;
                self.store.append(vec![Record::Kept(id, content)])
            });
        }
    }

    /// For copies that are only a convenience, and so worth no older journal.
    pub fn has_room(&mut self, bytes: u64) -> bool {
        self.quota.as_mut().is_none_or(|quota| quota.reserve(bytes, Evict::Nothing).is_ok())
    }

    /// Sets room aside for the files that the keeper packs, and says how much.
    pub fn allot(&mut self) -> u64 {
        self.quota.as_mut().map_or(0, Quota::allot)
    }

    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.quota.as_mut().map_or(Ok(()), |quota| quota.reserve(bytes, Evict::Oldest))
    }

    pub fn reserve_for_turn(&mut self, bytes: u64) -> bool {
        self.quota.as_mut().is_none_or(|quota| quota.reserve_for_turn(bytes))
    }

    /// Forgets what held only for the turn that has ended.
    pub fn begin_turn(&mut self) {
        self.aliases = None;
        self.news.clear();
        self.versions.begin_turn();
    }

    /// Whether an earlier turn wrote these bytes, so that undoing the whole run needs no copy.
    fn is_own_work(&mut self, node: &Node) -> io::Result<bool> {
        let earlier = &self.store.history.earlier;
        let Some(authors) = self.authors.as_mut().filter(|_| !earlier.is_empty()) else {
            return Ok(false);
        };
        let is_users = earlier.iter().any(|turn| turn.lacks_copy_of(node.inode));
        Ok(!is_users && authors.catch_up()?.is_claimed(node))
    }

    pub fn prune(&self) {
        self.quota.iter().for_each(Quota::prune);
    }

    fn is_rebuildable(&self, path: &Path) -> bool {
        is_below(&self.store.history.rebuildable, path)
    }

    fn note(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        let history = &self.store.history;
        if history.knows(path) {
            return Ok(());
        }
        let shared = node.as_ref().filter(|node| node.has_other_names()).map(|node| node.inode);
        let before = node.map(|node| {
            let ids = if node.is_file() { &history.unkept } else { &history.shared };
            let known = ids.get(&node.inode).copied();
            if node.is_file() {
                self.news.push((node.inode, true));
            }
            Before { id: known.unwrap_or(history.inodes.len() as u64), node }
        });
        let mut records = vec![Record::Before(path.into(), before)];
        if crate::journal::position::is_position_name(path) {
            records.push(Record::Seen(path.into(), SystemTime::now().into()));
        }
        self.store.append(records)?;
        self.noted.extend(self.quota.is_some().then(|| path.into()));
        shared.map_or(Ok(()), |inode| self.note_aliases(inode))
    }

    fn keep_bytes(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        node: &Node,
        pending: PendingChange,
    ) -> io::Result<()> {
        // The keeper may swap a file that has other names for a copy before it sets a mode.
        if pending == PendingChange::Move || (pending == PendingChange::Metadata && node.links == 1)
        {
            if self.quota.is_some() && self.store.history.unkept.contains_key(&node.inode) {
                self.pins.hold(folder, name, node.inode);
            }
            return Ok(());
        }
        if node.links > 1 {
            self.note_aliases(node.inode)?;
        }
        let Some(&id) = self.store.history.unkept.get(&node.inode) else {
            self.news.push((node.inode, false));
            return Ok(());
        };
        let file = folder.file(name)?;
        // Whoever has the file open could go on writing it under the store's name.
        let can_adopt = pending == PendingChange::Removal
            && node.links == 1
            && node.size > SMALL
            && !self.copies.is_begun(id)
            && has_no_writer(file.as_fd());
        let has_room = self.copies.is_begun(id)
            || match self.is_own_work(node)? {
                true => self.reserve_for_turn(room_for(&file)?),
                false => self.reserve(room_for(&file)?).map(|()| true)?,
            };
        let content =
            match (has_room && can_adopt).then(|| self.store.contents.adopt(id, folder, name)) {
                _ if !has_room => Content::Missing,
                Some(Ok(content)) => {
                    self.adopted = Some(id);
                    content
                }
                // The store may be on another file system.
                _ => self.copy(id, file)?,
            };
        self.store.append(vec![Record::Kept(id, content)])?;
        self.pins.held.remove(&node.inode);
        self.news.push((node.inode, self.adopted == Some(id)));
        Ok(())
    }

    /// Room must have been reserved, unless the copy has begun.
    pub fn copy(&mut self, id: FileId, file: File) -> io::Result<Content> {
        match file.metadata()?.len() {
            size @ ..=SMALL if !self.copies.is_begun(id) => self.store.contents.pack(file, size),
            _ => self.copies.copy(&self.store.contents, id, file),
        }
    }

    pub fn add_grant(&mut self, grant: &Path) -> io::Result<()> {
        self.aliases = None;
        self.store.add_grant(grant)
    }

    /// A change through one name shows under the others, and undo must link them again.
    fn note_aliases(&mut self, inode: Inode) -> io::Result<()> {
        if self.aliases.is_none() {
            self.aliases = Some(self.find_aliases()?);
        }
        let paths = self.aliases.as_mut().and_then(|aliases| aliases.remove(&inode));
        let result = paths.into_iter().flatten().try_for_each(|path| {
            match tree::node(&path)?.filter(|node| node.inode == inode) {
                Some(node) if !self.is_rebuildable(&path) => self.note(&path, Some(node)),
                _ => Ok(()),
            }
        });
        // The change is refused, and the next try must find the rest again.
        result.inspect_err(|_| self.aliases = None)
    }

    fn find_aliases(&self) -> io::Result<HashMap<Inode, Vec<PathBuf>>> {
        let scope = &self.store.header.scope;
        let mut aliases: HashMap<_, Vec<_>> = HashMap::new();
        for grant in scope.grants().filter(|grant| scope.covers(grant)) {
            tree::walk(grant, Closed::Skip, |folder, name, path| {
                let Some(node) = folder.glance(name)? else { return Ok(false) };
                if node.has_other_names() {
                    aliases.entry(node.inode).or_default().push(path.to_owned());
                }
                Ok(node.is_folder() && scope.covers(path) && !self.is_rebuildable(path))
            })?;
        }
        Ok(aliases)
    }
}

/// What a copy of the file takes in the store.
pub fn room_for(file: &File) -> io::Result<u64> {
    let found = file.metadata()?;
    Ok(if found.len() <= SMALL { found.len() } else { found.blocks() * 512 })
}
