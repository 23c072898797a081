//! What git ignores, by the rules that a repository itself holds.

use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::glob::pattern::Case;

/// For a marker or pointer, and for all the ignore files on the way to a path together.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The outermost of `path` and its folders that is ignored. `read` gives a file's content.
pub fn first_ignored(
    top: &Path,
    git: &Path,
    path: &Path,
    is_folder: bool,
    read: impl Fn(&Path) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<Option<PathBuf>> {
    let mut rules = gix::ignore::Search::default();
    let excludes = read(&git.join("info/exclude"))?.unwrap_or_default();
    rules.add_patterns_buffer(&excludes, "exclude", None, Default::default())?;
    let (mut here, mut size) = (top.to_owned(), excludes.len());
    for name in path.strip_prefix(top).map_err(io::Error::other)? {
        let source = here.join(".gitignore");
        let patterns = read(&source)?.unwrap_or_default();
        size += patterns.len();
        if size > MAX_TEXT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        rules.add_patterns_buffer(&patterns, source, Some(top), Default::default())?;
        here.push(name);
        let (name, is_folder) = (relative(top, &here).as_bstr(), is_folder || here != path);
        let rule = rules.pattern_matching_relative_path(name, Some(is_folder), Case::Sensitive);
        if rule.is_some_and(|rule| !rule.pattern.is_negative()) {
            return Ok(Some(here));
        }
    }
    Ok(None)
}

pub fn relative<'a>(top: &Path, path: &'a Path) -> &'a [u8] {
    path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes()
}
