//! A journal's list of facts. The keeper and the supervisor both append, never at the same time.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::frame;
use super::node::{Inode, Node, Time};

/// The names of one file share a number. Unlike an inode's, it is never used again.
pub type FileId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Before {
    pub node: Node,
    pub id: FileId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct After {
    pub node: Node,
    pub copy: Option<Content>,
    /// Changed after a killed supervisor was last seen, so not known to be the run's work.
    pub late: bool,
}

/// What the host saved at a path during the run, before the run changed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// From [`FIRST_VERSION`] on. A later version with the same number takes this one's place.
    pub id: FileId,
    pub path: OsString,
    pub node: Node,
    /// `None` for a symbolic link.
    pub content: Option<Content>,
    /// When it was still there.
    pub seen: Time,
    /// It may be the run's own, so `undo` does not go back to it.
    pub is_doubtful: bool,
}

/// Beyond the number of any file that a run finds.
pub const FIRST_VERSION: FileId = 1 << 48;

/// Why what a path holds at the end is not the run's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Foreign {
    /// The host changed or removed it after the run's last change.
    Changed,
    /// The host made it, in a folder that the run made or moved.
    Added,
    /// The host wrote it, or could have, while the command had it open.
    Shared,
    /// Git's index, which the run only refreshed.
    Refreshed,
}

/// Variants are stored by position: add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// What a path held at the start. The first record of a path counts.
    Before(OsString, Option<Before>),
    /// Whatever has no record below this folder did not exist at the start.
    Listed(OsString),
    /// A folder's time before its first name came or went.
    FolderTime(OsString, Time),
    /// Where a file's bytes at the start are kept. A file with no such record still has them.
    Kept(FileId, Content),
    Rebuildable(OsString),
    /// The command can change nothing from here on.
    Closed(Time),
    /// Opens the list of what the run left, and drops a list that a crash cut short.
    Sealing,
    After(OsString, After),
    Sealed(Time),
    /// What follows is all that the grants held, and not yet narrowed to what changed.
    Snapshot(Time),
    Version(Version),
    /// When one of git's refs, its `HEAD` or its index was put on record.
    Seen(OsString, Time),
    /// Part of the list of what the run left.
    Foreign(OsString, Foreign),
    /// A copy of a file that only moved, for when the file itself has changed or gone.
    Backup(FileId, Content),
    /// The host removed a file whose bytes were not kept, and another file now has its inode.
    Reused(Inode),
    /// The versions that made up a database when the run last found the host's work in it. None if
    /// it changed while they were copied.
    Database(OsString, Vec<FileId>),
    /// The journal no longer has a copy of this file, which is in the workspace with its old bytes.
    Dropped(FileId),
    /// How many paths have changed in a folder of build output.
    Built(OsString, u64),
    /// The command had a file open whose other writers the keeper could not see.
    Unwatched,
    /// Follows the list of what a turn left. The records after it are the next turn's, as if that
    /// were a run of its own, but the numbers of files go on.
    TurnEnded {
        at: Time,
        is_idle: bool,
    },
    /// The turn changed a path that the host changed after it.
    Overtaken,
    /// In the journal of an undo of turns. The last counts.
    TakesBack(TakenBack),
    /// `Before` and `Kept` in one, from the keeper. The file takes the next id.
    Packed(OsString, Node, Content),
    /// An undo gives this file the first time, in place of the second.
    Retimed(OsString, Time, Time),
}

/// By the indexes of a run's parts, of which each turn has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TakenBack {
    pub first: usize,
    pub last: usize,
    /// How many parts had ended by then.
    pub after: usize,
    /// Every path went back.
    pub is_complete: bool,
}

/// Most often nothing is new, or a record or two.
const FIRST_READ: usize = 4 << 10;

pub struct Log {
    /// Open to append, or else positioned at its end.
    pub file: File,
    /// Where the last whole record that was read ends.
    read: u64,
}

impl Log {
    pub fn new(file: File) -> Self {
        Self { file, read: 0 }
    }

    /// All of the records or none.
    pub fn append(&mut self, records: &[impl Serialize]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(512);
        records.iter().try_for_each(|record| frame::encode(record, &mut bytes))?;
        let written = self.file.write(&bytes)?;
        if written == bytes.len() {
            return Ok(());
        }
        let start = self.file.seek(SeekFrom::End(0))?.saturating_sub(written as u64);
        self.file.write_all(&bytes[written..]).or_else(|error| self.cut(start).and(Err(error)))
    }

    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.file.seek(SeekFrom::End(0)).map(drop)
    }

    fn unread(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; FIRST_READ];
        let mut length = 0;
        loop {
            match self.file.read_at(&mut bytes[length..], self.read + length as u64)? {
                0 => break,
                count => length += count,
            }
            if length == bytes.len() {
                bytes.resize(2 * length, 0);
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Hands over the records that are new since the last call.
    pub fn catch_up<T: DeserializeOwned>(&mut self, mut apply: impl FnMut(T)) -> io::Result<()> {
        let bytes = self.unread()?;
        let mut rest = bytes.as_slice();
        while let Some((record, size)) = frame::next(rest, self.read)? {
            apply(record);
            self.read += size as u64;
            rest = &rest[size..];
        }
        Ok(())
    }

    /// Takes note of records that the caller has just appended and applied.
    pub fn skip_to_end(&mut self) -> io::Result<()> {
        self.read = self.file.seek(SeekFrom::End(0))?;
        Ok(())
    }

    pub fn drop_torn_tail(&mut self) -> io::Result<()> {
        self.cut(self.read)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Content {
    /// Format 1's [`Self::InPack`].
    Packed {
        offset: u64,
        length: u64,
    },
    Alone(FileId),
    /// In the snapshot, which goes once the changes are known.
    Cloned(FileId),
    /// No copy could be made of an earlier turn's own work, or a power cut took it.
    Missing,
    InPack {
        offset: u64,
        length: u64,
        checksum: u32,
    },
}

impl Content {
    pub fn in_pack(offset: u64, bytes: &[u8]) -> Self {
        Self::InPack { offset, length: bytes.len() as u64, checksum: crc32fast::hash(bytes) }
    }
}
