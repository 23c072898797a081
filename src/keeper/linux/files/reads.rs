//! Without namespaces, a secret file in a grant can only be hidden if no open of a file is
//! continued: the caller could swap the path for the secret's. So the keeper opens for reading too.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{FileStat, Mode, fchmod};

use super::FileCalls;
use super::keeper_entries::public_content;
use super::open::{hand_over, open_existing, reopen_later};
use crate::base::entry::Kind;
use crate::base::paths::{bytes, file_name, from_bytes};
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply};
use crate::keeper::linux::lookups::{find_private, redirect};
use crate::keeper::linux::resolve::{
    PathArgument, Resolver, Target, is_keeper, same_file, through_proc,
};
use crate::sandbox::linux::plan::Zone;
use crate::sys::stat::record;

/// How many stand-ins stay open.
const MAX_SERVED: usize = 32;

/// The stand-ins that were last asked for, so that a `stat` and the open after it meet one file.
#[derive(Default)]
pub struct Served(Vec<(FileStat, Vec<u8>, OwnedFd)>);

impl Served {
    fn file(&mut self, content: Vec<u8>, real: &FileStat) -> nix::Result<BorrowedFd<'_>> {
        let known =
            self.0.iter().position(|(stat, shown, _)| same_file(stat, real) && *shown == content);
        let entry = match known {
            Some(index) => self.0.remove(index),
            None => {
                let file = sealed_file(&content, real).map_err(crate::keeper::linux::errno)?;
                (*real, content, file)
            }
        };
        self.0.truncate(MAX_SERVED - 1);
        self.0.insert(0, entry);
        Ok(self.0[0].2.as_fd())
    }

    /// Answers an open of the file that `real` describes with one that holds `content`.
    fn open(&mut self, content: Vec<u8>, real: &FileStat, flags: OFlag) -> Answer {
        let served = through_proc(self.file(content, real)?);
        Ok(hand_over(nix::fcntl::open(&served, OFlag::O_CLOEXEC, Mode::empty())?, flags))
    }
}

impl FileCalls {
    /// The keeper's own Landlock domain reads no more than the command's, and decides the rest.
    pub fn open_for_reading(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        flags: OFlag,
    ) -> Answer {
        let mut resolver = Resolver::for_reading(caller);
        if flags.contains(OFlag::O_CREAT) && argument.has_name() && argument.ends_in_slash() {
            return resolver.entry(argument).and(Err(Errno::EISDIR));
        }
        let target = resolver.target(argument, !flags.contains(OFlag::O_NOFOLLOW))?;
        let (path, stat) = target.path_and_stat()?;
        let changing = OFlag::O_CREAT | OFlag::O_TRUNC;
        match Kind::of(&stat) {
            _ if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => return Err(Errno::EEXIST),
            Kind::Folder if flags.intersects(changing) => return Err(Errno::EISDIR),
            Kind::File if flags.contains(OFlag::O_TRUNC) => return Err(Errno::EACCES),
            _ => {}
        }
        let flags = flags.difference(changing);
        let in_proc =
            bytes(path).strip_prefix(b"/proc/").and_then(|it| from_bytes(it).iter().next());
        if self.changes.zones().of(path) == Zone::State {
            return Err(Errno::EACCES);
        }
        if in_proc.is_some_and(|owner| is_keeper(caller.processes, owner)) {
            let Target::Named(entry) = &target else { return Err(Errno::EACCES) };
            return self.served.open(public_content(entry)?, &stat, flags);
        }
        // Opening a regular file for reading changes nothing, and a caller that has died gets no reply.
        if Kind::of(&stat) != Kind::File {
            caller.confirm()?;
        }
        if Kind::of(&stat) == Kind::File && self.opens_every_file {
            // The name that leads to a secret may be a link's.
            let is_by_link = file_name(argument.path.as_ref()) != file_name(path);
            if let Some(Ok(link)) = is_by_link.then(|| resolver.entry(argument)) {
                self.changes.examine(link.path())?;
            }
            self.changes.examine_opened(path, &stat)?;
        }
        if let Some(content) = self.changes.stand_in(path, &stat) {
            caller.confirm()?;
            // A stand-in tells of its file, so Landlock must allow that one.
            if let Target::Named(entry) = &target {
                open_existing(entry, OFlag::O_NONBLOCK)?;
            }
            self.changes.note_stand_in_read(path);
            return self.served.open(content, &stat, flags);
        }
        let own_flags = flags | OFlag::O_NOCTTY;
        match (target, stat.st_mode & libc::S_IFMT) {
            (Target::Named(entry), libc::S_IFCHR) if self.terminals.is_hosts(&entry) => {
                self.terminals.open(caller, &entry, flags)
            }
            (Target::Named(entry), libc::S_IFIFO) => {
                Ok(reopen_later(open_existing(&entry, OFlag::O_PATH)?, flags))
            }
            (Target::Named(entry), _) => Ok(hand_over(open_existing(&entry, own_flags)?, flags)),
            (Target::Unnamed { file, .. }, libc::S_IFIFO) => Ok(reopen_later(file, flags)),
            (Target::Unnamed { file, .. }, libc::S_IFREG | libc::S_IFDIR) => {
                let reopened = nix::fcntl::open(
                    &through_proc(file.as_fd()),
                    own_flags | OFlag::O_CLOEXEC,
                    Mode::empty(),
                )?;
                Ok(hand_over(reopened, flags))
            }
            (Target::Unnamed { .. }, _) => Err(Errno::ENXIO),
        }
    }

