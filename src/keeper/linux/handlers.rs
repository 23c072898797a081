//! Which part of the keeper answers each system call.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use libc::*;
use nix::errno::Errno;

use super::asking::{Asking, Save};
use super::caller::Caller;
use super::calls::{Answer, Reply};
use super::changes::Changes;
use super::files::{FileCalls, Setting, Subject};
use super::processes::ProcessCalls;
use super::resolve::PathArgument;
use super::sockets::SocketCalls;
use super::system_v::SystemV;
use super::unread::{Refused, Unread};
use super::{ioctls, lookups};
use crate::keeper::channel::{Verdict, Widening};
use crate::keeper::denials::Denials;
use crate::protect::Addition;
use crate::sandbox::linux::syscalls::{
    FORKING, LOOKING_UP, ON_A_PROCESS, SIGNALLING, SYS_FCHMODAT2, SYSTEM_V,
};

/// The lock puts all calls in one order. It holds `None` once the run has ended.
pub type Shared = Arc<Mutex<Option<Handlers>>>;

pub struct Handlers {
    files: FileCalls,
    sockets: SocketCalls,
    processes: ProcessCalls,
    system_v: SystemV,
    denials: Denials,
    /// Set if the run asks.
    asking: Option<Asking>,
    /// Set if the run watches reads.
    unread: Option<Unread>,
}

impl Handlers {
    pub fn shared(
        files: FileCalls,
        sockets: SocketCalls,
        processes: ProcessCalls,
        denials: Denials,
        asks: bool,
        unread: Option<Unread>,
    ) -> Shared {
        let system_v = SystemV::new(denials.clone());
        let asking = asks.then(|| Asking::new(denials.clone()));
        Arc::new(Mutex::new(Some(Self {
            files,
            sockets,
            processes,
            system_v,
            denials,
            asking,
            unread,
        })))
    }

    pub fn changes(&mut self) -> &mut Changes {
        &mut self.files.changes
    }

    pub fn finish(self) {
        self.system_v.finish();
        self.files.changes.finish();
    }

    pub fn answer(&mut self, caller: &Caller) -> Answer {
        if let Some(reply) = self.watch_read(caller) {
            return Ok(reply);
        }
        self.changes().settle();
        let Some(asking) = &self.asking else { return self.attempt(caller, None) };
        let permit = asking.permit(caller, self.files.changes.zones());
        let save = permit.as_ref().and_then(|permit| permit.save.as_ref());
        permit.iter().for_each(|permit| self.changes().unprotect(&permit.path));
        let (mut answer, mut denials) = self.denials.clone().collect(|| self.attempt(caller, save));
        permit.iter().for_each(|permit| self.changes().protect_again(&permit.path));
        if let Some(asking) =
            self.asking.as_mut().filter(|_| !matches!(answer, Ok(Reply::Later(_))))
        {
            asking.forget(caller);
            let refusal = denials.last().filter(|_| answer.is_err() && permit.is_none());
            let zones = self.files.changes.zones();
            if let Some(wait) = refusal.and_then(|denial| asking.hold(caller, denial, zones)) {
                answer = Ok(wait);
                denials.pop();
            }
        }
        denials.into_iter().for_each(|denial| self.denials.record(denial));
        answer
    }

    fn attempt(&mut self, caller: &Caller, save: Option<&Save>) -> Answer {
        let answer = match save {
            Some(save) => self.files.rename(caller, &save.draft, &save.target, save.flags),
            None => self.dispatch(caller),
        };
        answer.inspect_err(|errno| self.changes().explain(*errno, caller))
    }

    /// A reply if the call must wait for an answer, or came only to be watched.
    fn watch_read(&mut self, caller: &Caller) -> Option<Reply> {
        let (unread, names) = (self.unread.as_mut()?, self.files.changes.private_names());
        let path = unread.path_read_by(caller)?;
        if let Some(Refused { denial, is_probe }) = unread.check(&path, names)
            && !caller.redirects.spellings.private(&path).is_some_and(|private| private.exists())
        {
            let (asking, zones) = (self.asking.as_mut(), self.files.changes.zones());
            match asking.filter(|_| !is_probe).and_then(|it| it.hold(caller, &denial, zones)) {
                Some(wait) => return Some(wait),
                None => self.denials.record(denial),
            }
        }
        unread.only_watches.then_some(Reply::Continue)
    }

