//! Sends to the disk the parts of a journal that no call waits for, such as the names of new files and
//! who wrote what. The kernel would hold them for thirty seconds, and `undo` after a power cut would
//! leave more of the run's work in place.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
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
            let mut lengths = [None; 2];
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                catch_up(&folder, &mut lengths);
            }
            catch_up(&folder, &mut lengths);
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

/// `lengths` are those of the two logs when they were last sent.
fn catch_up(folder: &Path, lengths: &mut [Option<u64>; 2]) {
    // Whatever is kept gets a record.
    let now = [LOG, AUTHORS].map(|name| Some(folder.join(name).metadata().ok()?.len()));
    if std::mem::replace(lengths, now) != now {
        let files = [HEADER, PACK, LOG, AUTHORS].map(|name| File::open(folder.join(name)));
        files.iter().flatten().for_each(start_writeback);
    }
}
