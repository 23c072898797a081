//! The names of a SQLite database's files, which make sense only together.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::node::Node;
use crate::base::entry::Entry;
use crate::base::paths::{bytes, from_bytes};

pub const MAGIC: &[u8; 16] = b"SQLite format 3\0";
const SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// A database's size is a multiple of this.
const SMALLEST_PAGE: u64 = 512;

/// The database that `path` would belong to, by its name alone.
pub fn main_file(path: &Path) -> &Path {
    let stem = SUFFIXES.iter().find_map(|suffix| bytes(path).strip_suffix(suffix.as_bytes()));
    stem.filter(|stem| !stem.ends_with(b"/")).map_or(path, from_bytes)
}

pub fn is_sibling(path: &Path) -> bool {
    bytes(main_file(path)).len() != bytes(path).len()
}

/// The database first.
pub fn members(main: &Path) -> [PathBuf; 4] {
    let named = |suffix| {
        let mut name = OsString::from(main);
        name.push(suffix);
        PathBuf::from(name)
    };
    ["", SUFFIXES[0], SUFFIXES[1], SUFFIXES[2]].map(named)
}

/// The `-wal` beside a file that may be a database. Its size alone rules out most files.
pub fn log_beside(entry: &Entry) -> Option<Node> {
    let is_paged = |node: &Node| node.size > 0 && node.size.is_multiple_of(SMALLEST_PAGE);
    entry.stat.as_ref().map(Node::of).filter(|node| node.is_file() && is_paged(node))?;
    find_log(entry)
}

/// Like [`log_beside`], but a database is also empty until its first checkpoint.
pub fn may_have_log(entry: &Entry) -> bool {
    let is_paged = entry.stat.is_some_and(|it| (it.st_size as u64).is_multiple_of(SMALLEST_PAGE));
    is_paged && find_log(entry).is_some()
}

fn find_log(entry: &Entry) -> Option<Node> {
    let [_, log, ..] = members(entry.name().as_ref());
    fstatat(entry.folder(), &log, AtFlags::AT_SYMLINK_NOFOLLOW).ok().as_ref().map(Node::of)
}
