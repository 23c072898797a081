//! What mounts do elsewhere: without namespaces, some changes are made in a private folder instead.
//!
//! A private cache starts as a folder of links to the host's. A change below one of those links
//! turns each folder on the way into a real one, again full of links, and copies the file. What
//! a run removes is noted, so that it is not linked again.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, readlinkat, renameat2};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::caller::Caller;
use super::files::{open_existing, open_name};
use super::resolve::{PathArgument, entry_at, through_proc};
use super::unpacked;
use crate::base::entry::{Change, Entry, Kind};
use crate::base::paths::{bytes, holds, is_within, moved};
use crate::sandbox::linux::layout::{Redirect, RedirectKind};
use crate::sandbox::linux::spellings::Spellings;
use crate::sandbox::private::cache_name;
use crate::sys::files::open_without_links;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Make, move or remove the name.
    Name,
    /// Change the file itself.
    Content,
}

#[derive(Default)]
pub struct Redirects {
    pub all: Vec<Redirect>,
    pub spellings: Spellings,
    /// The hidden files in the caches, which must never be copied.
    pub hidden: Vec<PathBuf>,
    /// A write grant is the real thing, wherever it lies.
    pub grants: Vec<PathBuf>,
    pub copied_for_sccache: OnceLock<()>,
}

impl Redirects {
    /// If the argument names a path of the host's that stands for a private one, gives both.
    pub fn respell(
        &self,
        caller: &Caller,
        argument: &PathArgument,
    ) -> Option<(PathBuf, PathArgument)> {
        let spelled = Path::new(&argument.path);
        let first =
            spelled.iter().find(|name| *name != ".").filter(|_| !self.spellings.is_empty())?;
        let host: PathBuf = match first.as_encoded_bytes() {
            b"/" => spelled.components().collect(),
            // The real home folder is the one such place that a process can be in.
            [b'.', second, ..] if *second != b'.' => {
                Path::new(&caller.hint(argument.base).ok()?).join(spelled).components().collect()
            }
            _ => return None,
        };
        let mut path = self.spellings.private(&host)?.into_os_string();
        let ending = ["/", "/."].into_iter().find(|it| bytes(spelled).ends_with(it.as_bytes()));
        path.extend(ending.map(OsStr::new));
        Some((host, PathArgument { base: libc::AT_FDCWD, path }))
    }

    /// The host's path for one in a private cache.
    pub fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        let cache = self.caches().find(|cache| holds(&cache.to, path))?;
        Some(moved(path, &cache.to, &cache.from))
    }

    /// The entry to act on in place of `entry`.
    pub fn apply(&self, entry: Entry, purpose: Purpose) -> nix::Result<Entry> {
        // A cache's link passes for the host's file, or `realpath` would lead now here and now there.
        let is_link = entry.kind() == Some(Kind::Link);
        let entry = match is_link.then(|| self.counterpart(entry.path())).flatten() {
            Some(host) if leads_to(entry.folder(), entry.name(), &host) => match entry_at(&host) {
                Ok(original) if original.stat.is_some() => original,
                _ => entry,
            },
            _ => entry,
        };
        let path = entry.path();
        if purpose == Purpose::Content && is_within(path, &self.hidden) {
            return Err(Errno::EACCES);
        }
        let applies = |redirect: &&Redirect| match redirect.kind {
            _ if !holds(&redirect.from, path) => false,
            RedirectKind::NewNames => path.parent() == Some(&redirect.from) && entry.stat.is_none(),
            RedirectKind::Cache => purpose != Purpose::Read,
        };
        let is_granted = || self.grants.iter().any(|grant| path.starts_with(grant));
        let Some(redirect) = self.all.iter().find(applies).filter(|_| !is_granted()) else {
            return Ok(entry);
        };
        let rest = path.strip_prefix(&redirect.from).map_err(|_| Errno::EINVAL)?;
        let (mut host, mut private) = (redirect.from.clone(), redirect.to.clone());
        for name in rest {
            host.push(name);
            private.push(name);
            let is_empty_folder =
                || entry.kind() == Some(Kind::Folder) && names_in(&host).is_empty();
            if redirect.kind == RedirectKind::Cache
                && (host != path || purpose == Purpose::Content || is_empty_folder())
            {
                let own = entry_at(&private)?;
                if own.stat.is_some() || !is_removed(redirect, &host) {
                    make_own(&host, &own)?;
                }
            }
        }
        entry_at(&private)
    }

    /// Whether a file of this name is a draft beside a granted file, which only the keeper finds.
    pub fn is_draft(&self, path: &Path) -> bool {
        let mut beside = self.all.iter().filter(|redirect| redirect.kind == RedirectKind::NewNames);
        beside.any(|redirect| path.parent() == Some(&redirect.to))
    }

    pub fn has_drafts(&self) -> bool {
        self.all.iter().any(|redirect| redirect.kind == RedirectKind::NewNames)
    }

    pub fn caches(&self) -> impl Iterator<Item = &Redirect> {
        self.all.iter().filter(|redirect| redirect.kind == RedirectKind::Cache)
    }

    /// After a change in a private folder.
    pub fn note_removal(&self, change: &Change) {
        let (Change::Remove { entry } | Change::Rename { from: entry, .. }) = *change else {
            return;
        };
        for redirect in self.caches() {
            let Ok(rest) = entry.path().strip_prefix(&redirect.to) else { continue };
            let host = redirect.from.join(rest);
            if host.symlink_metadata().is_ok()
                && let Ok(notes) = entry_at(&removals(redirect))
            {
                let _ = mkdirat(notes.folder(), notes.name(), Mode::S_IRWXU);
                let note = entry_at(&notes.path().join(cache_name(&host)));
                let _ = note.and_then(|note| symlinkat(&host, note.folder(), note.name()));
            }
        }
    }

    /// Brings each private cache in step with what the host has fetched since the last run.
    pub fn refresh_caches(&self) {
        let mut pending =
            Vec::from_iter(self.caches().map(|it| (it, it.from.clone(), it.to.clone())));
        while let Some((redirect, host, private)) = pending.pop() {
            let mut missing = names_in(&host);
            // An earlier run may have left anything here, so no link is followed.
            let opened = (!missing.is_empty())
                .then(|| open_without_links(&private, OFlag::O_PATH | OFlag::O_DIRECTORY));
            let Some(Ok(folder)) = opened else { continue };
            if unpacked::holds_packages(&host) {
                let changed = fs::metadata(&private).and_then(|found| found.modified());
                changed
                    .into_iter()
                    .for_each(|since| unpacked::mirror(&host, folder.as_fd(), since));
                continue;
            }
            for item in fs::read_dir(through_proc(folder.as_fd())).into_iter().flatten().flatten() {
                let (name, is_folder) =
                    (item.file_name(), item.file_type().is_ok_and(|kind| kind.is_dir()));
                match missing.remove(&name) {
                    true if is_folder && !is_removed(redirect, &host.join(&name)) => {
                        pending.push((redirect, host.join(&name), private.join(&name)))
                    }
                    false if leads_to(folder.as_fd(), &name, &host.join(&name)) => {
                        let _ = unlinkat(&folder, &*name, UnlinkatFlags::NoRemoveDir);
                    }
                    _ => {}
                }
            }
            missing.retain(|name| !is_removed(redirect, &host.join(name)));
            // A link that is missing only costs a download.
            missing.iter().for_each(|name| _ = symlinkat(&host.join(name), &folder, &**name));
        }
    }
}