    /// An open with `O_DIRECTORY` or `O_PATH`, which gives no file's content.
    pub fn open_without_content(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        flags: OFlag,
    ) -> Answer {
        let follow = !flags.contains(OFlag::O_NOFOLLOW);
        match find_private(caller, argument, follow)? {
            None => Ok(Reply::Continue),
            // A descriptor that is only a path cannot be handed over.
            Some(_) if flags.contains(OFlag::O_PATH) => {
                let index = usize::from(caller.call.number == libc::SYS_openat);
                redirect(caller, index, argument, follow)
            }
            Some(private) if private.entry.kind() != Some(Kind::Folder) => Err(Errno::ENOTDIR),
            Some(_) if flags.intersects(OFlag::O_ACCMODE) => Err(Errno::EISDIR),
            Some(_) => self.open_for_reading(caller, argument, flags),
        }
    }

    /// Answers with the private file's record, or the stand-in's. Git and npm compare its size with what they expect, and
    /// `cp` its inode with that of the file it opened. A record gives little away, so all other calls
    /// are continued.
    pub fn stat(
        &mut self,
        caller: &Caller,
        argument: nix::Result<PathArgument>,
        flags: i32,
        into: u64,
    ) -> Answer {
        let is_hidden_name = |argument: &PathArgument| {
            file_name(argument.path.as_ref()).is_some_and(|it| self.changes.is_hidden_name(it))
        };
        let Ok(argument) = argument else { return Ok(Reply::Continue) };
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let private = find_private(caller, &argument, follow)?;
        let is_private = private.is_some();
        let entry = match private {
            Some(private) => private.entry,
            None if !is_hidden_name(&argument) && !caller.redirects.has_drafts() => {
                return Ok(Reply::Continue);
            }
            None => match Resolver::for_reading(caller).target(&argument, follow) {
                Ok(Target::Named(entry)) => entry,
                _ => return Ok(Reply::Continue),
            },
        };
        let Some(stat) = entry.stat else { return Ok(Reply::Continue) };
        let extended = caller.call.number == libc::SYS_statx;
        let record = match self.changes.stand_in(entry.path(), &stat) {
            Some(content) => record(self.served.file(content, &stat)?, OsStr::new(""), extended)?,
            None if is_private || caller.redirects.is_draft(entry.path()) => {
                record(entry.folder(), entry.name(), extended)?
            }
            None => return Ok(Reply::Continue),
        };
        caller.confirm()?;
        caller.write(into, &record).map(|()| Reply::Value(0))
    }
}

fn sealed_file(content: &[u8], real: &FileStat) -> std::io::Result<OwnedFd> {
    let mut file =
        File::from(memfd_create("hidden", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(content)?;
    let seconds = Duration::new(real.st_mtime.max(0) as u64, real.st_mtime_nsec as u32);
    file.set_modified(UNIX_EPOCH + seconds)?;
    fchmod(&file, Mode::from_bits_truncate(real.st_mode & 0o777))?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(
            SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK,
        ),
    )?;
    Ok(file.into())
}
