//! Calls that only look at a path. Without namespaces, they too must find the private file that a
//! path of the host's stands for: see [`crate::sandbox::linux::spellings`].
//!
//! The keeper answers the frequent ones itself. What only the caller can do, such as `chdir` and
//! `execve`, it makes again with the private path, and Landlock judges that as usual.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, readlinkat};
use nix::sys::stat::{Mode, lstat, stat};
use nix::unistd::{AccessFlags, faccessat};

use super::caller::Caller;
use super::calls::{Answer, Reply, done};
use super::files::open_name;
use super::resolve::{PathArgument, Resolver, Target, same_file};
use super::rewrite::Rewrite;
use crate::base::entry::{Entry, Kind};

/// As much of a script's first line as the kernel reads.
const FIRST_LINE_BYTES: u64 = 256;
/// A script with more arguments is left to the kernel.
const MAX_ARGUMENTS: u64 = 4096;

pub struct Private {
    pub entry: Entry,
    /// It may lead through links.
    pub path: OsString,
}

/// `None` if the kernel would find the same by itself.
pub fn find_private(
    caller: &Caller,
    argument: &PathArgument,
    follow: bool,
) -> nix::Result<Option<Private>> {
    // The links that a private cache is made of do not show as links.
    let in_cache = || {
        caller.redirects.counterpart(argument.path.as_ref()).filter(|_| !follow)?;
        Some((
            argument.path.clone().into(),
            PathArgument { path: argument.path.clone(), ..*argument },
        ))
    };
    let Some((host, private)) = caller.redirects.respell(caller, argument).or_else(in_cache) else {
        return Ok(None);
    };
    let Target::Named(entry) = Resolver::for_reading(caller).target(argument, follow)? else {
        return Ok(None);
    };
    let found = entry.stat.ok_or(Errno::ENOENT)?;
    // The private home folder shows grants through links.
    let leads_back = || readlinkat(entry.folder(), entry.name()).is_ok_and(|to| to == host);
    let is_hosts = if follow { stat(&host) } else { lstat(&host) }
        .is_ok_and(|hosts| same_file(&hosts, &found))
        || entry.kind() == Some(Kind::Link) && leads_back();
    // In /proc the keeper would see more than the caller.
    let is_private = !is_hosts && !entry.path().starts_with("/proc");
    Ok(is_private.then_some(Private { entry, path: private.path }))
}

pub fn access(caller: &Caller, argument: &PathArgument, mode: i32, flags: i32) -> Answer {
    let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    match find_private(caller, argument, follow)? {
        None => Ok(Reply::Continue),
        Some(Private { entry, .. }) if entry.kind() == Some(Kind::Link) => Ok(Reply::Value(0)),
        Some(Private { entry, .. }) => {
            let mode = AccessFlags::from_bits(mode).ok_or(Errno::EINVAL)?;
            done(faccessat(entry.folder(), entry.name(), mode, AtFlags::empty()))
        }
    }
}

pub fn read_link(caller: &Caller, argument: &PathArgument, into: u64, room: i32) -> Answer {
    let Some(Private { entry, .. }) = find_private(caller, argument, false)? else {
        return Ok(Reply::Continue);
    };
    let room = usize::try_from(room).ok().filter(|room| *room > 0).ok_or(Errno::EINVAL)?;
    let target = readlinkat(entry.folder(), entry.name())?;
    let text = &target.as_bytes()[..target.len().min(room)];
    caller.confirm()?;
    caller.write(into, text).map(|()| Reply::Value(text.len() as i64))
}

/// For any call whose path is the argument with this index.
pub fn redirect(caller: &Caller, index: usize, argument: &PathArgument, follow: bool) -> Answer {
    Ok(find_private(caller, argument, follow)?.map_or(Reply::Continue, |private| {
        Reply::Rewrite(Rewrite { index, path: private.path, words: Vec::new(), rest: Vec::new() })
    }))
}

/// `chdir`. A folder of a cache becomes the private one first, or what the caller then writes in
/// it would not be found by the same relative path.
pub fn enter(caller: &Caller, folder: &PathArgument) -> Answer {
    if caller.redirects.caches().next().is_some() {
        let _ = Resolver::new(caller).target(folder, true);
    }
    redirect(caller, 0, folder, true)
}

/// `execve`. The kernel would look for a script's interpreter on the host, so the scripts of a
/// Python environment in /tmp are given to theirs as the kernel would.
pub fn execute(caller: &Caller, program: &PathArgument) -> Answer {
    super::sccache::copy_entries_for(program.path.as_ref(), caller.redirects);
    let Some(Private { entry, path }) = find_private(caller, program, true)? else {
        return Ok(Reply::Continue);
    };
    let through_interpreter = || {
        let mut words = first_line(&entry)?;
        let spelled = PathArgument { base: libc::AT_FDCWD, path: words.first()?.clone() };
        let path = find_private(caller, &spelled, true).ok()??.path;
        words.push(program.path.clone());
        let at = |index| caller.longs(caller.argument(1).wrapping_add(8 * index)).ok();
        let mut rest = Vec::new();
        while rest.last() != Some(&0) {
            let [address] =
                at(rest.len() as u64).filter(|_| (rest.len() as u64) < MAX_ARGUMENTS)?;
            rest.push(address as u64);
        }
        // The script takes the place of the program's name.
        rest.drain(..usize::from(rest.len() > 1));
        Some(Rewrite { index: 0, path, words, rest })
    };
    let directly = || Rewrite { index: 0, path, words: Vec::new(), rest: Vec::new() };
    Ok(Reply::Rewrite(through_interpreter().unwrap_or_else(directly)))
}

/// An executable script's interpreter, and its one argument if it has any.
fn first_line(entry: &Entry) -> Option<Vec<OsString>> {
    entry.stat.filter(|it| Kind::of(it) == Kind::File && it.st_mode & libc::S_IXUSR != 0)?;
    let file = open_name(entry.folder(), entry.name(), OFlag::O_NONBLOCK, Mode::empty()).ok()?;
    let mut start = Vec::new();
    File::from(file).take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.lines().next()?.trim_ascii();
    let words = line.splitn(2, |byte| b" \t".contains(byte)).map(<[u8]>::trim_ascii);
    let words = Vec::from_iter(words.map(|word| OsStr::from_bytes(word).to_owned()));
    words.first().is_some_and(|it| Path::new(it).is_absolute()).then_some(words)
}