/// Holds a note for each of the host's names that a run has removed from this cache.
fn removals(cache: &Redirect) -> PathBuf {
    cache.to.with_extension("removed")
}

fn is_removed(cache: &Redirect, host: &Path) -> bool {
    removals(cache).join(cache_name(host)).is_symlink()
}

/// If `private` is still the link to `host`, puts a folder of links or a copy in its place.
fn make_own(host: &Path, private: &Entry) -> nix::Result<()> {
    let (folder, name) = (private.folder(), private.name());
    if private.stat.is_some() && !leads_to(folder, name, host) {
        return Ok(());
    }
    let Ok(original) = entry_at(host) else { return Ok(()) };
    let draft = format!(".ari-supervise-{}", std::process::id());
    match original.kind() {
        Some(Kind::Folder) => {
            mkdirat(folder, &*draft, Mode::S_IRWXU)?;
            let inside = open_name(
                folder,
                draft.as_ref(),
                OFlag::O_PATH | OFlag::O_DIRECTORY,
                Mode::empty(),
            )?;
            if unpacked::holds_packages(host) {
                unpacked::mirror(host, inside.as_fd(), SystemTime::UNIX_EPOCH);
            } else {
                let link = |name: &OsString| symlinkat(&host.join(name), &inside, &**name);
                names_in(host).iter().try_for_each(link)?;
            }
        }
        Some(Kind::File) => {
            let mut source = File::from(open_existing(&original, OFlag::O_RDONLY)?);
            let mode =
                Mode::from_bits_truncate(original.stat.map_or(0, |stat| stat.st_mode & 0o777));
            let copy = open_name(
                folder,
                draft.as_ref(),
                OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
                mode,
            )?;
            std::io::copy(&mut source, &mut File::from(copy)).map_err(super::errno)?;
        }
        _ => return Ok(()),
    }
    // In one step, so that a reader never finds the name missing.
    let how = if private.stat.is_some() {
        RenameFlags::RENAME_EXCHANGE
    } else {
        RenameFlags::RENAME_NOREPLACE
    };
    renameat2(folder, &*draft, folder, name, how)?;
    let _ = unlinkat(folder, &*draft, UnlinkatFlags::NoRemoveDir);
    Ok(())
}

fn leads_to(folder: BorrowedFd<'_>, name: &OsStr, host: &Path) -> bool {
    readlinkat(folder, name).is_ok_and(|target| target == host)
}

fn names_in(folder: &Path) -> HashSet<OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.file_name()).collect()
}
