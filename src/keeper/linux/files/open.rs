//! Opening for writing, and `truncate`.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, fstat};

use super::FileCalls;
use crate::base::denial::{Denial, Guarantee};
use crate::base::entry::{Change, Entry, Kind};
use crate::keeper::linux::caller::Caller;
use crate::keeper::linux::calls::{Answer, Reply, done};
use crate::keeper::linux::changes::names_a_thread;
use crate::keeper::linux::resolve::{PathArgument, Resolver, Target, same_file, through_proc};
use crate::sandbox::linux::plan::Zone;
use crate::sandbox::linux::syscalls::CHANGING_OPEN;

impl FileCalls {
    pub fn open(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        flags: i32,
        mode: i32,
    ) -> Answer {
        let flags = OFlag::from_bits_truncate(flags);
        let reply = match flags.bits() & CHANGING_OPEN {
            0 => Reply::Continue,
            _ => self.open_to_change(caller, argument, flags, mode)?,
        };
        // Landlock refuses the worst reading of an open for writing, and a path gives no content.
        let access = flags & OFlag::O_ACCMODE;
        if !matches!(reply, Reply::Continue) {
            Ok(reply)
        } else if flags.intersects(OFlag::O_PATH | OFlag::O_DIRECTORY) {
            self.open_without_content(caller, argument, flags)
        } else if matches!(access, OFlag::O_WRONLY | OFlag::O_RDWR) {
            Ok(reply)
        } else if self.opens_every_file || flags.contains(OFlag::O_TRUNC) {
            // Below ABI 3 it would let an open for reading truncate any file.
            self.open_for_reading(caller, argument, flags.difference(OFlag::O_ACCMODE))
        } else {
            Ok(reply)
        }
    }

