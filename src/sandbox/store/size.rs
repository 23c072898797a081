//! The store's size limit. The supervisor measures after a run that changed the store, and a store
//! that is over the limit takes nothing new. Nothing is ever evicted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Store;
use crate::base::units::Bytes;

/// A store with fewer files is measured after every run that changed it.
const FEW_FILES: u32 = 1000;
/// A larger one waits this long for each file, which is about 1,000 times what measuring takes.
const PAUSE_PER_FILE: Duration = Duration::from_millis(3);

/// The `[home]` table of config.toml.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_size: Bytes,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_size: Bytes(20 << 30) }
    }
}

#[derive(Serialize, Deserialize)]
struct Measurement {
    bytes: u64,
    files: u32,
    time: SystemTime,
    /// Of the whole disk.
    free: u64,
}

impl Measurement {
    /// Also when the disk has lost enough room for the store to have passed the limit.
    fn is_outdated(&self, free: u64, limit: u64) -> bool {
        self.files < FEW_FILES
            || self.time.elapsed().ok().is_none_or(|age| age > PAUSE_PER_FILE * self.files)
            || self.bytes.saturating_add(self.free.saturating_sub(free)) > limit
    }
}

impl Store {
    pub(super) fn size_file(&self) -> PathBuf {
        self.folder.join("size")
    }

    fn last_measurement(&self) -> Option<Measurement> {
        postcard::from_bytes(&fs::read(self.size_file()).ok()?).ok()
    }

    pub fn limited_by(self, settings: &Settings) -> Self {
        let is_full = self.last_measurement().is_some_and(|last| last.bytes > settings.max_size.0);
        Self { is_full, ..self }
    }

    /// Bytes and files. On macOS the caches are clones, which take no room of their own.
    pub fn size(&self) -> (u64, u32) {
        let counts = |part: &PathBuf| cfg!(target_os = "linux") || *part != self.caches();
        let sizes = self.parts().into_iter().filter(counts).map(|part| disk_usage(&part));
        sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1.saturating_add(size.1)))
    }

    /// After a run that changed the store. Gives a line for the summary if it is over the limit.
    pub fn check_size(&self, settings: &Settings) -> Option<String> {
        let disk = nix::sys::statvfs::statvfs(&self.folder).ok()?;
        let (free, limit) =
            (disk.fragment_size().saturating_mul(disk.blocks_free() as _), settings.max_size);
        if self.last_measurement().is_some_and(|last| !last.is_outdated(free, limit.0)) {
            return None;
        }
        let (bytes, files) = self.size();
        let measurement = Measurement { bytes, files, time: SystemTime::now(), free };
        // If this is lost, the next run measures again.
        let _ = postcard::to_stdvec(&measurement).map(|record| fs::write(self.size_file(), record));
        (bytes > limit.0).then(|| {
            format!(
                "this workspace's private home folder and caches hold more than {limit}, so later \
                 runs can add nothing to them; empty them with `ari-supervise home clear`, or raise \
                 max_size under [home] in config.toml"
            )
        })
    }
}

/// The bytes on the disk and the number of files, at `path` and below. No link is followed.
pub fn disk_usage(path: &Path) -> (u64, u32) {
    let Ok(top) = path.symlink_metadata() else { return (0, 0) };
    let (mut bytes, mut files) = (top.blocks() * 512, 1u32);
    let mut pending = Vec::from_iter(top.is_dir().then(|| path.to_owned()));
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            (bytes, files) = (bytes + found.blocks() * 512, files.saturating_add(1));
            pending.extend(found.is_dir().then(|| entry.path()));
        }
    }
    (bytes, files)
}
