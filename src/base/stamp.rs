//! Enough of a file's status to tell one version of it from any other.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Compare only those that were taken in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// Device and inode.
    pub file: (u64, u64),
    size: u64,
    time: (i64, i64),
}

impl Stamp {
    /// By the time of the last write, so it survives a rename.
    pub fn of_content(found: &Metadata) -> Self {
        let time = (found.mtime(), found.mtime_nsec());
        Self { file: (found.dev(), found.ino()), size: found.len(), time }
    }

    /// By the path and the content in place of the inode and time, so it fits a copy that `undo` puts back.
    pub fn of_version(path: &Path, content: &[u8]) -> Self {
        let hasher = Sha256::new_with_prefix(super::paths::bytes(path)).chain_update([0]);
        let digest = hasher.chain_update(content).finalize();
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| digest[at + byte]));
        Self { file: (word(0), word(8)), size: content.len() as u64, time: (0, 0) }
    }

    /// By the time of the last change, which no program can set. A folder's moves with what it
    /// holds, and a device's number with a restart, so those are left out.
    pub fn of_status(found: &Metadata) -> Self {
        let of_file = (!found.is_dir()).then(|| (found.len(), (found.ctime(), found.ctime_nsec())));
        let (size, time) = of_file.unwrap_or_default();
        Self { file: (0, found.ino()), size, time }
    }

    /// A link is not followed.
    pub fn of_content_at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of_content)
    }

    /// Of what a link leads to.
    pub fn of_status_through(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of_status)
    }

    /// A link is not followed.
    pub fn of_status_at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of_status)
    }
}
