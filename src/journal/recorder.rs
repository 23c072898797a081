//! The keeper's half: decides, mostly from memory, whether a change needs anything kept.

mod durability;

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::cache_links::CacheLinker;
use super::history::is_below;
use super::log::{Log, Record};
use super::node::{Inode, Node};
use super::packer::Packer;
use super::scope::Scope;
use super::tracker::{Target, Tracker};
use super::wire::{self, PendingChange, Reply, Request};
use super::write_ahead::WriteAhead;
use super::{build_output, position, sqlite};
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::{bytes, parent};

/// The change must not be made, because it could not be undone.
#[derive(Debug)]
pub struct Refusal {
    pub errno: Errno,
    pub denial: Denial,
}

impl Refusal {
    fn new(action: &str, entry: &Entry, failure: Failure) -> Self {
        let reason = format!("what is there now cannot be kept for undo: {}", failure.reason);
        let denial = Denial::new(Guarantee::Undo, action, entry.path(), reason);
        Self { errno: failure.errno, denial }
    }
}

struct Failure {
    errno: Errno,
    reason: String,
    /// It has not failed yet: see [`Reply::must_wait`].
    awaited: Option<OwnedFd>,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { errno: errno_of(&error), reason: error.to_string(), awaited: None }
    }
}

pub(crate) fn errno_of(error: &io::Error) -> Errno {
    let full = error.kind() == io::ErrorKind::StorageFull;
    error.raw_os_error().map_or(if full { Errno::ENOSPC } else { Errno::EIO }, Errno::from_raw)
}

pub struct Recorder {
    socket: Arc<UnixStream>,
    scope: Scope,
    /// Appending here needs no wait, and outlives a supervisor that is killed.
    log: Option<Log>,
    recorded: HashSet<OsString>,
    /// Paths below which everything is on record or new.
    whole: HashSet<OsString>,
    /// Files that are on record by name, but whose bytes exist only in the workspace.
    unkept: HashSet<Inode>,
    /// Folders whose times are on record.
    timed: HashSet<OsString>,
    /// Folders of build output, which are not journalled.
    rebuildable: HashSet<OsString>,
    built: build_output::Tally,
    /// Folders that are known to be no build output.
    ordinary: HashSet<OsString>,
    tracker: Tracker,
    packer: Packer,
    write_ahead: WriteAhead,
    /// Of the change at hand: whether it can wait, and the paths that hold the host's work.
    may_wait: bool,
    hosts: Vec<PathBuf>,
    /// Git's indexes that the call in progress replaces.
    indexes: Vec<OsString>,
    /// In this turn.
    has_changed: bool,
    /// The supervisor died at the end of a turn, so there is no telling what is on record.
    is_cut_off: bool,
    /// The journal may not cover the latest grant yet.
    has_new_grant: bool,
}

impl AsFd for Recorder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.tracker.finish();
        if let Some(log) = &mut self.log {
            let unwatched = self.tracker.lacked_watch().then_some(Record::Unwatched);
            let _ = log.append(&Vec::from_iter(self.built.records().chain(unwatched)));
            // Without it, the supervisor's last sign of life marks the end.
            let _ = log.append(&[Record::Closed(SystemTime::now().into())]);
        }
    }
}

impl Recorder {
    pub(crate) fn new(socket: UnixStream, scope: Scope) -> Self {
        Self {
            socket: Arc::new(socket),
            scope,
            log: None,
            recorded: HashSet::new(),
            whole: HashSet::new(),
            unkept: HashSet::new(),
            timed: HashSet::new(),
            rebuildable: HashSet::new(),
            built: build_output::Tally::default(),
            ordinary: HashSet::new(),
            tracker: Tracker::default(),
            packer: Packer::default(),
            write_ahead: WriteAhead::default(),
            may_wait: false,
            hosts: Vec::new(),
            indexes: Vec::new(),
            has_changed: false,
            is_cut_off: false,
            has_new_grant: false,
        }
    }

    /// In place of [`Self::before`], for a keeper that does not see the changes. Call it before the
    /// command starts.
    pub fn keep_everything(&mut self) -> io::Result<()> {
        let kept = self.begin().map(drop).and_then(|()| self.ask(&Request::Snapshot, None));
        kept.map(drop).map_err(|failure| io::Error::other(failure.reason))
    }

