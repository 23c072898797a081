//! The keeper's view of build output. `undo::rebuildable::is_proven` decides which folders qualify.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use super::log::Record;
use crate::base::paths::holds;

pub const CACHE_TAG: &str = "CACHEDIR.TAG";
/// Bounds the keeper's memory.
const MAX_COUNTED: usize = 1 << 20;

/// A cheap first look, so that the keeper asks about few folders.
pub fn is_candidate(folder: &Path) -> bool {
    folder.join(CACHE_TAG).symlink_metadata().is_ok()
}

/// Counts the paths that the command changes in each such folder.
#[derive(Default)]
pub struct Tally(HashMap<OsString, HashSet<u64>>);

impl Tally {
    /// Now and then gives a record, so that a kill leaves a count of the right size.
    pub fn count(&mut self, folders: &HashSet<OsString>, path: &Path) -> Option<Record> {
        let folder = folders.iter().find(|folder| holds(folder.as_ref(), path))?;
        let seen = self.0.entry(folder.clone()).or_default();
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(path.as_os_str());
        (seen.len() < MAX_COUNTED && seen.insert(hash) && seen.len().is_power_of_two())
            .then(|| Record::Built(folder.clone(), seen.len() as u64))
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().map(|(folder, seen)| Record::Built(folder.clone(), seen.len() as u64))
    }
}
