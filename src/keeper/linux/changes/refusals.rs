//! Refusals that an error from the refused call itself cannot carry.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::Pid;

use super::Changes;
use crate::base::denial::Denial;
use crate::base::descriptors::through_proc;
use crate::keeper::linux::caller::{Caller, read_text};
use crate::keeper::linux::calls::{Answer, Reply};
use crate::protect::names::Abort;
use crate::sandbox::linux::syscalls::DRAFTS;
use crate::sys::seccomp::Notification;

impl Changes {
    /// If the open gives a file that is judged by its content, hands it over under a watched number.
    pub fn watch_close(&self, caller: &Caller, reply: Reply) -> Reply {
        if let Reply::Descriptor { file, close_on_exec } = &reply
            && self.protection.is_draft(file.as_fd())
            && let Some(free) = DRAFTS.into_iter().find(|number| caller.hint(*number).is_err())
            && let Ok(number) = caller.listener.add_descriptor(
                caller.call.id,
                file.as_fd(),
                Some(free),
                *close_on_exec,
            )
        {
            return Reply::Value(number.into());
        }
        reply
    }

    /// Content that is refused fails the `close`, as a full disk does on a network file system.
    pub fn close(&mut self, caller: &Caller) -> Answer {
        let Ok(file) = caller.locate(caller.int(0)) else { return Ok(Reply::Continue) };
        let verdict = self.protection.close(file.as_fd(), caller.call.thread, &mut self.recorder);
        self.recorder.after(None);
        Ok(self.obey(caller, false, verdict)?.unwrap_or(Reply::Continue))
    }
}

/// Makes a git command fail, and says why where its own errors go.
pub fn abort(
    caller: &Caller,
    denial: &Denial,
    message: &str,
    by: Abort,
    own_terminal: Option<libc::dev_t>,
) -> Answer {
    let heard = silencing_parent(caller).unwrap_or(*caller);
    // The closing summary would repeat it on the next line.
    let is_said_anyway = message == format!("denied: {denial}") && is_the_command(caller);
    if !is_said_anyway
        && let Ok(stderr) =
            heard.borrow(libc::STDERR_FILENO).or_else(|_| reopen_stderr(&heard, own_terminal))
    {
        // A pipe that is ready takes this much without waiting. `why` has the denial in any case.
        let message = &message[..message.floor_char_boundary(libc::PIPE_BUF - 32)];
        let mut ready = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut ready, PollTimeout::ZERO) == Ok(1) {
            let _ = nix::unistd::write(&stderr, format!("ari-supervise: {message}\n").as_bytes());
        }
    }
    match by {
        Abort::Error => Err(Errno::EACCES),
        Abort::Signal => {
            caller.confirm()?;
            kill(caller.call.thread, Signal::SIGTERM).and(Err(Errno::EACCES))
        }
        Abort::Itself => Ok(Reply::Value(0)),
    }
}

/// The git that started the caller with no stderr, as it does to apply an autostash. It would blame
/// a conflict.
fn silencing_parent<'a>(caller: &Caller<'a>) -> Option<Caller<'a>> {
    caller.hint(libc::STDERR_FILENO).ok().filter(|stderr| stderr == "/dev/null")?;
    parent_git(caller)
}

/// Whether this git is the run's command, or a direct helper of a git that is.
fn is_the_command(caller: &Caller) -> bool {
    parent_of(&parent_git(caller).unwrap_or(*caller)) == Some(Pid::this())
}

fn parent_of(caller: &Caller) -> Option<Pid> {
    Some(Pid::from_raw(caller.status().ok()?.number("PPid", 10).ok()? as i32))
}

fn parent_git<'a>(caller: &Caller<'a>) -> Option<Caller<'a>> {
    let thread = parent_of(caller)?;
    let is_git = read_text(caller.processes, &format!("{thread}/comm")).ok()? == "git\n";
    is_git.then_some(Caller { call: Notification { thread, ..caller.call }, ..*caller })
}

/// Docker forbids borrowing a descriptor. A file is never opened anew: the caller may only be able to read it.
fn reopen_stderr(caller: &Caller, own_terminal: Option<libc::dev_t>) -> nix::Result<OwnedFd> {
    let stream = caller.locate(libc::STDERR_FILENO)?;
    let stat = fstat(&stream)?;
    match stat.st_mode & libc::S_IFMT {
        libc::S_IFIFO
            if !caller.hint(libc::STDERR_FILENO)?.as_encoded_bytes().starts_with(b"/") => {}
        libc::S_IFCHR if own_terminal == Some(stat.st_rdev) => {}
        _ => return Err(Errno::EACCES),
    }
    let flags = OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    nix::fcntl::open(&*through_proc(stream.as_fd()), flags, Mode::empty())
}
