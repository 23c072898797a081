//! What the command sees in place of each hidden file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::request::UnmaskedView;
use crate::base::paths::PathSet;

/// The name of [`Masks::exclude_file`] in the scratch folder.
pub const EXCLUDE_FILE: &str = "git-exclude";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shown {
    File { content: Vec<u8>, executable: bool },
    EmptyFolder,
}

impl Shown {
    pub fn is_file_with(&self, text: &[u8]) -> bool {
        matches!(self, Self::File { content, .. } if content == text)
    }
}

/// Where the shown content comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// It was made at launch: nothing, a notice, or the file without its secrets.
    Nowhere,
    /// Git's index.
    Index,
    /// The real file, a git config, without its credentials.
    Redaction,
    Given,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mask {
    pub shown: Shown,
    pub source: Source,
    /// A read of it is listed among the denials. Only for files in the grants.
    pub reported: bool,
}

/// Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Masks {
    pub(in crate::protect) all: Arc<BTreeMap<PathBuf, Mask>>,
    /// Links by which a secret was found. Without them the next run would not find it.
    pub(in crate::protect) links: Arc<PathSet>,
    /// Folders whose files are hidden one by one.
    pub(in crate::protect) folders: Arc<PathSet>,
    pub(super) excludes: Option<Arc<[u8]>>,
    /// The write grants that hold a masked file which the command may yet change.
    pub(super) changeable_grants: Vec<PathBuf>,
    /// Set once the masks are mounted.
    pub(in crate::protect) unmasked_view: Arc<OnceLock<UnmaskedView>>,
}

impl Masks {
    /// Shows `content` in place of the file at `path`, if there is one.
    pub fn add(&mut self, path: PathBuf, content: Vec<u8>) {
        self.insert(path, Shown::File { content, executable: false }, Source::Given);
    }

    pub(super) fn insert(&mut self, path: PathBuf, shown: Shown, source: Source) {
        self.put(path, Mask { shown, source, reported: false });
    }

    pub(in crate::protect) fn put(&mut self, path: PathBuf, mask: Mask) {
        Arc::make_mut(&mut self.all).insert(path, mask);
    }

    /// Some may lie outside every grant that the survey was told of.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all.keys().map(PathBuf::as_path)
    }

    /// What to show for a path that is free of links. All that lies in a hidden folder gives
    /// [`Shown::EmptyFolder`] too.
    pub fn shown(&self, path: &Path) -> Option<&Shown> {
        path.ancestors().find_map(|path| self.all.get(path)).map(|mask| &mask.shown)
    }

    /// The user's ignore patterns and the untracked masks, so that git never adds one.
    pub fn exclude_file(&self) -> Option<&[u8]> {
        self.excludes.as_deref()
    }
}
