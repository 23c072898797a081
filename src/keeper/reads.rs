//! Without namespaces, a secret file in a grant can only be hidden if no open of a file is
//! continued: the caller could swap the path for the secret's. So the keeper opens for reading too.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{FileStat, Mode, fchmod};

use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::changes::Changes;
use super::open::{hand_over, open_name, reopen_later};
use super::resolve::{PathArgument, Resolver, Target, is_keeper, through_proc};
use crate::sandbox::linux::plan::Zone;
use crate::workspace::Kind;

impl Changes {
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
        let in_proc = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next());
        if self.zones.of(path) == Zone::State
            || in_proc.is_some_and(|owner| is_keeper(caller.processes, owner))
        {
            return Err(Errno::EACCES);
        }
        caller.confirm()?;
        if let Some(content) = self.stand_in(path, &stat) {
            // A stand-in tells of its file, so Landlock must allow that one.
            if let Target::Named(entry) = &target {
                open_name(entry.folder(), entry.name(), OFlag::O_NONBLOCK, Mode::empty())?;
            }
            return Ok(hand_over(sealed_file(&content, &stat).map_err(super::errno)?, flags));
        }
        let own_flags = flags | OFlag::O_NOCTTY;
        match (target, stat.st_mode & libc::S_IFMT) {
            (Target::Named(entry), libc::S_IFCHR) if self.is_hosts_terminal(&entry) => {
                self.open_terminal(caller, &entry, flags)
            }
            (Target::Named(entry), libc::S_IFIFO) => Ok(reopen_later(
                open_name(entry.folder(), entry.name(), OFlag::O_PATH, Mode::empty())?,
                flags,
            )),
            (Target::Named(entry), _) => Ok(hand_over(
                open_name(entry.folder(), entry.name(), own_flags, Mode::empty())?,
                flags,
            )),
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

    /// What the command gets in place of this file, if it is hidden.
    pub fn stand_in(&self, path: &Path, stat: &FileStat) -> Option<Vec<u8>> {
        let stand_ins = self.stand_ins.as_ref().filter(|_| Kind::of(stat) == Kind::File)?;
        // A file that the host has replaced is still the secret.
        let former = path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(OsStr::from_bytes);
        let by_name =
            [path].into_iter().chain(former.map(Path::new)).find(|path| self.guard.hides(path));
        by_name.or_else(|| stand_ins.hidden_as(stat)).map(|path| stand_ins.content(path))
    }

    /// Git takes a file whose size is not the index's for changed, without reading it. A size
    /// gives little away, so all other calls are continued.
    pub fn stat(
        &mut self,
        caller: &Caller,
        argument: nix::Result<PathArgument>,
        flags: i32,
        into: u64,
    ) -> Answer {
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let target =
            argument.and_then(|argument| Resolver::for_reading(caller).target(&argument, follow));
        let Ok(Target::Named(entry)) = target else { return Ok(Reply::Continue) };
        let Some(stat) = entry.stat else { return Ok(Reply::Continue) };
        let shown = self.stand_in(entry.path(), &stat).map(|content| content.len() as u64);
        let draft = caller.detours.is_draft(entry.path()).then_some(stat.st_size as u64);
        let Some(size) = shown.or(draft) else {
            return Ok(Reply::Continue);
        };
        let extended = caller.call.number == libc::SYS_statx;
        let record = crate::sys::stat::with_size(entry.folder(), entry.name(), extended, size)?;
        caller.confirm()?;
        caller.write(into, &record).map(|()| Reply::Value(0))
    }
}

fn sealed_file(content: &[u8], real: &FileStat) -> std::io::Result<OwnedFd> {
    let mut file =
        File::from(memfd_create("hidden", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(content)?;
    file.rewind()?;
    fchmod(&file, Mode::from_bits_truncate(real.st_mode & 0o777))?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(
            SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK,
        ),
    )?;
    Ok(file.into())
}