    pub fn add_grant(&mut self, path: &Path) {
        self.scope.add_grant(path);
        self.has_new_grant = true;
    }

    /// Call this just before each change inside a write grant, and [`Self::after`] after it.
    pub fn before(&mut self, change: &Change) -> Result<(), Refusal> {
        self.announce(change, false).map(drop)
    }

    /// Call before the keeper swaps a file for a copy. The announced change names no new entry, but
    /// the swap sets the time of the file's folder.
    pub fn before_swap(&mut self, entry: &Entry) {
        // Without it, `undo` only leaves the folder with the newer time.
        let _ = self.note_folder_time(entry);
    }

    pub fn cache_linker(&self) -> CacheLinker {
        CacheLinker(Arc::clone(&self.socket))
    }

    /// The announced call has succeeded, which spares [`Self::after`] a look at a removed name.
    pub fn succeeded(&mut self, change: &Change) {
        if let Change::Remove { entry } = change {
            self.tracker.removed(entry.path());
        }
    }

    /// Notes what the announced changes left, whether or not they were made. `opened` is the
    /// descriptor that the command gets.
    pub fn after(&mut self, opened: Option<BorrowedFd>) {
        let created = self.tracker.observe(opened);
        self.note_reused(created);
        for index in std::mem::take(&mut self.indexes) {
            let _ = self.ask(&Request::WroteIndex(index), None);
        }
        if self.tracker.wants_compacting() {
            let _ = self.start_authors();
        }
    }

    /// The keeper has written this file itself, amid a call. If that is judged again, the file must
    /// not pass for the host's.
    pub fn after_own_write(&mut self, path: &Path) {
        let created = self.tracker.observe_one(path);
        self.note_reused(created);
    }

    fn note_reused(&mut self, created: Vec<Inode>) {
        for inode in created {
            if self.unkept.remove(&inode) {
                // Without it, `undo` only holds back more than it must.
                let _ = self.ask(&Request::Reused(inode), None);
            }
        }
    }

    /// See [`Tracker::was_written_by_host`].
    pub fn was_written_by_host(&mut self, path: &Path) -> bool {
        let stat = nix::sys::stat::lstat(path);
        stat.is_ok_and(|stat| self.tracker.was_written_by_host(Node::of(&stat).inode))
    }

    /// Call this now and then, so that the journal learns of closed files while no call comes.
    pub fn tick(&mut self) {
        self.after(None);
        self.tracker.tick();
        if self.write_ahead.is_due_to_end() {
            self.end_burst();
        }
    }

    /// Call between two changes. A turn that changed nothing goes on, unless `always`.
    pub fn end_turn(&mut self, always: bool) -> io::Result<()> {
        self.after(None);
        self.end_burst();
        let Some(log) = &mut self.log else { return Ok(()) };
        log.append(&Vec::from_iter(self.built.records()))?;
        self.tracker.end_turn()?;
        self.is_cut_off = true;
        wire::send(
            &self.socket,
            &Request::EndTurn { has_changed: self.has_changed || always },
            None,
        )?;
        let (reply, _): (Reply, _) = wire::receive(&self.socket)?;
        self.is_cut_off = false;
        if reply.has_ended_turn {
            // Who wrote each file, and which folders are no build output, holds for the run.
            (self.recorded, self.whole, self.unkept, self.timed) = Default::default();
            (self.rebuildable, self.built, self.has_changed) = Default::default();
            self.packer.companions.clear();
        }
        self.packer.companions.extend(reply.companions);
        reply.failure.map_or(Ok(()), |(_, reason)| Err(io::Error::other(reason)))
    }

