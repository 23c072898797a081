//! Secondary groups and access lists in a user namespace, which an ordinary user can give only one
//! user and one group.
//!
//! The supervisor makes a change that names another id. But the command reads every other group as
//! the overflow id, and every other id in an access list as -1. So when it passes those back, it is
//! copying them from some original: a file that it has open, the one at the same place in a tree
//! that it is copying, or the one that its draft replaces.

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, fstat};
use nix::unistd::{Gid, Pid, Uid, chown, getegid, geteuid};

use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::files::open_existing;
use super::ids::{Acl, IdChange};
use super::resolve::{entry_at, same_file, through_proc};
use super::tree::ids_in;
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Entry, Kind};
use crate::keeper::channel::Channel;
use crate::sys::attributes;

/// In a call, "leave as it is". In an access list, an id that the namespace lacks.
const NO_ID: u32 = u32::MAX;
/// The tags of an access list's entries for a named user and a named group.
const NAMED_ENTRIES: [u8; 2] = [0x02, 0x08];

/// Shared, since it is used in the middle of [`super::changes::Changes::make`].
#[derive(Clone)]
pub struct Groups(Arc<Mutex<Known>>);

pub struct Known {
    channel: Arc<Channel>,
    /// The user's supplementary groups, as they are outside.
    real: Vec<u32>,
    /// Files that were to get the group of an unknown original, by device and inode. Each comes with
    /// its path, unless that original is another user's, whose group a copy seldom gets outside.
    unresolved: HashMap<(u64, u64), Option<PathBuf>>,
    /// The last file whose original was found, and that original. It shows which tree the thread copies.
    last_copy: Option<(Pid, PathBuf, PathBuf)>,
}

