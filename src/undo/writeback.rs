//! Sends to the disk the parts of a journal that no call waits for, such as the names of new files and
//! who wrote what. The kernel would hold them for thirty seconds, and `undo` after a power cut would
//! leave more of the run's work in place.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use super::content::PACK;
use super::store::{HEADER, LOG};
use crate::journal::authors::AUTHORS;
use crate::sys::files::start_writeback;

const INTERVAL: Duration = Duration::from_millis(500);

/// A thread, since a busy disk holds up even the start of a write. Dropping it sends the rest.
pub struct Writeback(Option<(Sender<()>, JoinHandle<()>)>);

impl Writeback {
    pub fn start(folder: PathBuf) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = Builder::new().spawn(move || {
            let mut sent = Sent { folder, lengths: [None; 2], copies: HashSet::new() };
            // After a failure the kernel still writes all of it, only later.
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = sent.catch_up();
            }
            let _ = sent.catch_up();
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Writeback {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

struct Sent {
    folder: PathBuf,
    lengths: [Option<u64>; 2],
    /// A copy that has its name is complete, and is only ever replaced by another file.
    copies: HashSet<(u64, u64)>,
}

impl Sent {
    fn catch_up(&mut self) -> io::Result<()> {
        // Whatever is kept gets a record.
        let lengths =
            [LOG, AUTHORS].map(|name| Some(self.folder.join(name).metadata().ok()?.len()));
        if std::mem::replace(&mut self.lengths, lengths) == lengths {
            return Ok(());
        }
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if id.is_some_and(|id| self.copies.insert((id, entry.ino()))) {
                let _ = File::open(entry.path()).map(|copy| start_writeback(&copy));
            }
        }
        let files = [HEADER, PACK, LOG, AUTHORS].map(|name| File::open(self.folder.join(name)));
        files.iter().flatten().for_each(start_writeback);
        Ok(())
    }
}
