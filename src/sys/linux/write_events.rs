//! Who opens, writes and closes single files, in the order in which it happened (inotify).

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, WatchDescriptor};

use super::files::through_proc;
use crate::sys::WriteEvent;

pub type WatchId = WatchDescriptor;

const EVENTS: [(Mask, WriteEvent); 6] = [
    (Mask::IN_OPEN, WriteEvent::Opened),
    (Mask::IN_MODIFY, WriteEvent::Written),
    (Mask::IN_CLOSE_WRITE, WriteEvent::Closed),
    (Mask::IN_CLOSE_NOWRITE, WriteEvent::ReaderClosed),
    (Mask::IN_IGNORED, WriteEvent::Ended),
    (Mask::IN_Q_OVERFLOW, WriteEvent::Overflow),
];
/// Fewer than this cannot have filled the 4 KiB that `read_events` takes at a time.
const BATCH: usize = 14;
/// Watches count against a limit that the user's editor shares.
const MAX_FOLDERS: usize = 64;
/// The kernel's default queue. Busy writers could otherwise keep the reader forever.
const MAX_EVENTS: usize = 16 << 10;

pub struct WriteEvents {
    inotify: Inotify,
    /// The kernel merges equal events in a row, such as two closes of one file. With its folder
    /// watched too, an event of the folder's stands between them.
    folders: HashMap<OsString, WatchId>,
}

impl WriteEvents {
    pub fn new() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        Ok(Self { inotify, folders: HashMap::new() })
    }

    pub fn watch(&mut self, file: BorrowedFd, folder: (BorrowedFd, &Path)) -> io::Result<WatchId> {
        if !self.folders.contains_key(folder.1.as_os_str()) {
            if self.folders.len() >= MAX_FOLDERS {
                self.folders.drain().for_each(|(_, watch)| _ = self.inotify.rm_watch(watch));
            }
            let watch = self.inotify.add_watch(&through_proc(folder.0), Mask::IN_CLOSE_WRITE);
            self.folders.extend(watch.map(|watch| (folder.1.into(), watch)));
        }
        let mask = Mask::IN_OPEN | Mask::IN_MODIFY | Mask::IN_CLOSE;
        Ok(self.inotify.add_watch(&through_proc(file), mask)?)
    }

    pub fn unwatch(&self, watch: WatchId) {
        // It fails only if the watch has ended by itself.
        let _ = self.inotify.rm_watch(watch);
    }

    /// What has happened so far, with events of watches that the caller does not know.
    pub fn read(&self) -> Vec<(WatchId, WriteEvent)> {
        let mut events = Vec::new();
        while let Ok(batch) = self.inotify.read_events() {
            for found in &batch {
                let kinds = EVENTS.iter().filter(|(mask, _)| found.mask.contains(*mask));
                events.extend(kinds.map(|(_, event)| (found.wd, *event)));
            }
            if batch.len() < BATCH || events.len() > MAX_EVENTS {
                break;
            }
        }
        events
    }
}
