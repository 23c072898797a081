//! Which part of the plan a real path falls in.

use std::path::{Path, PathBuf};

use crate::base::paths::holds;
use crate::sandbox::linux::plan::Zone;

/// Longest path first.
pub struct Zones(Vec<(PathBuf, Zone)>);

impl Zones {
    pub fn new(mut zones: Vec<(PathBuf, Zone)>) -> Self {
        zones.sort_by_key(|(root, _)| std::cmp::Reverse(root.as_os_str().len()));
        Self(zones)
    }

    /// For a folder that has been added since the launch.
    pub fn set(&mut self, folder: &Path, zone: Zone) {
        self.0.retain(|(root, _)| root != folder);
        self.0.push((folder.to_owned(), zone));
        *self = Self::new(std::mem::take(&mut self.0));
    }

    /// The innermost zone that holds `path`, and its root.
    pub fn find(&self, path: &Path) -> (&Path, Zone) {
        let found = self.0.iter().find(|(root, _)| holds(root, path));
        found.map_or((Path::new("/"), Zone::Closed), |(root, zone)| (root, *zone))
    }

    pub fn of(&self, path: &Path) -> Zone {
        self.find(path).1
    }

    /// Zones are known by their paths, so no folder above one may move.
    pub fn is_anchor(&self, path: &Path) -> bool {
        self.0.iter().any(|(root, _)| holds(path, root))
    }

    pub fn supervised(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, zone)| *zone == Zone::Supervised).map(|(root, _)| &**root)
    }
}
