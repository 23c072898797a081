//! The files that the command has open for writing. The keeper sees neither the writes nor the
//! close, so it watches each file: whatever is written after the command's last close is the host's.
//!
//! The kernel queues a file's events in order, so it does not matter how late they are read. Where
//! there is no watch, a lease tells that the file has been closed, but not when.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::authors::{Claim, Stamp};
use super::node::{Inode, Node};
use super::tree::Folder;
use crate::base::entry::Entry;
use crate::base::paths::parent;
use crate::sys::WriteEvent;
use crate::sys::handles;
use crate::sys::lease::has_writer;
use crate::sys::write_events::{WatchId, WriteEvents};

/// Each takes one of the keeper's descriptors. A file beyond these waits for its turn.
const MAX_FILES: usize = 512;
/// The kernel reports a close before it stops counting that writer. In between, ext4 starts to
/// flush a file that was rewritten, and a busy machine may run something else.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);
/// The shorter wait, where there is other reason to think that the writer is the host.
const SHORT_PATIENCE: Duration = Duration::from_millis(50);

struct OpenFile {
    /// Open for reading.
    file: File,
    watch: Option<WatchId>,
    /// The command's descriptors that have not been seen to close.
    writers: u32,
    /// Opens by the keeper whose events have yet to be read.
    own_opens: u32,
    /// Someone else may have it open, so the count alone does not settle it.
    has_company: bool,
    /// Opens that were not the keeper's and have not closed as readers, and whether a write came
    /// during one. The kernel does not say whose it was.
    others: u32,
    is_doubtful: bool,
    may_be_closed: bool,
    /// Set once the host is known to have had a hand in it.
    lost: Option<Claim>,
    /// The host's state in which the command opened it. That stays the host's unless it is written.
    hosts: Option<Node>,
}

impl OpenFile {
    /// The command's closes are all counted, yet someone could write it when last asked.
    fn is_outlasted(&self) -> bool {
        self.writers == 0 && self.lost.is_none()
    }

    fn patience(&self) -> Duration {
        if self.is_doubtful { SHORT_PATIENCE } else { CLOSE_PATIENCE }
    }
}

pub type Claims = Vec<(Inode, Option<Claim>)>;

#[derive(Default)]
pub struct OpenFiles {
    /// Made at the first open. `Some(None)` where the host has none to give.
    events: Option<Option<WriteEvents>>,
    files: HashMap<Inode, OpenFile>,
    /// A watch stays here until its last event has been read.
    watches: HashMap<WatchId, Inode>,
    /// Open files beyond [`MAX_FILES`], by their latest names.
    waiting: HashMap<Inode, PathBuf>,
    /// The kernel had no watch to give for some file.
    pub lacked_watch: bool,
}

/// How the command came by a descriptor.
pub enum Opening {
    Created,
    Existing {
        /// The file's state before, if that was the host's.
        hosts: Option<Node>,
        /// Whether the host had it open for writing, if that is known.
        had_writer: Option<bool>,
    },
    /// It came by it where the journal does not follow, if at all, and may have closed it.
    Unseen,
}

impl OpenFiles {
    /// `handle` is any descriptor of the file.
    pub fn add(
        &mut self,
        inode: Inode,
        handle: BorrowedFd,
        entry: &Entry,
        opening: Opening,
    ) -> Claim {
        if let Some(open) = self.files.get_mut(&inode) {
            open.writers += 1;
            open.own_opens += 1;
            return open.lost.unwrap_or(Claim::Open);
        }
        if self.files.len() >= MAX_FILES || self.waiting.contains_key(&inode) {
            self.waiting.insert(inode, entry.path().into());
            return Claim::Open;
        }
        let Ok(file) = handles::reopen(handle) else { return Claim::Open };
        let events = self.events.get_or_insert_with(|| WriteEvents::new().ok());
        let folder = (entry.folder(), parent(entry.path()));
        let watch = events.as_mut().and_then(|events| events.watch(file.as_fd(), folder).ok());
        self.watches.extend(watch.map(|watch| (watch, inode)));
        self.lacked_watch |= watch.is_none();
        let may_be_closed = watch.is_none() || matches!(opening, Opening::Unseen);
        let (hosts, had_writer) = match opening {
            Opening::Created => (None, Some(false)),
            Opening::Existing { hosts, had_writer } => (hosts, had_writer),
            Opening::Unseen => (None, None),
        };
        let lost = (had_writer == Some(true)).then_some(Claim::Shared);
        let has_company = had_writer != Some(false);
        let open = OpenFile {
            file,
            watch,
            writers: 1,
            own_opens: 0,
            has_company,
            others: 0,
            is_doubtful: false,
            may_be_closed,
            lost,
            hosts,
        };
        self.files.insert(inode, open);
        lost.unwrap_or(Claim::Open)
    }

    pub fn note_name(&mut self, inode: Inode, name: &Path) {
        self.waiting.entry(inode).and_modify(|path| *path = name.into());
    }