    /// [`Self::before`], for a call that may be able to wait. With a descriptor, a large copy is
    /// under way: do not make the change, but start over once that is readable.
    pub fn announce(
        &mut self,
        change: &Change,
        may_wait: bool,
    ) -> Result<Option<OwnedFd>, Refusal> {
        let (action, entry, other) = match *change {
            Change::Open { entry, .. } if entry.stat.is_none() => ("create", entry, None),
            Change::Open { flags, .. }
                if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL)
                    || !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC) =>
            {
                return Ok(None);
            }
            Change::Open { entry, .. } => ("write", entry, None),
            Change::Make { entry, .. }
            | Change::Symlink { entry, .. }
            | Change::Link { from: None, to: entry } => ("create", entry, None),
            Change::Metadata { entry } => ("change", entry, None),
            Change::Remove { entry } => ("remove", entry, None),
            Change::Rename { from, to, .. } => ("rename", from, Some(to)),
            Change::Link { from: Some(from), to } => ("link", from, Some(to)),
        };
        let entries = [Some(entry), other].into_iter().flatten();
        self.tracker
            .catch_up(change, entries.filter_map(|entry| Some(Node::of(&entry.stat?).inode)));
        self.may_wait = may_wait;
        self.hosts.clear();
        match self.record(change).and_then(|()| self.expect(change, entry, other)) {
            Ok(()) => {
                if let Some(count) =
                    self.built.count(&self.rebuildable, other.unwrap_or(entry).path())
                {
                    let _ = self.append(count);
                }
                Ok(None)
            }
            Err(Failure { awaited: Some(awaited), .. }) => Ok(Some(awaited)),
            Err(failure) => Err(Refusal::new(action, entry, failure)),
        }
    }

    fn record(&mut self, change: &Change) -> Result<(), Failure> {
        if self.is_cut_off {
            return Err(io::Error::from(Errno::EPIPE).into());
        }
        if self.has_new_grant {
            self.ask(&Request::Grants, None)?;
            self.has_new_grant = false;
        }
        match *change {
            Change::Open { entry, .. } if entry.stat.is_some() => {
                self.keep(entry, PendingChange::Write, false)
            }
            Change::Open { entry, .. }
            | Change::Make { entry, .. }
            | Change::Symlink { entry, .. }
            | Change::Link { from: None, to: entry } => self.create(entry),
            Change::Metadata { entry } => self.keep(entry, PendingChange::Metadata, false),
            Change::Remove { entry } => self.remove(entry, false),
            Change::Rename { from, to, exchange } => self.rename(from, to, exchange),
            Change::Link { from: Some(from), to } => {
                self.send_to(from, to, false).and_then(|()| self.create(to))
            }
        }
    }

    /// Tells the tracker which names are about to change.
    fn expect(
        &mut self,
        change: &Change,
        one: &Entry,
        other: Option<&Entry>,
    ) -> Result<(), Failure> {
        let mut needs_log = !matches!(change, Change::Remove { .. });
        for (entry, source) in [(Some(one), other), (other, Some(one))] {
            let Some(entry) = entry else { continue };
            let path = entry.path();
            if !self.is_journalled(entry)? {
                continue;
            }
            self.has_changed = true;
            if self.tracker.log.is_none() {
                self.start_authors()?;
            }
            let mut target = Target::new(change, entry, !is_below(&self.whole, path));
            target.is_hosts = self.hosts.iter().any(|hosts| hosts == path);
            target.is_imported = !source.map_or(Ok(true), |source| self.is_journalled(source))?;
            needs_log |= self.tracker.authors.occupied.has_within(path);
            self.tracker.expect(target);
        }
        self.indexes.extend(
            other.map(Entry::path).filter(|to| bytes(to).ends_with(b"/index")).map(Into::into),
        );
        // On a full disk, the command can still remove what it made.
        self.tracker
            .flush_news()
            .or_else(|error| if needs_log { Err(error.into()) } else { Ok(()) })
    }

    fn start_authors(&mut self) -> Result<(), Failure> {
        self.begin()?;
        self.tracker.log = Some(self.ask_for_log(&Request::Authors)?);
        Ok(())
    }

    fn create(&mut self, entry: &Entry) -> Result<(), Failure> {
        let path = entry.path();
        if entry.stat.is_some() || is_below(&self.whole, path) || !self.is_journalled(entry)? {
            return Ok(());
        }
        self.note_folder_time(entry)?;
        if self.recorded.contains(path.as_os_str()) {
            return Ok(());
        }
        if sqlite::is_sibling(path) {
            // The supervisor keeps the rest of the database with it.
            return self.keep(entry, PendingChange::Write, false);
        }
        self.append(Record::Before(path.into(), None))?;
        if position::is_position_name(path) {
            self.append(Record::Seen(path.into(), SystemTime::now().into()))?;
        }
        self.recorded.insert(path.into());
        self.whole.insert(path.into());
        Ok(())
    }

    fn remove(&mut self, entry: &Entry, below: bool) -> Result<(), Failure> {
        self.note_folder_time(entry)?;
        self.keep(entry, PendingChange::Removal, below)
    }

    fn rename(&mut self, from: &Entry, to: &Entry, exchange: bool) -> Result<(), Failure> {
        let below = [from, to].iter().any(|entry| entry.kind() == Some(Kind::Folder));
        // The kernel lets only a folder replace a folder, and a folder replace nothing else.
        if below && !exchange && to.stat.is_some() && from.kind() != to.kind() {
            return Ok(());
        }
        self.note_folder_time(from)?;
        self.send_to(from, to, below)?;
        self.note_folder_time(to)?;
        if exchange || to.kind() == Some(Kind::Folder) {
            // A folder that is replaced is empty, or the call fails.
            self.send_to(to, from, below)
        } else if to.stat.is_none() && !below {
            self.create(to)
        } else {
            self.remove(to, below)
        }
    }

    /// `from` is about to get the name `to`.
    fn send_to(&mut self, from: &Entry, to: &Entry, below: bool) -> Result<(), Failure> {
        let pending =
            if self.is_journalled(to)? { PendingChange::Move } else { PendingChange::Write };
        self.keep(from, pending, below)
    }

    fn keep(&mut self, entry: &Entry, pending: PendingChange, below: bool) -> Result<(), Failure> {
        let path = entry.path();
        let file = entry.stat.filter(|_| entry.kind() == Some(Kind::File));
        let unkept = file.is_some_and(|stat| self.unkept.contains(&Node::of(&stat).inode));
        let is_unclaimed =
            |node: Node| !node.is_folder() && !self.tracker.authors.is_claimed(&node);
        // The host's commits to a database can lie in its log alone, which is no use without it.
        let may_be_hosts = entry.stat.as_ref().map(Node::of).is_some_and(is_unclaimed)
            || sqlite::log_beside(entry).is_some_and(is_unclaimed);
        let needed = if unkept {
            true
        } else if !self.is_journalled(entry)? {
            // A package manager may have linked one of the user's files into its folder.
            file.is_some_and(|stat| stat.st_nlink > 1)
                && pending == PendingChange::Write
                && is_below(&self.rebuildable, path)
        } else if below {
            let whole = self.whole.contains(path.as_os_str()) || is_below(&self.whole, path);
            !whole || pending == PendingChange::Write || may_be_hosts
        } else {
            !self.knows(path) || may_be_hosts
        };
        if !needed {
            return Ok(());
        }
        self.begin()?;
        let loses_bytes = matches!(pending, PendingChange::Write | PendingChange::Removal);
        // What an earlier turn wrote has a share of the store of its own.
        let is_unseen = may_be_hosts && !unkept && !below && !self.knows(path);
        let mut has_copied = false;
        if !(loses_bytes && is_unseen && self.pack(entry).is_some()) {
            // The supervisor judges by the same facts. Any that it lacks make it keep more.
            let _ = self.tracker.flush();
            let may_wait = self.may_wait;
            let request = Request::Keep { path: path.into(), pending, below, may_wait };
            let (reply, _) = self.ask(&request, Some(entry.folder()))?;
            self.hosts.extend(reply.is_hosts.then(|| path.into()));
            has_copied = reply.has_copied;
        }
        if loses_bytes || has_copied {
            self.wait_for_disk(entry, below)?;
        }
        let is_first = !is_below(&self.rebuildable, path) && self.recorded.insert(path.into());
        // This was a file, so anything later created beneath it is new.
        if below || (is_first && entry.kind() != Some(Kind::Folder)) {
            self.whole.insert(path.into());
        }
        Ok(())
    }

    /// For a path that has no record yet. `None` leaves it to the supervisor.
    fn pack(&mut self, entry: &Entry) -> Option<()> {
        let node = self.packer.candidate(entry)?;
        if !self.packer.has_room_for(&node) {
            let (reply, pack) = self.ask(&Request::Pack, None).unwrap_or_default();
            self.packer.refill(pack.map(Into::into), reply.room);
        }
        let record = self.packer.pack(entry, node)?;
        self.append(record).ok()
    }

    fn knows(&self, path: &Path) -> bool {
        is_below(&self.whole, path) || self.recorded.contains(path.as_os_str())
    }

    fn is_journalled(&mut self, entry: &Entry) -> Result<bool, Failure> {
        let path = entry.path();
        if is_below(&self.whole, path) {
            return Ok(true);
        }
        if !self.scope.covers(path) || self.rebuildable.contains(path.as_os_str()) {
            return Ok(false);
        }
        let nearest = if entry.kind() == Some(Kind::Folder) { path } else { parent(path) };
        if self.ordinary.contains(nearest.as_os_str()) {
            return Ok(true);
        }
        let mut unjudged = Vec::new();
        for folder in nearest.ancestors() {
            if self.rebuildable.contains(folder.as_os_str()) {
                return Ok(false);
            }
            if self.ordinary.contains(folder.as_os_str()) || !self.scope.covers(folder) {
                break;
            }
            unjudged.push(folder);
        }
        for folder in unjudged.into_iter().rev() {
            if self.is_rebuildable(folder)? {
                self.rebuildable.insert(folder.into());
                return Ok(false);
            }
            self.ordinary.insert(folder.into());
        }
        Ok(true)
    }

    fn is_rebuildable(&mut self, folder: &Path) -> Result<bool, Failure> {
        // Whoever starts a run inside such a folder is working there.
        if self.scope.grants().any(|grant| grant.starts_with(folder))
            || self.whole.contains(folder.as_os_str())
            || !build_output::is_candidate(folder)
        {
            return Ok(false);
        }
        self.begin()?;
        Ok(self.ask(&Request::Judge(folder.into()), None)?.0.rebuildable)
    }

    fn note_folder_time(&mut self, entry: &Entry) -> Result<(), Failure> {
        let folder = parent(entry.path());
        if self.timed.contains(folder.as_os_str())
            || is_below(&self.whole, entry.path())
            || !self.scope.covers(folder)
            || !self.is_journalled(entry)?
        {
            return Ok(());
        }
        let node = Node::of_open(entry.folder()).map_err(io::Error::from)?;
        self.append(Record::FolderTime(folder.into(), node.modified))?;
        self.timed.insert(folder.into());
        Ok(())
    }

    fn append(&mut self, record: Record) -> Result<(), Failure> {
        Ok(self.begin()?.append(&[record])?)
    }

    fn begin(&mut self) -> Result<&mut Log, Failure> {
        let log = match self.log.take() {
            Some(log) => log,
            None => self.ask_for_log(&Request::Begin)?,
        };
        Ok(self.log.insert(log))
    }

    fn ask_for_log(&mut self, request: &Request) -> Result<Log, Failure> {
        let missing = || io::Error::from(Errno::EMFILE);
        Ok(Log::new(self.ask(request, None)?.1.ok_or_else(missing)?.into()))
    }

    fn ask(
        &mut self,
        request: &Request,
        folder: Option<BorrowedFd>,
    ) -> Result<(Reply, Option<OwnedFd>), Failure> {
        wire::send(&self.socket, request, folder)?;
        let (mut reply, descriptor): (Reply, _) = wire::receive(&self.socket)?;
        for (inode, unkept) in reply.news.drain(..) {
            if unkept {
                self.unkept.insert(inode);
            } else {
                self.unkept.remove(&inode);
            }
        }
        self.packer.companions.extend(reply.companions.drain(..));
        match reply.failure.take() {
            Some((errno, reason)) => {
                let awaited = descriptor.filter(|_| reply.must_wait);
                Err(Failure { errno: Errno::from_raw(errno), reason, awaited })
            }
            None => Ok((reply, descriptor)),
        }
    }
}
