//! Reading, listing, writing and deleting. A path is resolved inside the workspace, then opened a
//! component at a time with no link followed, so a link swapped in since leads nowhere.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use serde_json::{Value, json};

use super::Done;

const MAX_READ_BYTES: u64 = 512 << 10;
const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW);

/// Bytes go only to a caller that expects them: another would take their base64 for the text.
pub fn read(path: &Path, as_bytes: bool) -> Done {
    let mut bytes = Vec::new();
    open_file(path, OFlag::O_RDONLY)?.take(MAX_READ_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_READ_BYTES {
        return Err("it is larger than 512 KiB; declare a tool that reads a part of it".into());
    }
    if !as_bytes && str::from_utf8(&bytes).is_err() {
        return Err("it is not UTF-8 text; ask for the encoding \"base64\"".into());
    }
    Ok(io::stdout().write_all(&bytes)?)
}

pub fn list(path: &Path) -> Done {
    let mut entries = Vec::new();
    for entry in Dir::from_fd(open_folder(&resolve(path)?, false)?)? {
        let entry = entry?;
        let kind = match entry.file_type() {
            Some(Type::File) => "file",
            Some(Type::Directory) => "directory",
            Some(Type::Symlink) => "link",
            _ => "other",
        };
        entries.push((entry.file_name().to_string_lossy().into_owned(), kind));
    }
    entries.retain(|(name, _)| name != "." && name != "..");
    entries.sort();
    let entries = entries.iter().map(|(name, kind)| json!({"name": name, "type": kind}));
    Ok(write!(io::stdout(), "{}", entries.collect::<Value>())?)
}

pub fn write(path: &Path, content: &[u8]) -> Done {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC;
    Ok(open_file(path, flags)?.write_all(content)?)
}

/// A link is removed itself, not what it leads to.
pub fn delete(path: &Path) -> Done {
    let (folder, name) = split(path)?;
    let folder = open_folder(&resolve(&folder)?, false)?;
    let remove = |flag| unlinkat(&folder, &*name, flag).map_err(io::Error::from);
    match remove(UnlinkatFlags::NoRemoveDir) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            Ok(remove(UnlinkatFlags::RemoveDir)?)
        }
        removed => Ok(removed?),
    }
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    crate::tools::paths::inside(&std::env::current_dir()?, path)?
        .ok_or_else(|| io::Error::other("it leads out of the workspace"))
}

fn split(path: &Path) -> io::Result<(PathBuf, OsString)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
    Ok((folder.to_owned(), name.to_owned()))
}

fn open_folder(resolved: &Path, create: bool) -> io::Result<OwnedFd> {
    let mut folder = open(".", FOLDER, Mode::empty())?;
    for name in resolved {
        folder = match openat(&folder, name, FOLDER, Mode::empty()) {
            Err(Errno::ENOENT) if create => {
                match mkdirat(&folder, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => openat(&folder, name, FOLDER, Mode::empty())?,
                    Err(errno) => return Err(errno.into()),
                }
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

fn open_file(path: &Path, flags: OFlag) -> io::Result<File> {
    let (folder, name) = split(&resolve(path)?)?;
    let folder = open_folder(&folder, flags.contains(OFlag::O_CREAT))?;
    // A FIFO would keep the open waiting.
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file = File::from(openat(&folder, &*name, flags, Mode::from_bits_truncate(0o666))?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}
