//! Recognises a SQLite database, and whether a program has it open.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

use super::store::Store;
use crate::journal::sqlite::{MAGIC, main_file, members};
use crate::journal::tree;
use crate::journal::tree::Folder;
use crate::sys::lease::has_writer;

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

/// Whether a journal's path is part of a database, which may be gone or overwritten by now.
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