impl Groups {
    pub fn new(channel: Arc<Channel>, real: &[Gid]) -> Self {
        let real = real.iter().map(|id| id.as_raw()).collect();
        Self(Arc::new(Mutex::new(Known {
            channel,
            real,
            unresolved: HashMap::new(),
            last_copy: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    /// `getgroups`, so that `id` names them.
    pub fn list(&self, caller: &Caller) -> Answer {
        match usize::try_from(caller.int(0)) {
            Ok(0) => {}
            Ok(room) if room >= self.real.len() => {
                caller.confirm()?;
                let bytes: Vec<u8> = self.real.iter().flat_map(|id| id.to_ne_bytes()).collect();
                caller.write(caller.argument(1), &bytes)?;
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(Reply::Value(self.real.len() as i64))
    }

    /// For a `chown` that the namespace has called invalid.
    pub fn set_owner(
        &mut self,
        caller: &Caller,
        file: BorrowedFd<'_>,
        user: u32,
        group: u32,
    ) -> nix::Result<()> {
        let stat = fstat(file)?;
        let id = (stat.st_dev, stat.st_ino);
        let is_own = [NO_ID, geteuid().as_raw()].contains(&user);
        if group != overflow_group() && is_own {
            return IdChange::Group(group).request(&self.channel, file, None);
        }
        if self.real.iter().all(|own| *own == getegid().as_raw()) {
            return if is_own && stat.st_gid == group { Ok(()) } else { Err(Errno::EPERM) };
        }
        if !is_own {
            self.unresolved.insert(id, None);
            return Err(Errno::EPERM);
        }
        let fits = |other: &OwnedFd| {
            fstat(other)
                .is_ok_and(|other| other.st_gid == group && Kind::of(&other) == Kind::of(&stat))
        };
        let path = path_of(file);
        match self.originals(caller, &stat, &path).find(fits) {
            Some(original) => {
                self.unresolved.remove(&id);
                self.last_copy = Some((caller.call.thread, path, path_of(original.as_fd())));
                self.copy_group(original.as_fd(), file)
            }
            None if stat.st_gid == group => Ok(()),
            None => {
                self.unresolved.entry(id).or_insert(Some(path));
                Err(Errno::EPERM)
            }
        }
    }

    /// The files that the caller may be copying to `path`, the likeliest first.
    fn originals(
        &self,
        caller: &Caller,
        stat: &FileStat,
        path: &Path,
    ) -> impl Iterator<Item = OwnedFd> + use<> {
        let in_tree = self.last_copy.as_ref().and_then(|(thread, copy, original)| {
            let pairs = copy.ancestors().zip(original.ancestors());
            let mut roots = pairs.skip_while(|(one, other)| one.file_name() == other.file_name());
            let (to, from) = roots.next().filter(|_| *thread == caller.call.thread)?;
            let same_place: PathBuf = from.iter().chain(path.strip_prefix(to).ok()?).collect();
            locate(&entry_at(&same_place).ok()?).ok()
        });
        Vec::from_iter(open_files(caller, stat).chain(in_tree)).into_iter()
    }

    /// At the run's end. Programs that copy a group pass over a failure without a word.
    pub fn denials(&self) -> impl Iterator<Item = Denial> {
        let reason = "the sandbox shows all secondary groups as one; name the group, with chgrp";
        let paths =
            self.unresolved.values().flatten().filter(|path| path.symlink_metadata().is_ok());
        paths.map(move |path| Denial::new(Guarantee::Files, "copy a group to", path, reason))
    }

    /// Before `draft` is renamed over `replaced`, which is then the original that was not known.
    pub fn before_rename(&mut self, draft: &Entry, replaced: &Entry) {
        if let Some((new, old)) = draft.stat.zip(replaced.stat)
            && self.unresolved.remove(&(new.st_dev, new.st_ino)).is_some()
            && old.st_gid == overflow_group()
            && let (Ok(draft), Ok(replaced)) = (locate(draft), locate(replaced))
        {
            // The command has been told that it failed.
            let _ = self.copy_group(replaced.as_fd(), draft.as_fd());
        }
    }

    pub fn copy_group(&self, original: BorrowedFd<'_>, file: BorrowedFd<'_>) -> nix::Result<()> {
        match chown(&through_proc(file), None::<Uid>, Some(fstat(original)?.st_gid.into())) {
            Err(Errno::EINVAL) => {
                IdChange::GroupOfOriginal.request(&self.channel, file, Some(original))
            }
            result => result,
        }
    }

    /// For a `setxattr` that the namespace has called invalid.
    pub fn set_attribute(
        &self,
        caller: &Caller,
        file: BorrowedFd<'_>,
        name: &CStr,
        value: &[u8],
    ) -> nix::Result<()> {
        let (acl, wanted) = (Acl::in_attribute(name).ok_or(Errno::EINVAL)?, entries(value));
        let is_unknown = |entry: &[u8; 8]| {
            NAMED_ENTRIES.contains(&entry[0]) && entry.ends_with(&NO_ID.to_le_bytes())
        };
        if !wanted.iter().any(is_unknown) {
            return IdChange::Acl(acl, value.into()).request(&self.channel, file, None);
        }
        let fits = |other: &OwnedFd| {
            attributes::get(&through_proc(other.as_fd()), name)
                .is_ok_and(|its| entries(&its) == wanted)
        };
        let itself = file.try_clone_to_owned();
        let original = self
            .originals(caller, &fstat(file)?, &path_of(file))
            .chain(itself)
            .find(fits)
            .ok_or(Errno::EINVAL)?;
        IdChange::AclOfOriginal(acl).request(&self.channel, file, Some(original.as_fd()))
    }

    pub fn copy_acl(
        &self,
        acl: Acl,
        original: BorrowedFd<'_>,
        file: BorrowedFd<'_>,
    ) -> nix::Result<()> {
        IdChange::AclOfOriginal(acl).request(&self.channel, file, Some(original))
    }
}

/// The caller's open files but for `except` and its standard streams, from the highest descriptor
/// down, which is mostly the newest first.
fn open_files(caller: &Caller, except: &FileStat) -> impl Iterator<Item = OwnedFd> {
    let mut numbers = ids_in(&format!("/proc/{}/fd", caller.call.thread));
    numbers.sort();
    let numbers = numbers.into_iter().rev().map(|number| number.as_raw());
    let files = numbers
        .filter(|number| *number > libc::STDERR_FILENO)
        .flat_map(|number| caller.locate(number));
    files.filter(|file| fstat(file).is_ok_and(|stat| !same_file(&stat, except)))
}

/// Sorted, since a library may reorder entries whose ids it cannot tell apart.
fn entries(acl: &[u8]) -> Vec<[u8; 8]> {
    let mut entries = acl.get(4..).unwrap_or_default().as_chunks().0.to_vec();
    entries.sort();
    entries
}

pub fn locate(entry: &Entry) -> nix::Result<OwnedFd> {
    open_existing(entry, OFlag::O_PATH | OFlag::O_NOFOLLOW)
}

fn path_of(file: BorrowedFd<'_>) -> PathBuf {
    through_proc(file).read_link().unwrap_or_default()
}

fn overflow_group() -> u32 {
    let text = std::fs::read_to_string("/proc/sys/kernel/overflowgid").unwrap_or_default();
    text.trim().parse().unwrap_or(65534)
}
