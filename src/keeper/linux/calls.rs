//! The loop that answers the command's suspended calls, one at a time.
//!
//! Only this loop changes files for the command. So nothing in the sandbox can come between a
//! check and the change that follows it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use libc::*;
use nix::errno::Errno;

use super::affinity::{on_one_core, release_unless_for};
use super::caller::Caller;
use super::changes::Changes;
use super::metadata::{Setting, Subject};
use super::redirects::Redirects;
use super::resolve::{PathArgument, RecentFolder};
use super::tracer::{Blocked, Tracer};
use super::tree::Tree;
use super::{ioctls, processes, redirects, signals, sockets};
use crate::sandbox::linux::syscalls::{FORKING, ON_A_PROCESS, SIGNALLING, SYS_FCHMODAT2};
use crate::sys::seccomp::{Listener, Notification};

pub enum Reply {
    /// Let the kernel run the call. Only for a call whose worst reading Landlock would refuse,
    /// since the caller can swap its arguments in the meantime.
    Continue,
    Value(i64),
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The call may wait for long, so a thread of its own makes it.
    Blocking(Box<dyn FnMut() -> Answer + Send>),
    /// The journal is copying a large file. The call starts over once this is readable.
    Later(OwnedFd),
}

pub type Answer = nix::Result<Reply>;

pub fn done(result: nix::Result<()>) -> Answer {
    result.map(|()| Reply::Value(0))
}

/// What the threads that answer calls share.
pub struct NotifyContext {
    pub listener: Listener,
    /// The /proc folder.
    pub processes: Arc<OwnedFd>,
    pub redirects: Redirects,
    pub recent: RecentFolder,
    pub tree: Tree,
    pub tracer: Tracer,
    /// See [`processes::signal`].
    pub judges_signals: bool,
}

impl NotifyContext {
    pub fn caller(&self, call: Notification) -> Caller<'_> {
        let Self { listener, processes, redirects, recent, .. } = self;
        Caller { listener, processes: processes.as_fd(), redirects, recent, call }
    }
}

/// Returns when `changes` has been taken away, or no process is left.
pub fn serve(context: &Arc<NotifyContext>, changes: &Arc<Mutex<Option<Changes>>>) {
    loop {
        let call = match context.listener.receive() {
            Ok(call) => call,
            Err(Errno::EINTR) => continue,
            Err(Errno::ENOENT) if !context.listener.is_deserted() => continue,
            Err(_) => return,
        };
        release_unless_for(Some(call.thread));
        if signals::intercept(context, call) {
            continue;
        }
        let caller = context.caller(call);
        let answer = {
            let Ok(mut changes) = changes.lock() else { return };
            let Some(changes) = changes.as_mut() else { return };
            changes.settle();
            dispatch(&caller, changes).inspect_err(|errno| changes.explain(*errno, &caller))
        };
        match answer {
            Ok(Reply::Later(awaited)) => start_over_later(context, changes, call, awaited),
            Ok(Reply::Blocking(attempt)) => super::blocking::answer_later(context, call, attempt),
            Ok(Reply::Continue) if call.number == SYS_connect => {
                if let Ok(socket) = caller.locate(caller.int(0)).and_then(nix::sys::stat::fstat) {
                    context.tracer.note(call.thread, Blocked::Connecting(socket.st_ino));
                }
                reply(&caller, answer)
            }
            answer => reply(&caller, answer),
        }
    }
}

/// No signal ends the wait, as none interrupts such a call outside the sandbox.
fn start_over_later(
    context: &Arc<NotifyContext>,
    changes: &Arc<Mutex<Option<Changes>>>,
    call: Notification,
    mut awaited: OwnedFd,
) {
    release_unless_for(None);
    let (shared, changes) = (Arc::clone(context), Arc::clone(changes));
    let wait = move || loop {
        while nix::unistd::read(&awaited, &mut [0]) == Err(Errno::EINTR) {}
        let caller = shared.caller(call);
        let Ok(mut changes) = changes.lock() else { return };
        match changes.as_mut().map(|changes| dispatch(&caller, changes)) {
            Some(Ok(Reply::Later(next))) => awaited = next,
            Some(Ok(Reply::Blocking(attempt))) => {
                return super::blocking::answer_later(&shared, call, attempt);
            }
            Some(answer) => return reply(&caller, answer),
            None => return,
        }
    };
    if std::thread::Builder::new().spawn(wait).is_err() {
        reply(&context.caller(call), Err(Errno::EAGAIN));
    }
}

pub fn reply(caller: &Caller, answer: Answer) {
    let (listener, id) = (caller.listener, caller.call.id);
    let result = match answer {
        Ok(Reply::Continue) => return listener.resume(id).unwrap_or(()),
        Ok(Reply::Value(value)) => Ok(value),
        // Our copy closes before the caller goes on: a program that is still open for writing
        // cannot be run.
        Ok(Reply::Descriptor { file, close_on_exec }) => {
            let add = || listener.add_descriptor(id, file.as_fd(), None, close_on_exec);
            on_one_core(caller.call.thread, add).map(i64::from)
        }
        Ok(Reply::Blocking(_) | Reply::Later(_)) => Err(Errno::EAGAIN),
        Err(errno) => Err(errno),
    };
    // This fails only if the caller has died.
    let _ = listener.finish(id, result.map_err(|errno| errno as i32));
}

