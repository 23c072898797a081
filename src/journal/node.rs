//! What a name stood for at one moment: everything but a file's bytes.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::SystemTime;

use nix::sys::stat::{FileStat, SFlag, fstat};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { seconds: since.as_secs() as i64, nanos: since.subsec_nanos() }
    }
}

/// Extended attributes, access lists among them, sorted by name.
pub type Attributes = Vec<(OsString, Vec<u8>)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub inode: Inode,
    /// The type and the permissions.
    pub mode: u32,
    pub owner: (u32, u32),
    pub links: u64,
    pub size: u64,
    pub modified: Time,
    /// The kernel's own change time, which no program can set.
    pub touched: Time,
    /// Where a symbolic link points.
    pub target: Option<OsString>,
    /// `None` where they were not read.
    pub attributes: Option<Attributes>,
}

impl Node {
    pub fn of(stat: &FileStat) -> Self {
        Self {
            inode: Inode { device: stat.st_dev as _, number: stat.st_ino as _ },
            mode: stat.st_mode as _,
            owner: (stat.st_uid, stat.st_gid),
            links: stat.st_nlink as _,
            size: stat.st_size as _,
            modified: Time { seconds: stat.st_mtime as _, nanos: stat.st_mtime_nsec as _ },
            touched: Time { seconds: stat.st_ctime as _, nanos: stat.st_ctime_nsec as _ },
            target: None,
            attributes: None,
        }
    }

    pub fn of_open(file: impl AsFd) -> nix::Result<Self> {
        Ok(Self::of(&fstat(file)?))
    }

    pub fn kind(&self) -> SFlag {
        SFlag::from_bits_truncate(self.mode as _) & SFlag::S_IFMT
    }

    pub fn is_file(&self) -> bool {
        self.kind() == SFlag::S_IFREG
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == SFlag::S_IFDIR
    }

    pub fn has_other_names(&self) -> bool {
        !self.is_folder() && self.links > 1
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// Equal in all but identity and bytes. A folder's size and time follow from what it holds.
    pub fn looks_like(&self, other: &Self) -> bool {
        let attributes = self.attributes.as_ref().zip(other.attributes.as_ref());
        (self.mode, self.owner, &self.target) == (other.mode, other.owner, &other.target)
            && attributes.is_none_or(|(ours, theirs)| ours == theirs)
            && (self.is_folder() || (self.size, self.modified) == (other.size, other.modified))
    }

    /// The kernel saw no change between the two.
    pub fn is_untouched(&self, later: &Self) -> bool {
        (self.inode, self.touched) == (later.inode, later.touched) && self.looks_like(later)
    }
}