    /// Watches as many of the waiting files as there is room for.
    fn admit_waiting(&mut self, claims: &mut Claims) {
        if self.waiting.is_empty() || self.files.len() >= MAX_FILES {
            return;
        }
        for (inode, path) in std::mem::take(&mut self.waiting) {
            if self.files.len() >= MAX_FILES {
                self.waiting.insert(inode, path);
            } else if let Some((entry, handle)) = find(inode, &path) {
                self.add(inode, handle.as_fd(), &entry, Opening::Unseen);
                self.settle(inode, claims);
            }
        }
    }

    pub fn is_doubtful(&self, inode: Inode) -> bool {
        self.files.get(&inode).is_some_and(|open| open.is_doubtful && open.lost.is_none())
    }

    pub fn contains(&self, inode: Inode) -> bool {
        self.files.contains_key(&inode)
    }

    fn remove(&mut self, inode: Inode) {
        let watch = self.files.remove(&inode).and_then(|open| open.watch);
        if let Some((watch, Some(events))) = watch.zip(self.events.as_ref()) {
            events.unwatch(watch);
        }
    }

    /// Also drops the events that have not been read.
    pub fn forget(&mut self, inode: Inode) {
        self.waiting.remove(&inode);
        let watch = self.files.get(&inode).and_then(|open| open.watch);
        watch.inspect(|watch| _ = self.watches.remove(watch));
        self.remove(inode);
    }

    pub fn catch_up(&mut self, claims: &mut Claims) {
        self.read_events(None, claims);
        let unwatched = self.files.iter().filter(|(_, open)| open.watch.is_none());
        let unwatched: Vec<_> = unwatched.map(|(inode, _)| *inode).collect();
        unwatched.into_iter().for_each(|inode| self.settle(inode, claims));
        self.admit_waiting(claims);
    }

    /// After the keeper has changed an open file. Setting its time gives an event like a write's.
    pub fn excuse(&mut self, inode: Inode, claims: &mut Claims) {
        self.read_events(Some(inode), claims);
    }

    fn read_events(&mut self, excused: Option<Inode>, claims: &mut Claims) {
        let Some(Some(events)) = self.events.as_ref().filter(|_| !self.watches.is_empty()) else {
            return;
        };
        let mut closed = Vec::new();
        for (watch, event) in events.read() {
            if event == WriteEvent::Overflow {
                for open in self.files.values_mut() {
                    (open.has_company, open.may_be_closed) = (true, true);
                }
                closed.extend(self.files.keys());
                self.watches.retain(|watch, inode| {
                    self.files.get(inode).is_some_and(|open| open.watch == Some(*watch))
                });
                continue;
            }
            let Some(&inode) = self.watches.get(&watch) else { continue };
            let open = self.files.get_mut(&inode).filter(|open| open.watch == Some(watch));
            match (event, open) {
                (WriteEvent::Ended, _) => _ = self.watches.remove(&watch),
                (WriteEvent::Written, _) if excused == Some(inode) => {}
                (WriteEvent::Opened, Some(open)) if open.own_opens > 0 => open.own_opens -= 1,
                (WriteEvent::Opened, Some(open)) => {
                    (open.has_company, open.others) = (true, open.others + 1)
                }
                (WriteEvent::ReaderClosed, Some(open)) => {
                    open.others = open.others.saturating_sub(1);
                    open.is_doubtful &= open.others > 0;
                }
                (WriteEvent::Written, Some(open)) if open.writers > 0 => {
                    open.is_doubtful |= open.others > 0
                }
                (WriteEvent::Closed, Some(open)) => {
                    if open.writers == 0 {
                        claims.push((inode, Some(*open.lost.get_or_insert(Claim::Shared))));
                    }
                    open.writers = open.writers.saturating_sub(1);
                    open.may_be_closed = true;
                    closed.push(inode);
                }
                (WriteEvent::Written, Some(open)) => {
                    // In doubt, the close that was counted may have been the host's.
                    let lost = if open.is_doubtful { Claim::Shared } else { Claim::Overwritten };
                    claims.push((inode, Some(*open.lost.get_or_insert(lost))));
                }
                // These came just before the state was noted.
                (WriteEvent::Written, None) => claims.push((inode, Some(Claim::Overwritten))),
                (WriteEvent::Closed, None) => claims.push((inode, Some(Claim::Shared))),
                _ => {}
            }
        }
        for inode in closed {
            self.settle(inode, claims);
            // Should the keeper be killed before it knows, the file stays.
            if self.files.get(&inode).is_some_and(|open| open.is_outlasted() && open.is_doubtful) {
                claims.push((inode, Some(Claim::Shared)));
            }
        }
    }

    /// Asks again about the files that had another writer when last asked. One that still has
    /// counts as shared, until it turns out that the command's own close was slow.
    pub fn settle_all(&mut self, claims: &mut Claims) {
        let inodes: Vec<_> = self.files.keys().copied().collect();
        inodes.into_iter().for_each(|inode| self.settle(inode, claims));
        let outlasted = self.files.iter().filter(|(_, open)| open.is_outlasted());
        claims.extend(outlasted.map(|(inode, _)| (*inode, Some(Claim::Shared))));
    }

