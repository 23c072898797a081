//! Why a change does not go ahead.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::Decision;
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Kind};
use crate::journal::Refusal;

pub type Checked<T = ()> = Result<T, Rejection>;

#[derive(Debug)]
pub enum Rejection {
    Refuse {
        guarantee: Guarantee,
        path: PathBuf,
        reason: String,
    },
    /// No flag would allow it.
    Denied(Denial),
    Fail(Errno),
}

pub fn protected<T>(path: &Path, reason: impl ToString) -> Checked<T> {
    Err(Rejection::Refuse {
        guarantee: Guarantee::Protected,
        path: path.into(),
        reason: reason.to_string(),
    })
}

pub fn secret<T>(path: &Path) -> Checked<T> {
    let reason = "it is a hidden secret file".into();
    Err(Rejection::Refuse { guarantee: Guarantee::Secrets, path: path.into(), reason })
}

impl Rejection {
    pub fn verdict(self, action: &str) -> Decision {
        self.into_denial(action).map_or_else(Decision::Fail, Decision::Refuse)
    }

    /// For a call that has already returned, so that only the user can be told.
    pub fn late_denial(self, action: &str, path: &Path) -> Denial {
        self.into_denial(action).unwrap_or_else(|errno| {
            let reason = format!("it cannot be checked and put in place: {}", errno.desc());
            Denial::new(Guarantee::Protected, action, path, reason)
        })
    }

    fn into_denial(self, action: &str) -> Result<Denial, Errno> {
        match self {
            Self::Fail(errno) => Err(errno),
            Self::Denied(denial) => Ok(denial),
            Self::Refuse { guarantee, path, reason } => {
                Ok(Denial::new(guarantee, action, &path, reason).allowed_by("--write", &path))
            }
        }
    }
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        let too_large = error.kind() == io::ErrorKind::FileTooLarge;
        let otherwise = if too_large { Errno::EFBIG } else { Errno::EINVAL };
        Self::Fail(error.raw_os_error().map_or(otherwise, Errno::from_raw))
    }
}

impl From<Errno> for Rejection {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Denied(refusal.denial)
    }
}

pub fn action(change: &Change) -> &'static str {
    match change {
        Change::Open { entry, .. } if entry.stat.is_some() => "write",
        Change::Rename { from, .. } if from.kind() == Some(Kind::Folder) => "move",
        Change::Open { .. } | Change::Make { .. } | Change::Symlink { .. } => "create",
        Change::Metadata { .. } => "change",
        Change::Remove { .. } => "remove",
        Change::Rename { .. } => "rename",
        Change::Link { .. } => "link",
    }
}