    /// Whatever is continued here either fails by itself, or is a read or a device.
    fn open_to_change(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        flags: OFlag,
        mode: i32,
    ) -> Answer {
        if flags.contains(OFlag::O_TMPFILE) && !flags.contains(OFlag::O_PATH) {
            return self.open_unnamed(caller, argument, flags, mode);
        }
        if flags.intersects(OFlag::O_PATH | OFlag::O_DIRECTORY)
            || argument.ends_in_slash()
            || !argument.has_name()
        {
            return Ok(Reply::Continue);
        }
        let exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let follow = !exclusive && !flags.contains(OFlag::O_NOFOLLOW);
        let entry = match Resolver::new(caller).target(argument, follow)? {
            Target::Named(entry) => entry,
            Target::Unnamed { file, stat, hint }
                if Kind::of(&stat) == Kind::File
                    && stat.st_nlink == 0
                    && self.changes.stand_in(&hint, &stat).is_none() =>
            {
                caller.confirm()?;
                let reopened = nix::fcntl::open(
                    &through_proc(file.as_fd()),
                    flags | OFlag::O_CLOEXEC,
                    Mode::empty(),
                );
                return Ok(reopened.map_or(Reply::Continue, |file| hand_over(file, flags)));
            }
            Target::Unnamed { .. } => return Ok(Reply::Continue),
        };
        let action = match entry.stat.map(|stat| stat.st_mode & libc::S_IFMT) {
            None if flags.contains(OFlag::O_CREAT) => "create",
            None => return Err(Errno::ENOENT),
            Some(_) if exclusive => return Err(Errno::EEXIST),
            // Only a call that waits in the keeper can be told from one that never reached it.
            Some(libc::S_IFIFO) if !flags.intersects(OFlag::O_ACCMODE) => {
                return self.open_for_reading(caller, argument, flags);
            }
            Some(_) if !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC) => {
                return Ok(Reply::Continue);
            }
            Some(libc::S_IFIFO) => return self.open_fifo(caller, entry, flags),
            Some(libc::S_IFREG)
                if self.changes.zones().of(entry.path()) == Zone::Closed
                    && is_stream(caller, &entry) =>
            {
                return Ok(Reply::Continue);
            }
            Some(libc::S_IFCHR)
                if self.terminals.is_hosts(&entry) && entry.path() != "/dev/tty" =>
            {
                return self.terminals.open(caller, &entry, flags);
            }
            // CUDA names its threads here, and does not start if it cannot. The name is dropped.
            Some(libc::S_IFREG) if self.has_devices && names_a_thread(entry.path()) => {
                let sink =
                    nix::fcntl::open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty());
                return Ok(hand_over(sink?, flags));
            }
            // Under another name, which is not listed as hidden.
            Some(libc::S_IFREG)
                if flags.contains(OFlag::O_RDWR)
                    && !(self.changes.zones().of(entry.path()) == Zone::Supervised
                        && self.changes.hides(entry.path()))
                    && entry.stat.is_some_and(|stat| {
                        self.changes.stand_in(entry.path(), &stat).is_some()
                    }) =>
            {
                return Err(Errno::EACCES);
            }
            Some(libc::S_IFREG) => "write",
            Some(_) => return Ok(Reply::Continue),
        };
        let zone = self.changes.writable_entry(caller, action, &entry)?;
        if entry.stat.is_none() || flags.contains(OFlag::O_TRUNC) {
            // Or the file would be made or emptied for an open that then fails.
            caller.check_room()?;
        }
        let mode =
            if entry.stat.is_none() { self.mode_for(entry.path(), mode) } else { Mode::empty() };
        let umask = if entry.stat.is_none() { self.umask.adopt(caller)? } else { Mode::empty() };
        let change = Change::Open { entry: &entry, flags, mode: (mode & !umask).bits() };
        let reply = self.changes.make(caller, zone, &change, || {
            Ok(hand_over(open_name(entry.folder(), entry.name(), flags, mode)?, flags))
        })?;
        Ok(self.changes.watch_close(caller, reply))
    }

    /// `O_TMPFILE`. Nothing shows until the file is linked, and that is judged then.
    fn open_unnamed(
        &mut self,
        caller: &Caller,
        argument: &PathArgument,
        flags: OFlag,
        mode: i32,
    ) -> Answer {
        let Target::Named(folder) =
            Resolver::new(caller).target(argument, !flags.contains(OFlag::O_NOFOLLOW))?
        else {
            return Ok(Reply::Continue);
        };
        folder.stat.ok_or(Errno::ENOENT)?;
        self.changes.writable("create", folder.path())?;
        self.umask.adopt(caller)?;
        caller.confirm()?;
        let mode = self.mode_for(folder.path(), mode);
        let file = open_name(folder.folder(), folder.name(), flags, mode)?;
        self.changes.hard_links().made_unnamed(&fstat(&file)?);
        Ok(hand_over(file, flags))
    }

    fn open_fifo(&mut self, caller: &Caller, entry: Entry, flags: OFlag) -> Answer {
        self.changes.writable("write", entry.path())?;
        // Held, so that the name cannot become another file's while the open waits.
        let fifo = open_existing(&entry, OFlag::O_PATH)?;
        if fstat(&fifo)?.st_mode & libc::S_IFMT != libc::S_IFIFO {
            return Err(Errno::ENOENT);
        }
        caller.confirm()?;
        Ok(reopen_later(fifo, flags))
    }

    pub fn truncate(&mut self, caller: &Caller, argument: &PathArgument, length: i64) -> Answer {
        if length < 0 {
            return Err(Errno::EINVAL);
        }
        let Target::Named(entry) = Resolver::new(caller).target(argument, true)? else {
            return Err(Errno::EACCES);
        };
        match entry.kind().ok_or(Errno::ENOENT)? {
            Kind::File => {}
            Kind::Folder => return Err(Errno::EISDIR),
            Kind::Link | Kind::Special => return Err(Errno::EINVAL),
        }
        let (zone, flags) = (self.changes.writable("write", entry.path())?, OFlag::O_WRONLY);
        let opened = self.changes.make(
            caller,
            zone,
            &Change::Open { entry: &entry, flags, mode: 0 },
            || Ok(hand_over(open_existing(&entry, flags)?, flags)),
        )?;
        match opened {
            Reply::Descriptor { file, .. } => done(nix::unistd::ftruncate(file, length)),
            reply => Ok(reply),
        }
    }

    /// [`FileCalls::new_mode`], with a denial on record if that leaves out any bit.
    fn mode_for(&mut self, path: &Path, requested: i32) -> Mode {
        let mode = self.new_mode(requested);
        if mode != Mode::from_bits_truncate(requested as u32) {
            let reason = "it would give root to whoever runs it, so it was made without those bits";
            self.denials.record(Denial::new(Guarantee::Processes, "make set-id", path, reason));
        }
        mode
    }

    /// A set-id file of root's would hand root to any user of the host who runs it.
    pub fn new_mode(&self, requested: i32) -> Mode {
        let mode = Mode::from_bits_truncate(requested as u32);
        if self.is_root { mode.difference(Mode::S_ISUID | Mode::S_ISGID) } else { mode }
    }
}

/// Never follows a link. `O_NOFOLLOW` would do too, but would show in the file's flags.
pub fn open_name(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    flags: OFlag,
    mode: Mode,
) -> nix::Result<OwnedFd> {
    let creates = flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_TMPFILE);
    let how =
        OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(folder, name, if creates { how.mode(mode) } else { how })
}

pub fn open_existing(entry: &Entry, flags: OFlag) -> nix::Result<OwnedFd> {
    open_name(entry.folder(), entry.name(), flags, Mode::empty())
}

/// Opens a FIFO, which waits for its other end.
pub fn reopen_later(fifo: OwnedFd, flags: OFlag) -> Reply {
    let own_flags = flags.difference(OFlag::O_CREAT | OFlag::O_NOFOLLOW) | OFlag::O_CLOEXEC;
    Reply::Blocking(Box::new(move || {
        nix::fcntl::open(&through_proc(fifo.as_fd()), own_flags, Mode::empty())
            .map(|file| hand_over(file, flags))
    }))
}

pub fn hand_over(file: OwnedFd, flags: OFlag) -> Reply {
    Reply::Descriptor { file, close_on_exec: flags.contains(OFlag::O_CLOEXEC) }
}

/// Whether this is the file that the caller's stdout or stderr goes to.
fn is_stream(caller: &Caller, entry: &Entry) -> bool {
    let streams = [1, 2].into_iter().filter_map(|stream| fstat(caller.locate(stream).ok()?).ok());
    streams
        .zip(std::iter::repeat(entry.stat))
        .any(|(stream, stat)| stat.is_some_and(|stat| same_file(&stream, &stat)))
}
