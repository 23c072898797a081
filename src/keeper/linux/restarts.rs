//! Which processes need the [`Tracer`]: those in which a handler without `SA_RESTART` may run.
//!
//! Nearly every interpreter has such a handler for SIGINT or SIGTERM, and hardly ever gets one. So
//! for [the signals that somebody sends](is_sent), a process is traced only as one is sent to it.
//! For those that the kernel makes, it is traced as it installs the handler.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use libc::*;
use nix::unistd::{Pid, getpgid};

use super::caller::{Caller, Status, number_in, read_text};
use super::calls::NotifyContext;
use super::tracer::Tracer;
use super::tree::Tree;
use crate::sandbox::linux::syscalls::{F_SETSIG, is_sent, signal_argument};
use crate::sys::seccomp::Notification;

/// A signal goes out after this long, even if the tracer is held up.
const PATIENCE: Duration = Duration::from_secs(1);
/// For `pidfd_send_signal`.
const TO_PROCESS_GROUP: i32 = 1 << 2;

/// Has those traced whom this call puts at risk. Returns whether that is all that the call was
/// suspended for, in which case it then goes on.
pub fn intercept(context: &Arc<NotifyContext>, call: Notification) -> bool {
    let sends = signal_argument(call.number).is_some();
    let prepares = [SYS_rt_sigaction, SYS_timer_create].contains(&call.number)
        || (call.number, call.arguments[1] as i32) == (SYS_fcntl, F_SETSIG);
    if !sends && !prepares {
        return false;
    }
    let at_risk = at_risk(&context.caller(call), &context.tree).unwrap_or_default();
    if sends && context.judges_signals {
        trace_now(&context.tracer, at_risk);
        return false;
    }
    if at_risk.is_empty() {
        let _ = context.listener.resume(call.id);
    } else {
        let shared = Arc::clone(context);
        context.tracer.trace(at_risk, move || _ = shared.listener.resume(call.id));
    }
    true
}

/// For a signal from the keeper or the terminal: to a process group, or else to every process.
pub fn before_sending(tracer: &Tracer, tree: &Tree, signal: i32, group: Option<Pid>) {
    if is_sent(signal) {
        trace_now(tracer, catching(tree, signal, members_of(tree, group)));
    }
}

fn trace_now(tracer: &Tracer, processes: Vec<Pid>) {
    if !processes.is_empty() {
        let (done, traced) = mpsc::channel();
        tracer.trace(processes, move || _ = done.send(()));
        let _ = traced.recv_timeout(PATIENCE);
    }
}

fn at_risk(caller: &Caller, tree: &Tree) -> nix::Result<Vec<Pid>> {
    let (number, thread) = (caller.call.number, caller.call.thread);
    let Some(index) = signal_argument(number) else {
        // A timer and `F_SETSIG` have the kernel make any signal.
        let can_interrupt = number != SYS_rt_sigaction || {
            let [handler, flags] = caller.longs(caller.argument(1))?;
            ![SIG_DFL, SIG_IGN].contains(&(handler as usize)) && flags as i32 & SA_RESTART == 0
        };
        return Ok(Vec::from_iter(can_interrupt.then_some(thread)));
    };
    let signal = caller.int(index.into());
    // A thread that signals itself is in no other call.
    let is_to_itself = [SYS_tkill, SYS_tgkill].contains(&number)
        && caller.int(usize::from(index) - 1) == thread.as_raw();
    if !is_sent(signal) || is_to_itself {
        return Ok(Vec::new());
    }
    let mut target = caller.int(0);
    if number == SYS_pidfd_send_signal {
        let about = read_text(caller.processes, &format!("{thread}/fdinfo/{target}"))?;
        target = number_in(&about, "Pid", 10).ok_or(nix::Error::ESRCH)? as i32;
        target *= if caller.int(3) & TO_PROCESS_GROUP == 0 { 1 } else { -1 };
    }
    let targets = match target {
        1.. => Vec::from_iter(Some(Pid::from_raw(target)).filter(|id| tree.holds(*id) == Ok(true))),
        0 => members_of(tree, Some(getpgid(Some(thread))?)),
        -1 => members_of(tree, None),
        _ => members_of(tree, Some(Pid::from_raw(target.wrapping_neg()))),
    };
    Ok(catching(tree, signal, targets))
}

fn members_of(tree: &Tree, group: Option<Pid>) -> Vec<Pid> {
    let mut members = tree.members();
    members.retain(|member| group.is_none_or(|group| getpgid(Some(*member)) == Ok(group)));
    members
}

/// /proc does not show a handler's flags, so any handler counts.
fn catching(tree: &Tree, signal: i32, mut processes: Vec<Pid>) -> Vec<Pid> {
    let catches = |status: Status| status.catches(signal);
    processes.retain(|process| Status::of(tree.processes(), *process).is_ok_and(catches));
    processes
}
