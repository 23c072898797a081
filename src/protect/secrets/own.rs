//! Files that only runs have written. They hold nothing that a run did not know, so they stay
//! visible until the host changes them.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::atomic;
use crate::base::atomic::Durability;
use crate::base::files::Files;
use crate::base::paths::read_regular;
use crate::base::stamp::Stamp;

/// The oldest beyond these are forgotten, and so hidden.
const MAX_REMEMBERED: usize = 8192;
/// A larger file is known by its inode alone.
const MAX_VERSION_BYTES: u64 = 256 << 10;

/// The stamp by which the file at `path` is known again after `undo`, if it is still as `found`.
pub(super) fn version(path: &Path, found: &Metadata) -> Option<Stamp> {
    let content = read_regular(path, MAX_VERSION_BYTES).ok()?;
    (Stamp::of_content_at(path)? == Stamp::of_content(found))
        .then(|| Stamp::of_version(path, &content))
}

fn record(files: &Files) -> PathBuf {
    crate::base::state::workspace_folder(&files.state, &files.workspace).join("own-secrets")
}

/// A damaged record counts as empty, which hides more.
pub(super) fn remembered(files: &Files) -> Vec<Stamp> {
    let bytes = read_regular(&record(files), 1 << 20).unwrap_or_default();
    postcard::from_bytes(&bytes).unwrap_or_default()
}

/// What such a run wrote may be a copy of it.
fn was_shown_a_secret(files: &Files) -> bool {
    let unnamed = Files { named_read: Vec::new(), ..files.clone() };
    files.named_read.iter().any(|path| super::is_secret(&unnamed, path))
}

/// Adds what a run has written to the workspace's record.
pub fn remember_own_files(files: &Files, written: &[Stamp]) -> io::Result<()> {
    if written.is_empty() || was_shown_a_secret(files) {
        return Ok(());
    }
    let all = [&remembered(files)[..], written].concat();
    let newest = &all[all.len().saturating_sub(MAX_REMEMBERED)..];
    let bytes = postcard::to_stdvec(newest).map_err(io::Error::other)?;
    atomic::write(&record(files), bytes, Durability::Kill)
}
