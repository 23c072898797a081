//! Private folders that are real ones: made for a run, and removed after it.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{ApplyError, Step};

/// Among the run's own files: the folders of the tools' launchers, and of the shell's start-up files.
pub const LAUNCHERS: &str = "launchers";
pub const STARTUP_COPIES: &str = "startup-copies";

/// The mode of a file that is made for the run. A change to a start-up file's copy would be lost.
pub fn mode_of(path: &Path) -> u32 {
    match path.parent() {
        Some(folder) if folder.iter().any(|name| name == STARTUP_COPIES) => 0o400,
        Some(folder) if folder.ends_with(LAUNCHERS) => 0o700,
        _ => 0o600,
    }
}

/// The folder that holds all private ones. Dropping this removes it.
pub struct PrivateRoot(PathBuf);

impl PrivateRoot {
    /// Fails if the name is taken, since anyone may write in /tmp.
    pub fn create(root: &Path) -> Result<Self, ApplyError> {
        DirBuilder::new().mode(0o700).create(root).step_on("make the private folder", root)?;
        Ok(Self(root.to_owned()))
    }
}

impl Drop for PrivateRoot {
    fn drop(&mut self) {
        clear(&self.0);
    }
}

/// Removes all that it can. Call only when no process of the command is left.
pub fn clear(folder: &Path) {
    if fs::remove_dir_all(folder)
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    {
        open_up(folder);
        let _ = fs::remove_dir_all(folder);
    }
}

/// Go and others leave read-only folders behind.
fn open_up(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        folders.extend(subfolders(&folder));
    }
}

pub fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// Where `path` is after the first of the moves, each from a folder to another, that takes it along.
pub(super) fn moved(moves: &[(PathBuf, PathBuf)], path: &Path) -> Option<PathBuf> {
    moves
        .iter()
        .find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?).components().collect()))
}

/// A file name that stands for a cache's path.
pub fn cache_name(cache: &Path) -> String {
    use sha2::Digest;
    hex::encode(&sha2::Sha256::digest(cache.as_os_str().as_encoded_bytes())[..8])
}
