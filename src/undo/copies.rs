//! Large copies, each on a thread of its own. The call that needs one waits, and other calls go on.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::content::Contents;
use crate::journal::log::{Content, FIRST_VERSION, FileId};

/// A smaller file is copied in a few milliseconds.
pub const LARGE: u64 = 4 << 20;

struct Job {
    thread: JoinHandle<io::Result<Content>>,
    /// At its end once the copy is done.
    done: PipeReader,
}

#[derive(Default)]
pub struct Copies {
    jobs: HashMap<FileId, Job>,
    cancelled: Arc<AtomicBool>,
    /// Whether the caller can come back later.
    pub may_wait: bool,
    /// Set with each error of the kind `WouldBlock`: ask again when this is readable.
    pub awaited: Option<OwnedFd>,
}

impl Copies {
    pub fn is_begun(&self, id: FileId) -> bool {
        self.jobs.contains_key(&id)
    }

    pub fn copy(&mut self, contents: &Contents, id: FileId, file: File) -> io::Result<Content> {
        if !self.is_begun(id) {
            if !self.may_wait || file.metadata()?.len() <= LARGE {
                return contents.copy(id, &file);
            }
            let (contents, cancelled) = (contents.try_clone()?, Arc::clone(&self.cancelled));
            let (done, working) = io::pipe()?;
            let thread = std::thread::Builder::new().spawn(move || {
                let _working = working;
                contents.copy_unless(id, &file, &cancelled)
            })?;
            self.jobs.insert(id, Job { thread, done });
        }
        if let Some(job) = self.jobs.get(&id).filter(|job| self.may_wait && !job.is_done()) {
            self.awaited = Some(job.done.try_clone()?.into());
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let job = self.jobs.remove(&id).ok_or(io::ErrorKind::NotFound)?;
        job.thread.join().unwrap_or_else(|_| Err(io::Error::other("the copy failed")))
    }

    /// The calls that waited for these were never made, so nothing needs them.
    pub fn cancel(&mut self, contents: &Contents) {
        self.cancelled.store(true, Ordering::Relaxed);
        for (id, job) in self.jobs.drain() {
            let _ = job.thread.join();
            // A version's earlier copy may have this name.
            if id < FIRST_VERSION {
                contents.remove(id);
            }
        }
    }
}

impl Job {
    fn is_done(&self) -> bool {
        let mut pipe = [PollFd::new(std::os::fd::AsFd::as_fd(&self.done), PollFlags::POLLIN)];
        poll(&mut pipe, PollTimeout::ZERO) != Ok(0)
    }
}
