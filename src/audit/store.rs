//! The chain's files in a state folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::cannot;
use super::head::{Head, Key, LockedHead, Position};
use super::{AuditError, Fault, Problem};
use crate::base::state::make_private_folder;

pub const LOG_FOLDER: &str = "audit";
pub const ARCHIVE_FOLDER: &str = "audit-archive";
pub const HEAD_FOLDER: &str = "audit-head";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub root: PathBuf,
    pub boot: Option<String>,
}

impl Store {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), boot: crate::sys::boot::id() }
    }

    pub fn log_folder(&self) -> PathBuf {
        self.root.join(LOG_FOLDER)
    }

    pub fn segment(&self, first_event: u64) -> PathBuf {
        self.log_folder().join(segment_name(first_event))
    }

    pub fn broken(&self, fault: Fault) -> AuditError {
        AuditError::Broken { fault, root: self.root.clone() }
    }

    /// Waits for the lock. Nothing stays open between two uses, so a fork inherits nothing and
    /// a file that was replaced is noticed.
    pub fn lock(&self, access: Access) -> Result<Result<LockedHead, Problem>, AuditError> {
        let folder = self.root.join(HEAD_FOLDER);
        let (path, key_path) = (folder.join("head"), folder.join("key"));
        let missing = |name| Ok(Err(Problem::Missing(format!("{HEAD_FOLDER}/{name}"))));
        let Some(file) = open_existing(&path, access)? else { return missing("head") };
        let Some(mut key_file) = open_existing(&key_path, Access::Read)? else {
            return missing("key");
        };
        let mut key = Key::default();
        match key_file.read_exact(&mut key) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                return Ok(Err(Problem::BadSignature));
            }
            result => result.map_err(cannot("read", &key_path))?,
        }
        lock(&file, access).map_err(cannot("lock", &path))?;
        Ok(Ok(LockedHead { file, path, key }))
    }

    /// No event was ever written here.
    pub fn is_unused(&self) -> Result<bool, AuditError> {
        let folder = self.root.join(HEAD_FOLDER);
        Ok(!folder.try_exists().map_err(cannot("look for", &folder))?
            && segments_in(&self.log_folder())?.is_empty())
    }

    /// The key and the head appear together or not at all, so the lack of one is never a crash.
    pub fn create_if_unused(&self) -> Result<(), AuditError> {
        let root = File::open(&self.root).map_err(cannot("open", &self.root))?;
        lock(&root, Access::Write).map_err(cannot("lock", &self.root))?;
        let created =
            self.is_unused().and_then(|unused| if unused { self.create() } else { Ok(()) });
        let _ = root.unlock();
        created
    }

    fn create(&self) -> Result<(), AuditError> {
        let mut key = Key::default();
        getrandom::fill(&mut key)?;
        let head = Head::at(Position::START, self.boot.clone()).sign(&key);
        let folder = self.root.join(HEAD_FOLDER);
        let draft = folder.with_extension("new");
        make_private_folder(&draft).map_err(cannot("create", &draft))?;
        write_durably(&draft.join("key"), &key)?;
        write_durably(&draft.join("head"), &head)?;
        sync_folder(&draft)?;
        fs::rename(&draft, &folder).map_err(cannot("create", &folder))
    }

    /// Opens a segment that has no event yet, and makes its name durable.
    pub fn create_segment(&self, first_event: u64) -> Result<File, AuditError> {
        let (folder, path) = (self.log_folder(), self.segment(first_event));
        make_private_folder(&folder).map_err(cannot("create", &folder))?;
        if first_event == 0 {
            // The head must be on the disk before any log is, and the state folder may be new.
            sync_folder(&self.root)?;
        }
        let file = private_file().read(true).open(&path).map_err(cannot("create", &path))?;
        sync_folder(&folder)?;
        Ok(file)
    }
}

pub fn segment_name(first_event: u64) -> String {
    format!("{first_event:016}.jsonl")
}

pub fn segment_number(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    name.strip_suffix(".jsonl")?.parse().ok().filter(|&number| segment_name(number) == name)
}

/// The index of each segment's first event, in order.
pub fn segments_in(folder: &Path) -> Result<Vec<u64>, AuditError> {
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.map_err(cannot("list", folder))?,
    };
    let mut segments = Vec::new();
    for entry in entries {
        segments.extend(segment_number(&entry.map_err(cannot("list", folder))?.path()));
    }
    segments.sort_unstable();
    Ok(segments)
}

pub fn open_existing(path: &Path, access: Access) -> Result<Option<File>, AuditError> {
    match File::options().read(true).write(access == Access::Write).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.map(Some).map_err(cannot("open", path)),
    }
}

pub fn lock(file: &File, access: Access) -> io::Result<()> {
    loop {
        match if access == Access::Write { file.lock() } else { file.lock_shared() } {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

pub fn write_durably(path: &Path, content: &[u8]) -> Result<(), AuditError> {
    let mut file = private_file().truncate(true).open(path).map_err(cannot("create", path))?;
    file.write_all(content).and_then(|()| file.sync_all()).map_err(cannot("write", path))
}

pub fn sync_folder(path: &Path) -> Result<(), AuditError> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(cannot("sync", path))
}

/// The start of a file that should be small.
pub fn read_text(path: &Path) -> Result<String, AuditError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(64 << 10).read_to_end(&mut bytes))
        .and_then(|_| crate::base::text::decode(&bytes).map(String::from).map_err(io::Error::other))
        .map_err(cannot("read", path))
}

/// A small JSON file that names its `format`.
pub fn read_json<T: DeserializeOwned>(
    path: &Path,
    what: &'static str,
    format: u32,
) -> Result<T, AuditError> {
    let text = read_text(path)?;
    let not_ours = |source| AuditError::NotOurs { path: path.to_owned(), what, source };
    let value: Value = serde_json::from_str(&text).map_err(not_ours)?;
    if value["format"].as_u64() > Some(format.into()) {
        return Err(AuditError::LaterFormat(path.to_owned()));
    }
    serde_json::from_value(value).map_err(not_ours)
}
