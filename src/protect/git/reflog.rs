//! Logins in git's reflogs. `git pull https://TOKEN@host/repository` writes its arguments there.
//!
//! A mask would stop every commit, since git must append to these files. So where the run may write
//! one, the login is overwritten in place.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nix::fcntl::OFlag;

use super::credentials::logins;
use super::layout::Repository;
use crate::base::entry::Kind;
use crate::base::text::{printable, shell_word};
use crate::base::walk::everything_in;
use crate::sys::files::open_without_links;

const MAX_BYTES: u64 = 64 << 20;
const BLANK: u8 = b'*';

/// The repository's reflogs that hold a login. Only `HEAD`'s is read, unless that has one.
pub fn with_logins(repository: &Repository) -> Vec<PathBuf> {
    let has_login = |path: &PathBuf| {
        let text = open(path, OFlag::O_RDONLY).and_then(|file| read(&file));
        text.is_ok_and(|text| unblanked(&text).next().is_some())
    };
    let head = repository.git_dir.join("logs/HEAD");
    if !has_login(&head) {
        return Vec::new();
    }
    let others = everything_in(&repository.common.join("logs/refs")).unwrap_or_default();
    let others = others.into_iter().filter(|(_, kind)| *kind == Kind::File).map(|(path, _)| path);
    // `HEAD`'s comes last, so that it keeps its login for as long as any other does.
    others.filter(has_login).chain([head]).collect()
}

/// Returns those that were changed. It stops at one that cannot be, and the rest stay hidden.
pub fn blank_logins(reflogs: &[PathBuf]) -> impl Iterator<Item = &Path> {
    reflogs.iter().map(PathBuf::as_path).take_while(|path| blank(path).is_ok())
}

/// For the user, who must know of each change.
pub fn notice(blanked: &[&Path]) -> Option<String> {
    let names = printable(Vec::from_iter(blanked.iter().map(shell_word)).join(" "));
    let text = format!("git had logged a URL with its login, which is now asterisks, in: {names}");
    (!blanked.is_empty()).then_some(text)
}

/// The length stays, so an entry that git appends meanwhile is safe.
fn blank(path: &Path) -> io::Result<()> {
    let file = open(path, OFlag::O_RDWR)?;
    // Its other name may lie outside the grants.
    if file.metadata()?.nlink() > 1 {
        return Err(io::ErrorKind::TooManyLinks.into());
    }
    unblanked(&read(&file)?)
        .try_for_each(|login| file.write_all_at(&vec![BLANK; login.len()], login.start as u64))
}

/// An earlier run may have left a link or a FIFO here.
fn open(path: &Path, access: OFlag) -> io::Result<File> {
    let file = File::from(open_without_links(path, access | OFlag::O_NONBLOCK)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(file.metadata()?.len().min(MAX_BYTES) as usize);
    file.take(MAX_BYTES).read_to_end(&mut text).map(|_| text)
}

fn unblanked(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let entries = text.lines_with_terminator().flat_map(move |line| {
        let offset = start;
        start += line.len();
        let found = logins(&line[..arguments_end(line).unwrap_or(0)]);
        found.map(move |login| offset + login.start..offset + login.end)
    });
    entries.filter(|login| text[login.clone()].iter().any(|byte| *byte != BLANK))
}

/// Where the arguments of the command end that made this entry, if it took a URL. What follows may be a
/// commit's subject, which the history holds anyway.
fn arguments_end(entry: &[u8]) -> Option<usize> {
    let tab = entry.find_byte(b'\t')?;
    let message = &entry[tab + 1..];
    if message.starts_with(b"clone: ") {
        return Some(entry.len());
    }
    let takes_url = message.starts_with(b"pull ") || message.starts_with(b"fetch ");
    takes_url.then(|| tab + 1 + message.find(": ").unwrap_or(message.len()))
}
