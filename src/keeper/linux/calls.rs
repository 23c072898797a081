//! The loop that answers the command's suspended calls, one at a time.
//!
//! Only this loop changes files for the command. So nothing in the sandbox can come between a
//! check and the change that follows it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;

use super::affinity::{on_one_core, release_unless_for};
use super::caller::Caller;
use super::handlers::Shared;
use super::redirects::Redirects;
use super::resolve::RecentFolders;
use super::restarts;
use super::rewrite::Rewrite;
use super::tracer::{Blocked, Tracer};
use super::tree::Tree;
use crate::sys::seccomp::{Listener, Notification};
use crate::sys::tracing::ERESTARTNOINTR;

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
    /// The call starts over once this is readable, as when the journal has copied a large file.
    Later(OwnedFd),
    /// The caller makes the call again with another path. If that cannot be, as [`Self::Continue`].
    Rewrite(Rewrite),
    /// The caller makes the call again once the keeper's tracer has let go of it.
    Untraced,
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
    pub recent: RecentFolders,
    pub tree: Tree,
    pub tracer: Tracer,
    pub commands: Arc<super::commands::Commands>,
    /// See [`super::processes::ProcessCalls::signal`].
    pub judges_signals: bool,
}

impl NotifyContext {
    pub fn caller(&self, call: Notification) -> Caller<'_> {
        let Self { listener, processes, redirects, recent, .. } = self;
        Caller { listener, processes: processes.as_fd(), redirects, recent, call }
    }
}

/// Returns when `handlers` has been taken away, or no process is left.
pub fn serve(context: &Arc<NotifyContext>, handlers: &Shared) {
    loop {
        let call = match context.listener.receive() {
            Ok(call) => call,
            Err(Errno::EINTR) => continue,
            Err(Errno::ENOENT) if !context.listener.is_deserted() => continue,
            Err(_) => return,
        };
        release_unless_for(Some(call.thread));
        let is_done =
            context.commands.intercept(&context.caller(call)) || restarts::intercept(context, call);
        if !is_done && answer(context, handlers, call).is_none() {
            return;
        }
    }
}

/// Answers a call, or hands it to a thread that will. `None` if the run has ended.
fn answer(context: &Arc<NotifyContext>, handlers: &Shared, call: Notification) -> Option<()> {
    let caller = context.caller(call);
    let answer = handlers.lock().ok()?.as_mut()?.answer(&caller);
    match answer {
        Ok(Reply::Later(awaited)) => start_over_later(context, handlers, call, awaited),
        Ok(Reply::Blocking(attempt)) => super::blocking::answer_later(context, call, attempt),
        Ok(Reply::Rewrite(how)) => context.tracer.rewrite(call, how, restart(context, call)),
        Ok(Reply::Untraced) => context.tracer.let_go(call.thread, restart(context, call)),
        Ok(Reply::Continue) if call.number == libc::SYS_connect => {
            if let Ok(socket) = caller.locate(caller.int(0)).and_then(nix::sys::stat::fstat) {
                context.tracer.note(call.thread, Blocked::Connecting(socket.st_ino));
            }
            reply(&caller, answer)
        }
        answer => reply(&caller, answer),
    }
    Some(())
}

/// Ends the call so that it restarts, if the tracer is about to stop its thread.
fn restart(context: &Arc<NotifyContext>, call: Notification) -> impl FnOnce(bool) + use<> {
    let context = Arc::clone(context);
    move |is_stopping| {
        let _ = match is_stopping {
            true => context.listener.finish(call.id, Err(ERESTARTNOINTR)),
            false => context.listener.resume(call.id),
        };
    }
}

/// No signal ends the wait, as none interrupts such a call outside the sandbox.
fn start_over_later(
    context: &Arc<NotifyContext>,
    handlers: &Shared,
    call: Notification,
    awaited: OwnedFd,
) {
    release_unless_for(None);
    let (shared, handlers) = (Arc::clone(context), Arc::clone(handlers));
    let wait = move || {
        while nix::unistd::read(&awaited, &mut [0]) == Err(Errno::EINTR) {}
        answer(&shared, &handlers, call)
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
        Ok(Reply::Blocking(_) | Reply::Later(_) | Reply::Rewrite(_) | Reply::Untraced) => {
            Err(Errno::EAGAIN)
        }
        Err(errno) => Err(errno),
    };
    // This fails only if the caller has died.
    let _ = listener.finish(id, result.map_err(|errno| errno as i32));
}