// The libc crate spells system call numbers in mixed case.
#[allow(non_upper_case_globals)]
fn dispatch(caller: &Caller, changes: &mut Changes) -> Answer {
    let (int, long) = (|index| caller.int(index), |index| caller.argument(index));
    let path = |index| Ok(PathArgument { base: AT_FDCWD, path: caller.string(index)? });
    let at = |index| Ok(PathArgument { base: int(index), path: caller.string(index + 1)? });
    let named = |argument: nix::Result<PathArgument>, flags| Subject::at(argument?, flags);
    let open_file = || Subject::descriptor(int(0));
    let mode = |index| Setting::Mode(int(index) as u32);
    let owner = |index| Setting::Owner(int(index) as u32, int(index + 1) as u32);
    // With a null path, these calls act on the descriptor.
    let timed =
        |flags| if long(1) == 0 && int(0) != AT_FDCWD { open_file() } else { named(at(0), flags) };

    let (subject, setting) = match caller.call.number {
        SYS_openat => return changes.open(caller, &at(0)?, int(2), int(3)),
        SYS_truncate => return changes.truncate(caller, &path(0)?, long(1) as i64),
        SYS_mkdirat => return changes.make_folder(caller, &at(0)?, int(2)),
        SYS_mknodat => return changes.make_node(caller, &at(0)?, int(2)),
        SYS_symlinkat => return changes.symlink(caller, &caller.string(0)?, &at(1)?),
        SYS_linkat => return changes.link(caller, at(0)?, &at(2)?, int(4)),
        SYS_unlinkat => return changes.remove(caller, &at(0)?, int(2)),
        SYS_renameat => return changes.rename(caller, &at(0)?, &at(2)?, 0),
        SYS_renameat2 => return changes.rename(caller, &at(0)?, &at(2)?, int(4)),
        SYS_chdir => return redirects::enter(caller, &path(0)?),
        SYS_close => return changes.close(caller),
        SYS_umask => return changes.umask.about_to_change(),
        SYS_getgroups => return changes.groups.as_ref().ok_or(Errno::ENOSYS)?.lock().list(caller),
        number if FORKING.contains(&number) => {
            return changes.forks.admit(&changes.tree, caller.call.thread);
        }
        SYS_ioctl => return ioctls::answer(caller, changes),
        SYS_bind => return sockets::bind(caller, changes),
        SYS_connect => return sockets::connect(caller, changes),
        SYS_listen => return changes.listen(caller),
        SYS_socket => return changes.make_socket(caller),
        SYS_socketpair => return changes.make_packet_pair(caller),
        SYS_newfstatat => return changes.stat(caller, at(0), int(3), long(2)),
        SYS_statx => return changes.stat(caller, at(0), int(2), long(4)),
        SYS_fcntl => return processes::set_owner(caller, changes),
        number if SIGNALLING.contains(&number) => return processes::signal(caller, changes),
        SYS_setpriority | SYS_ioprio_set => return processes::set_priority(caller, changes),
        number if ON_A_PROCESS.contains(&number) => {
            return processes::adjust(caller, changes, int(0));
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
        SYS_lremovexattr => (named(path(0), AT_SYMLINK_NOFOLLOW)?, Setting::no_attribute(caller)?),
        SYS_fremovexattr => (open_file()?, Setting::no_attribute(caller)?),

        #[cfg(target_arch = "x86_64")]
        legacy => match legacy {
            SYS_open => return changes.open(caller, &path(0)?, int(1), int(2)),
            SYS_creat => {
                return changes.open(caller, &path(0)?, O_CREAT | O_WRONLY | O_TRUNC, int(1));
            }
            SYS_stat => return changes.stat(caller, path(0), 0, long(1)),
            SYS_lstat => return changes.stat(caller, path(0), AT_SYMLINK_NOFOLLOW, long(1)),
            SYS_mkdir => return changes.make_folder(caller, &path(0)?, int(1)),
            SYS_mknod => return changes.make_node(caller, &path(0)?, int(1)),
            SYS_symlink => return changes.symlink(caller, &caller.string(0)?, &path(1)?),
            SYS_link => return changes.link(caller, path(0)?, &path(1)?, 0),
            SYS_unlink => return changes.remove(caller, &path(0)?, 0),
            SYS_rmdir => return changes.remove(caller, &path(0)?, AT_REMOVEDIR),
            SYS_rename => return changes.rename(caller, &path(0)?, &path(1)?, 0),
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
    changes.set_metadata(caller, &subject, &setting)
}
