//! `$ARI_HOME/reserve/`: blocks and inodes that are held back, so that a run which fills the disk
//! can still be recorded and undone.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::audit::{AuditError, Chain, Event};
use crate::base::state::{State, make_private_folder};

const PIECES: u64 = 32;
const PIECE_BYTES: u64 = 32 << 10;
/// The last pieces are for the audit chain alone.
const FOR_THE_CHAIN: u64 = 2;
/// A disk with less room than this is as good as full.
const LOW_BYTES: u64 = PIECES * PIECE_BYTES;

pub struct Reserve(PathBuf);

pub fn is_no_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// For a step that can be done without.
pub fn unless_full(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_no_room(&error) { Ok(()) } else { Err(error) })
}

/// Free bytes and inodes. Some file systems have no count of the latter.
fn room(path: &Path) -> Option<(u64, u64)> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    let inodes = if disk.files() == 0 { u64::MAX } else { disk.files_available() as _ };
    Some((disk.fragment_size() * disk.blocks_available() as libc::c_ulong, inodes))
}

pub fn is_nearly_full(path: &Path) -> bool {
    room(path).is_some_and(|(bytes, inodes)| bytes < LOW_BYTES || inodes < PIECES)
}

impl Reserve {
    pub fn of(state: &State) -> Self {
        Self(state.root().join("reserve"))
    }

    /// Makes the missing pieces, with no more than a third of the room that there is.
    pub fn restock(&self) {
        if self.piece(PIECES - 1).exists() || make_private_folder(&self.0).is_err() {
            return;
        }
        for number in (0..PIECES).filter(|&number| !self.piece(number).exists()) {
            let is_spare =
                |(bytes, inodes)| bytes / PIECE_BYTES > 2 * number && inodes > 2 * number;
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o600);
            let piece =
                room(&self.0).is_some_and(is_spare).then(|| options.open(self.piece(number)));
            let Some(Ok(piece)) = piece else { return };
            // Where nothing can be allocated ahead, the inode is still worth having.
            let _ = crate::sys::portable::allocate(&piece, PIECE_BYTES);
        }
    }

    /// Gives up one piece after another for as long as `action` lacks room.
    pub fn retry<T>(&self, mut action: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match action() {
                Err(error) if is_no_room(&error) && self.release() => {}
                result => return result,
            }
        }
    }

    pub fn record(&self, chain: &Chain, events: &[Event]) -> Result<(), AuditError> {
        loop {
            match chain.append(events) {
                Err(AuditError::Io { source, .. })
                    if is_no_room(&source) && self.release_from(0) => {}
                result => return result,
            }
        }
    }

    /// Leaves room for a run's last records and its end event.
    pub fn make_room_to_end(&self) {
        let is_full = |(bytes, inodes)| bytes < PIECE_BYTES || inodes == 0;
        if room(&self.0).is_some_and(is_full) {
            self.release();
        }
    }

    pub fn release(&self) -> bool {
        self.release_from(FOR_THE_CHAIN)
    }

    fn release_from(&self, first: u64) -> bool {
        (first..PIECES).rev().any(|number| fs::remove_file(self.piece(number)).is_ok())
    }

    fn piece(&self, number: u64) -> PathBuf {
        self.0.join(number.to_string())
    }
}
