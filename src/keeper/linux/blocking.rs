//! Calls that may wait for long, such as the open of a FIFO, each on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::caller::Caller;
use super::calls::{Answer, NotifyContext, reply};
use super::tracer::Blocked;
use crate::sys::process::{Disposition, set_disposition};
use crate::sys::seccomp::Notification;
use crate::sys::tracing::ERESTARTSYS;

/// How often a waiting thread looks whether its caller has died or been signalled.
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// `attempt` is tried again each time that it fails with `EINTR`.
pub fn answer_later(
    context: &Arc<NotifyContext>,
    call: Notification,
    mut attempt: Box<dyn FnMut() -> Answer + Send>,
) {
    // The new thread would inherit it.
    super::affinity::release_unless_for(None);
    context.tracer.forget(call.thread);
    let shared = Arc::clone(context);
    let wait = move || {
        let caller = shared.caller(call);
        let _ticking = match interrupt_regularly() {
            Ok(timer) => timer,
            Err(errno) => return reply(&caller, Err(errno)),
        };
        loop {
            match attempt() {
                Err(Errno::EINTR) if caller.confirm().is_err() => return,
                Err(Errno::EINTR) if has_signal(&caller) == Ok(true) => {
                    shared.tracer.note(call.thread, Blocked::InKeeper(call));
                    let _ = shared.listener.finish(call.id, Err(ERESTARTSYS));
                    return;
                }
                Err(Errno::EINTR) => {}
                answer => {
                    // A tick in the middle of handing over a descriptor would cancel that.
                    let _ = SigSet::all().thread_block();
                    drop(attempt);
                    return reply(&caller, answer);
                }
            }
        }
    };
    if std::thread::Builder::new().stack_size(256 << 10).spawn(wait).is_err() {
        let _ = context.listener.finish(call.id, Err(libc::EAGAIN));
    }
}

fn interrupt_regularly() -> nix::Result<Timer> {
    let signal = Signal::SIGALRM;
    set_disposition(signal, Disposition::Interrupt)?;
    SigSet::from(signal).thread_unblock()?;
    let to_this_thread = SigevNotify::SigevThreadId {
        signal,
        thread_id: nix::unistd::gettid().as_raw(),
        si_value: 0,
    };
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(to_this_thread))?;
    timer.set(Expiration::Interval(CHECK_EVERY.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// Whether a signal waits for this very thread. One for its process goes to the main thread first.
fn has_signal(caller: &Caller) -> nix::Result<bool> {
    let status = caller.status()?;
    let is_main = status.number("Tgid", 10)? == caller.call.thread.as_raw() as u64;
    let shared = if is_main { status.number("ShdPnd", 16)? } else { 0 };
    Ok((status.number("SigPnd", 16)? | shared) & !status.number("SigBlk", 16)? != 0)
}
