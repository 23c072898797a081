//! A SQLite database and the files beside it, which make sense only together.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, FcntlArg, fcntl};
use nix::sys::stat::fstatat;

use super::node::Node;
use super::store::Store;
use super::tree::{self, Folder};
use crate::sys::lease::has_writer;
use crate::workspace::Entry;
use crate::workspace::paths::{bytes, from_bytes};

const SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];
const MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// A database's size is a multiple of this.
const SMALLEST_PAGE: u64 = 512;

/// The database that `path` would belong to, by its name alone.
pub fn main_file(path: &Path) -> &Path {
    let stem = SUFFIXES.iter().find_map(|suffix| bytes(path).strip_suffix(suffix.as_bytes()));
    stem.filter(|stem| !stem.ends_with(b"/")).map_or(path, from_bytes)
}

pub fn is_sibling(path: &Path) -> bool {
    main_file(path) != path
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
    let [_, log, ..] = members(entry.name().as_ref());
    fstatat(entry.folder(), &log, AtFlags::AT_SYMLINK_NOFOLLOW).ok().as_ref().map(Node::of)
}

pub fn has_header(mut content: impl Read) -> bool {
    let mut start = [0; MAGIC.len()];
    content.read_exact(&mut start).is_ok() && start == *MAGIC
}

/// `folder` holds `main`. An encrypted database has no header, but shows by what lies beside it.
pub fn is_database(folder: &Folder, main: &Path) -> bool {
    let file = |path: &Path| folder.file(path.file_name().unwrap_or_default());
    let has_log = || members(main)[1..3].iter().all(|sibling| file(sibling).is_ok());
    file(main).is_ok_and(|file| has_header(file) || has_log())
}

/// The same for a journal's path, where the database may be gone or overwritten.
pub fn belongs_to_one(store: &Store, path: &Path) -> bool {
    let (history, main) = (&store.history, main_file(path));
    let kept = history.before(main).and_then(|old| history.kept.get(&old.id));
    let had_log = || members(main)[1..3].iter().all(|member| history.before(member).is_some());
    history.databases.contains_key(main.as_os_str())
        || kept.is_some_and(|kept| store.contents.read(*kept).is_ok_and(has_header) || had_log())
        || matches!(Folder::holding(main), Ok(Some((folder, _))) if is_database(&folder, main))
}

/// A program that has the database open would go on with the replaced files, and with the new
/// ones by their names.
pub fn is_in_use(main: &Path) -> bool {
    let mut files = members(main).into_iter().filter_map(|member| tree::file(&member).ok());
    files.any(|file| has_writer(file.as_fd()) == Some(true) || is_locked(&file))
}

fn is_locked(file: &File) -> bool {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).is_ok()
        && lock.l_type != libc::F_UNLCK as libc::c_short
}
