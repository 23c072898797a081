//! The git library opens whatever stands at a name. A command can put a FIFO there, or a link to
//! an endless device, so each name is looked at first.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::config::MAX_BYTES;
use crate::base::paths::{from_bytes, read_regular};

/// Far more than `git clone --reference` makes. A loop of them ends here too.
const MAX_OBJECT_FOLDERS: usize = 32;

/// Whether opening this cannot wait, and reading it comes to an end.
pub fn is_plain(path: &Path) -> bool {
    fs::metadata(path).map_or(true, |found| found.is_file() || found.is_dir())
}

/// Whether that holds for the names with this prefix. A folder that cannot be listed may hold anything.
pub fn holds_plain_files(folder: &Path, prefix: &str) -> bool {
    let passes = |item: fs::DirEntry| {
        !item.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            || is_plain(&item.path())
    };
    match fs::read_dir(folder) {
        Ok(mut items) => items.all(|item| item.is_ok_and(passes)),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

/// A folder of objects and those that it borrows from, if their lists and packs are all plain.
pub fn object_folders(first: PathBuf) -> Option<Vec<PathBuf>> {
    let (mut waiting, mut folders) = (vec![first.clone()], Vec::new());
    while let Some(folder) = waiting.pop() {
        let list = folder.join("info/alternates");
        let text = if list.exists() { read_regular(&list, MAX_BYTES).ok()? } else { Vec::new() };
        for line in text.lines().filter(|line| !line.is_empty() && line[0] != b'#') {
            // Libraries differ on quoting, and on where a second list's paths start.
            if line[0] == b'"' || folder != first && line[0] != b'/' {
                return None;
            }
            waiting.push(folder.join(from_bytes(line)));
        }
        if folders.len() == MAX_OBJECT_FOLDERS || !holds_plain_files(&folder.join("pack"), "") {
            return None;
        }
        folders.push(folder);
    }
    Some(folders)
}