    /// For a file that is about to change: a writer that outlasts the command's is the host.
    pub fn decide(&mut self, inode: Inode, claims: &mut Claims) {
        self.wait_for_close(inode, Instant::now(), OpenFile::is_outlasted, claims);
    }

    pub fn decide_all(&mut self, claims: &mut Claims) {
        let since = Instant::now();
        for inode in Vec::from_iter(self.files.keys().copied()) {
            self.wait_for_close(inode, since, OpenFile::is_outlasted, claims);
        }
    }

    /// Once no process of the command is left, a writer that remains is the host.
    pub fn finish(&mut self, claims: &mut Claims) {
        self.catch_up(claims);
        self.files.values_mut().for_each(|open| open.may_be_closed = true);
        let (inodes, since) = (Vec::from_iter(self.files.keys().copied()), Instant::now());
        // The keeper itself may still hold what it opened for a command that was killed.
        let is_undecided = |open: &OpenFile| open.has_company && open.lost.is_none();
        for inode in inodes {
            self.wait_for_close(inode, since, is_undecided, claims);
        }
        self.catch_up(claims);
    }

    fn wait_for_close(
        &mut self,
        inode: Inode,
        since: Instant,
        is_undecided: fn(&OpenFile) -> bool,
        claims: &mut Claims,
    ) {
        self.settle(inode, claims);
        while let Some(open) = self.files.get_mut(&inode).filter(|open| is_undecided(open)) {
            if since.elapsed() > open.patience() {
                return claims.push((inode, Some(*open.lost.insert(Claim::Shared))));
            }
            std::thread::sleep(Duration::from_millis(1));
            self.settle(inode, claims);
            // A close that ended the wait may have been the host's.
            self.read_events(None, claims);
        }
    }

    /// Notes the file's state, if nobody can write it any more.
    pub fn settle(&mut self, inode: Inode, claims: &mut Claims) {
        let Some(open) = self.files.get(&inode).filter(|open| open.may_be_closed) else { return };
        let is_closed = (open.writers == 0 && !open.has_company)
            || has_writer(open.file.as_fd()).map_or(open.writers == 0, |has_writer| !has_writer);
        if !is_closed {
            return;
        }
        let claim = match Node::of_open(&open.file) {
            _ if open.lost.is_some() => open.lost,
            Ok(now) if open.hosts.as_ref().is_some_and(|hosts| hosts.is_untouched(&now)) => None,
            Ok(now) if now.links > 0 => Some(Claim::Left(Stamp::of(&now))),
            _ => None,
        };
        claims.push((inode, claim));
        // With a close yet to be read, the writes before it would pass for the host's.
        if open.writers == 0 { self.remove(inode) } else { self.forget(inode) }
    }
}

/// `None` if `path` names another file by now.
fn find(inode: Inode, path: &Path) -> Option<(Entry, OwnedFd)> {
    let entry = Entry::look_up(Folder::holding(path).ok()??.0.0, path.into()).ok()?;
    let handle = handles::open(entry.folder(), entry.name()).ok()?;
    (Node::of_open(&handle).ok()?.inode == inode).then_some((entry, handle))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn created(scratch: &tempfile::TempDir) -> (File, Entry, Node) {
        let path = scratch.path().join("a");
        let file = File::create(&path).unwrap();
        let folder = std::os::fd::OwnedFd::from(File::open(scratch.path()).unwrap());
        let entry = Entry::look_up(folder, path).unwrap();
        let node = Node::of(&entry.stat.unwrap());
        (file, entry, node)
    }

    #[test]
    fn a_close_of_the_hosts_counts_even_if_it_is_read_after_the_state_was_noted() {
        let scratch = tempfile::tempdir().unwrap();
        let (file, entry, node) = created(&scratch);
        let (mut open, mut claims) = (OpenFiles::default(), Claims::new());
        open.add(node.inode, file.as_fd(), &entry, Opening::Created);
        std::fs::write(entry.path(), "host").unwrap();
        while open.files[&node.inode].writers > 0 {
            open.catch_up(&mut claims);
        }
        drop(file);
        while open.contains(node.inode) {
            open.settle(node.inode, &mut claims);
        }
        open.catch_up(&mut claims);
        assert_eq!(claims.last(), Some(&(node.inode, Some(Claim::Shared))));
    }

    #[test]
    fn without_events_a_close_shows_at_the_next_call() {
        let scratch = tempfile::tempdir().unwrap();
        let (file, entry, node) = created(&scratch);
        let mut open = OpenFiles { events: Some(None), ..OpenFiles::default() };
        assert_eq!(open.add(node.inode, file.as_fd(), &entry, Opening::Created), Claim::Open);

        let mut claims = Claims::new();
        open.catch_up(&mut claims);
        assert_eq!(claims, []);
        assert!(open.lacked_watch);
        drop(file);
        // Another test's child may hold the descriptor until its exec.
        while claims.is_empty() {
            open.catch_up(&mut claims);
        }
        assert_eq!(claims, [(node.inode, Some(Claim::Left(Stamp::of(&node))))]);
    }
}