    pub fn hear(&mut self, call: u64, verdict: Verdict) {
        self.asking.iter_mut().for_each(|asking| asking.hear(call, verdict));
    }

    /// `shared` is the lock that holds `self`.
    pub fn widen(
        &mut self,
        widening: Widening,
        needed: Option<OwnedFd>,
        shared: &Shared,
    ) -> io::Result<()> {
        let needed = needed.ok_or(Errno::EBADF);
        match widening {
            Widening::Publish => self.sockets.publish(needed?.into())?,
            Widening::Unprotect(path) => self.changes().unprotect(&path),
            Widening::Add => {
                let mut encoded = Vec::new();
                io::Read::read_to_end(&mut std::fs::File::from(needed?), &mut encoded)?;
                let added: Addition = postcard::from_bytes(&encoded).map_err(io::Error::other)?;
                self.changes().add(&added, shared)?;
                self.unread.iter_mut().for_each(|unread| unread.add(added.path.clone()));
            }
        }
        Ok(())
    }

    // The libc crate spells system call numbers in mixed case.
    #[allow(non_upper_case_globals)]
    fn dispatch(&mut self, caller: &Caller) -> Answer {
        let Self { files, sockets, processes, system_v, denials, .. } = self;
        let (int, long) = (|index| caller.int(index), |index| caller.argument(index));
        let path = |index| Ok(PathArgument { base: AT_FDCWD, path: caller.string(index)? });
        let at = |index| Ok(PathArgument { base: int(index), path: caller.string(index + 1)? });
        let named = |argument: nix::Result<PathArgument>, flags| Subject::at(argument?, flags);
        let open_file = || Subject::descriptor(int(0));
        let mode = |index| Setting::Mode(int(index) as u32);
        let owner = |index| Setting::Owner(int(index) as u32, int(index + 1) as u32);
        // With a null path, these calls act on the descriptor.
        let timed = |flags| {
            if long(1) == 0 && int(0) != AT_FDCWD { open_file() } else { named(at(0), flags) }
        };

        let (subject, setting) = match caller.call.number {
            SYS_openat => return files.open(caller, &at(0)?, int(2), int(3)),
            SYS_truncate => return files.truncate(caller, &path(0)?, long(1) as i64),
            SYS_mkdirat => return files.make_folder(caller, &at(0)?, int(2)),
            SYS_mknodat => return files.make_node(caller, &at(0)?, int(2)),
            SYS_symlinkat => return files.symlink(caller, &caller.string(0)?, &at(1)?),
            SYS_linkat => return files.link(caller, at(0)?, &at(2)?, int(4)),
            SYS_unlinkat => return files.remove(caller, &at(0)?, int(2)),
            SYS_renameat => return files.rename(caller, &at(0)?, &at(2)?, 0),
            SYS_renameat2 => return files.rename(caller, &at(0)?, &at(2)?, int(4)),
            SYS_chdir => return lookups::enter(caller, &path(0)?),
            SYS_execve => return lookups::execute(caller, &path(0)?),
            SYS_faccessat => return lookups::access(caller, &at(0)?, int(2), 0),
            SYS_faccessat2 => return lookups::access(caller, &at(0)?, int(2), int(3)),
            SYS_readlinkat => return lookups::read_link(caller, &at(0)?, long(2), int(3)),
            SYS_inotify_add_watch => {
                return lookups::redirect(
                    caller,
                    1,
                    &path(1)?,
                    int(2) as u32 & IN_DONT_FOLLOW == 0,
                );
            }
            number if LOOKING_UP.iter().any(|(listed, _)| *listed == number) => {
                return lookups::redirect(
                    caller,
                    0,
                    &path(0)?,
                    LOOKING_UP.contains(&(number, true)),
                );
            }
            number if SYSTEM_V.contains(&number) => return system_v.answer(caller),
            SYS_ptrace => return processes.trace(caller),
            SYS_close => return files.changes.close(caller),
            SYS_umask => return files.set_umask(caller),
            SYS_getgroups => {
                return files.changes.groups().ok_or(Errno::ENOSYS)?.lock().list(caller);
            }
            number if FORKING.contains(&number) => return processes.fork(caller),
            SYS_ioctl => return ioctls::answer(caller, files, denials),
            SYS_bind => return sockets.bind(caller, files),
            SYS_connect => return sockets.connect(caller, files.changes.zones()),
            SYS_sendto => return sockets.send_to(caller),
            SYS_listen => return sockets.listen(caller),
            SYS_socket => return sockets.make_socket(caller),
            SYS_socketpair => return sockets.make_packet_pair(caller),
            SYS_newfstatat => return files.stat(caller, at(0), int(3), long(2)),
            SYS_statx => return files.stat(caller, at(0), int(2), long(4)),
            SYS_fcntl => return processes.set_owner(caller),
            number if SIGNALLING.contains(&number) => return processes.signal(caller),
            SYS_setpriority | SYS_ioprio_set => return processes.set_priority(caller),
            number if ON_A_PROCESS.contains(&number) => {
                return processes.adjust(caller, int(0));
            }

            SYS_fchmod => (open_file()?, mode(1)),
            SYS_fchmodat => (named(at(0), 0)?, mode(2)),
            SYS_FCHMODAT2 => (named(at(0), int(3))?, mode(2)),
            SYS_fchown => (open_file()?, owner(1)),
            SYS_fchownat => (named(at(0), int(4))?, owner(2)),
            SYS_utimensat => (timed(int(3))?, Setting::times(caller, long(2), 1)?),
            SYS_setxattr => (named(path(0), 0)?, Setting::attribute(caller)?),
            SYS_lsetxattr => (named(path(0), AT_SYMLINK_NOFOLLOW)?, Setting::attribute(caller)?),
            SYS_fsetxattr => (open_file()?, Setting::attribute(caller)?),
            SYS_removexattr => (named(path(0), 0)?, Setting::no_attribute(caller)?),
            SYS_lremovexattr => {
                (named(path(0), AT_SYMLINK_NOFOLLOW)?, Setting::no_attribute(caller)?)
            }
            SYS_fremovexattr => (open_file()?, Setting::no_attribute(caller)?),

            #[cfg(target_arch = "x86_64")]
            legacy => match legacy {
                SYS_open => return files.open(caller, &path(0)?, int(1), int(2)),
                SYS_creat => {
                    return files.open(caller, &path(0)?, O_CREAT | O_WRONLY | O_TRUNC, int(1));
                }
                SYS_stat => return files.stat(caller, path(0), 0, long(1)),
                SYS_lstat => return files.stat(caller, path(0), AT_SYMLINK_NOFOLLOW, long(1)),
                SYS_access => return lookups::access(caller, &path(0)?, int(1), 0),
                SYS_readlink => return lookups::read_link(caller, &path(0)?, long(1), int(2)),
                SYS_mkdir => return files.make_folder(caller, &path(0)?, int(1)),
                SYS_mknod => return files.make_node(caller, &path(0)?, int(1)),
                SYS_symlink => return files.symlink(caller, &caller.string(0)?, &path(1)?),
                SYS_link => return files.link(caller, path(0)?, &path(1)?, 0),
                SYS_unlink => return files.remove(caller, &path(0)?, 0),
                SYS_rmdir => return files.remove(caller, &path(0)?, AT_REMOVEDIR),
                SYS_rename => return files.rename(caller, &path(0)?, &path(1)?, 0),
                SYS_chmod => (named(path(0), 0)?, mode(1)),
                SYS_chown => (named(path(0), 0)?, owner(1)),
                SYS_lchown => (named(path(0), AT_SYMLINK_NOFOLLOW)?, owner(1)),
                SYS_utime => (named(path(0), 0)?, Setting::whole_seconds(caller, long(1))?),
                SYS_utimes => (named(path(0), 0)?, Setting::times(caller, long(1), 1000)?),
                SYS_futimesat => (timed(0)?, Setting::times(caller, long(2), 1000)?),
                _ => return Err(Errno::ENOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::ENOSYS),
        };
        files.set_metadata(caller, &subject, &setting)
    }
}
