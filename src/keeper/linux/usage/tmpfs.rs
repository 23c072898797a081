//! Without namespaces the private folders lie in one of the host's, which may be in memory.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

/// What is in use on the whole tmpfs that holds `root`, which is quick to ask. 0 on a disk.
pub fn at_most(root: &Path) -> u64 {
    let space = statfs(root).ok().filter(|space| space.filesystem_type() == TMPFS_MAGIC);
    space.map_or(0, |space| (space.blocks() - space.blocks_free()) * space.block_size() as u64)
}

/// What the files below `root` take. A folder that cannot be listed could hide any amount.
pub fn exactly(root: &Path) -> u64 {
    match at_most(root) {
        0 => 0,
        whole => sum(root).unwrap_or(whole),
    }
}

fn sum(root: &Path) -> io::Result<u64> {
    let (mut folders, mut seen, mut bytes) = (vec![PathBuf::from(root)], HashSet::new(), 0);
    while let Some(folder) = folders.pop() {
        for item in unless_gone(folder.read_dir())?.into_iter().flatten() {
            let Some(item) = unless_gone(item)? else { break };
            match unless_gone(item.metadata())? {
                Some(found) if found.is_dir() => folders.push(item.path()),
                Some(found) if seen.insert(found.ino()) => bytes += found.blocks() * 512,
                _ => {}
            }
        }
    }
    Ok(bytes)
}

/// The command goes on moving and removing files during the walk.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
