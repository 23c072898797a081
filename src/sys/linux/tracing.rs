//! `ptrace`, as far as restarting an interrupted call needs it. Signals are numbers here, since
//! nix's have no real-time ones.

use std::ffi::{c_int, c_long};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::unistd::Pid;

pub use self::architecture::Registers;

/// The kernel turns this into `EINTR` or a restart, as the caller's signal handler asks.
pub const ERESTARTSYS: i32 = 512;
/// The call restarts whatever the handler asks. Only for a thread that is about to stop.
pub const ERESTARTNOINTR: i32 = 513;

/// A thread that waits for its tracer.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub thread: Pid,
    pub signal: c_int,
    /// A `PTRACE_EVENT_*`, or 0 if `signal` is about to be delivered.
    pub event: c_int,
}

impl Stop {
    /// Whether it is entering or leaving a call.
    pub fn is_at_call(&self) -> bool {
        self.signal == libc::SIGTRAP | 0x80
    }

    /// Whether its whole process has been stopped, as by Ctrl-Z.
    pub fn is_job_control(&self) -> bool {
        self.event == libc::PTRACE_EVENT_STOP && self.signal != libc::SIGTRAP
    }
}

pub enum Waited {
    /// It ended, or stopped without being traced.
    Child(Pid, ExitStatus),
    Tracee(Stop),
}

/// One child or tracee that ended or stopped, without waiting. `waitpid` could not tell a stop for
/// the tracer from one by job control.
pub fn poll_children_and_tracees() -> nix::Result<Option<Waited>> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in the fields that are read here.
    let (thread, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_ALL, 0, &mut info, flags))?;
        (Pid::from_raw(info.si_pid()), info.si_code, info.si_status())
    };
    let child = |status| Waited::Child(thread, ExitStatus::from_raw(status));
    Ok((thread.as_raw() != 0).then(|| match code {
        libc::CLD_TRAPPED => {
            Waited::Tracee(Stop { thread, signal: status & 0xff, event: status >> 8 })
        }
        libc::CLD_EXITED => child(libc::W_EXITCODE(status, 0)),
        libc::CLD_STOPPED => child(libc::W_STOPCODE(status)),
        _ => child(libc::W_EXITCODE(0, status)),
    }))
}

/// Starts to trace a thread without stopping it, and the threads and forks that it makes. A child
/// of `vfork` is left out: it shares its parent's memory, so it runs with signals blocked.
pub fn seize(thread: Pid) -> nix::Result<()> {
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC;
    by_value(libc::PTRACE_SEIZE as c_long, thread, options)
}

/// Has a tracee of this thread's stop as soon as it can.
pub fn interrupt(thread: Pid) -> nix::Result<()> {
    by_value(libc::PTRACE_INTERRUPT as c_long, thread, 0)
}

/// How a stopped thread goes on. The number is the signal to deliver, or 0.
#[derive(Clone, Copy)]
pub enum Resume {
    Run(c_int),
    /// Stops again, with SIGTRAP, before the first instruction of the signal's handler.
    IntoHandler(c_int),
    /// Stops again as it enters or leaves a call.
    ToCall,
    /// Stays stopped until SIGCONT, as it would untraced.
    Listen,
    Detach(c_int),
}

pub fn resume(thread: Pid, how: Resume) -> nix::Result<()> {
    let (request, signal) = match how {
        Resume::Run(signal) => (libc::PTRACE_CONT, signal),
        Resume::IntoHandler(signal) => (libc::PTRACE_SINGLESTEP, signal),
        Resume::ToCall => (libc::PTRACE_SYSCALL, 0),
        Resume::Listen => (libc::PTRACE_LISTEN, 0),
        Resume::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    by_value(request as c_long, thread, signal)
}

fn by_value(request: c_long, thread: Pid, data: c_int) -> nix::Result<()> {
    let (thread, data) = (c_long::from(thread.as_raw()), c_long::from(data));
    // SAFETY: the requests that are made through here take no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0usize, data) })
        .map(drop)
}

fn peek(thread: Pid, address: u64) -> nix::Result<u64> {
    let (request, mut word) = (libc::PTRACE_PEEKDATA as c_long, 0u64);
    // SAFETY: the address is the tracee's, and the kernel writes one word to `word`.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), address, &mut word) };
    Errno::result(result).map(|_| word)
}

pub fn poke(thread: Pid, address: u64, word: u64) -> nix::Result<()> {
    let request = libc::PTRACE_POKEDATA as c_long;
    // SAFETY: the address is the tracee's, and the word is passed by value.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), address, word) };
    Errno::result(result).map(drop)
}

/// A system call that a signal may have interrupted.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    pub number: i64,
    pub arguments: [u64; 6],
    /// Of the instruction that makes the call.
    address: u64,
    /// What the register that takes the result held before the call.
    overwritten: u64,
}

impl Registers {
    pub fn of(thread: Pid) -> nix::Result<Self> {
        let (request, kind) = (libc::PTRACE_GETREGSET as c_long, c_long::from(libc::NT_PRSTATUS));
        // SAFETY: zeros are valid registers, and the kernel writes no more than `iov_len` bytes.
        unsafe {
            let mut raw: libc::user_regs_struct = std::mem::zeroed();
            let mut into =
                libc::iovec { iov_base: (&raw mut raw).cast(), iov_len: size_of_val(&raw) };
            let result = libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), kind, &mut into);
            Errno::result(result).map(|_| Self(raw))
        }
    }

    pub fn put_in(mut self, thread: Pid) -> nix::Result<()> {
        let (request, kind) = (libc::PTRACE_SETREGSET as c_long, c_long::from(libc::NT_PRSTATUS));
        let from =
            libc::iovec { iov_base: (&raw mut self.0).cast(), iov_len: size_of_val(&self.0) };
        // SAFETY: the kernel reads `iov_len` bytes of registers, which become the tracee's.
        let result =
            unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), kind, &from) };
        Errno::result(result).map(drop)
    }
}

impl Interrupted {
    /// For a thread that is stopped at the start of a handler. If the handler would return to this
    /// call's `EINTR`, has it return to the call itself, as `SA_RESTART` would.
    pub fn restart_after_handler(&self, thread: Pid) -> nix::Result<()> {
        let (result, next) = Registers::of(thread)?.saved_result_and_address();
        if peek(thread, result)? as i64 == -i64::from(libc::EINTR)
            && peek(thread, next)? == self.address.wrapping_add(architecture::CALL_LENGTH)
        {
            poke(thread, result, self.overwritten)?;
            poke(thread, next, self.address)?;
        }
        Ok(())
    }
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::io::IoSliceMut;
    use std::mem::offset_of;

    use nix::sys::uio::{RemoteIoVec, process_vm_readv};

    use super::*;

    pub const CALL_LENGTH: u64 = 2;
    const EINTR: i64 = libc::EINTR as i64;

    pub struct Registers(pub(super) libc::user_regs_struct);

    /// The address and length of what is left of the first buffer in a thread's `iovec` list that
    /// `written` bytes did not use up.
    fn next_unwritten(thread: Pid, list: u64, count: u64, mut written: u64) -> Option<(u64, u64)> {
        let mut bytes = vec![0; count.min(libc::UIO_MAXIOV as u64) as usize * 16];
        let from = [RemoteIoVec { base: list as usize, len: bytes.len() }];
        process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &from).ok()?;
        for buffer in bytes.as_chunks::<8>().0.chunks(2) {
            let [address, length] = [buffer[0], buffer[1]].map(u64::from_ne_bytes);
            if written < length {
                return Some((address.wrapping_add(written), length - written));
            }
            written -= length;
        }
        None
    }

    impl Registers {
        pub fn stack_pointer(&self) -> u64 {
            self.0.rsp
        }

        pub fn call_number(&self) -> i64 {
            self.0.orig_rax as i64
        }

        pub fn arguments(&self) -> [u64; 6] {
            let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
            [rdi, rsi, rdx, r10, r8, r9]
        }

        pub fn set_arguments(&mut self, arguments: [u64; 6]) {
            let all = &mut self.0;
            [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
        }

        /// For a thread that is leaving a call, and counts on finding its arguments unchanged.
        pub fn restore_arguments(&mut self, arguments: [u64; 6]) {
            self.set_arguments(arguments);
        }

        /// For a thread that is about to be given a signal.
        pub fn interrupted(&self, _: Pid) -> Option<Interrupted> {
            let libc::user_regs_struct { rax, orig_rax, rip, rdi, rsi, rdx, r10, r8, r9, .. } =
                self.0;
            (rax as i64 == -i64::from(ERESTARTSYS)).then_some(Interrupted {
                number: orig_rax as i64,
                arguments: [rdi, rsi, rdx, r10, r8, r9],
                address: rip.wrapping_sub(CALL_LENGTH),
                overwritten: orig_rax,
            })
        }

        /// If a call has just come back early, the registers of a call for what is left: the rest
        /// of one buffer of a write, or a wait that has no timeout.
        pub fn rest_of_call(&self, thread: Pid) -> Option<Self> {
            let libc::user_regs_struct { rax: result, orig_rax: number, rsi, rdx, r10, .. } =
                self.0;
            let mut rest = libc::user_regs_struct { rax: number, ..self.0 };
            let (was_woken, has_written) = (result as i64 == -EINTR, result as i64 > 0);
            match number as i64 {
                libc::SYS_write | libc::SYS_sendto if (1..rdx).contains(&result) => {
                    (rest.rsi, rest.rdx) = (rsi.wrapping_add(result), rdx - result)
                }
                libc::SYS_writev if has_written => {
                    (rest.rsi, rest.rdx) = next_unwritten(thread, rsi, rdx, result)?;
                    rest.rax = libc::SYS_write as u64;
                }
                // The address and the control messages went with the first bytes.
                libc::SYS_sendmsg if has_written => {
                    let field = |offset| peek(thread, rsi.wrapping_add(offset as u64)).ok();
                    let list = field(offset_of!(libc::msghdr, msg_iov))?;
                    let count = field(offset_of!(libc::msghdr, msg_iovlen))?;
                    (rest.rsi, rest.rdx) = next_unwritten(thread, list, count, result)?;
                    (rest.rax, rest.r10, rest.r8, rest.r9) = (libc::SYS_sendto as u64, rdx, 0, 0);
                }
                libc::SYS_epoll_wait | libc::SYS_epoll_pwait if was_woken && (r10 as i32) < 0 => {}
                libc::SYS_epoll_pwait2 | libc::SYS_semtimedop if was_woken && r10 == 0 => {}
                libc::SYS_rt_sigtimedwait if was_woken && rdx == 0 => {}
                libc::SYS_semop if was_woken => {}
                _ => return None,
            }
            rest.rip = rest.rip.wrapping_sub(CALL_LENGTH);
            Some(Self(rest))
        }

        /// Whether the thread is about to make the call that left it with `returned` again.
        pub fn is_rewound_from(&self, returned: &Self) -> bool {
            (self.0.rip.wrapping_add(CALL_LENGTH), self.0.rsp) == (returned.0.rip, returned.0.rsp)
        }

        /// These registers, with the result of the whole call, once its `rest` has returned.
        pub fn joined_with(mut self, rest: &Self) -> Self {
            let (first, second) = (self.0.rax as i64, rest.0.rax as i64);
            self.0.rax = if first > 0 { first + second.max(0) } else { second } as u64;
            // A write that fails can raise a signal itself, as SIGPIPE. With no call's number, the
            // stop for that signal finds no rest to try for ever.
            if second <= 0 && ![-EINTR, -i64::from(ERESTARTSYS)].contains(&second) {
                self.0.orig_rax = u64::MAX;
            }
            self
        }

        /// Whether a `write` or `sendto` has returned with all of its buffer written.
        pub fn has_written_all(&self) -> bool {
            [libc::SYS_write, libc::SYS_sendto].contains(&(self.0.orig_rax as i64))
                && self.0.rax == self.0.rdx
        }

        /// Where the signal frame holds `rax` and `rip`. Its registers follow a return address and
        /// 40 bytes of `ucontext`.
        pub(super) fn saved_result_and_address(&self) -> (u64, u64) {
            let saved = |index: c_int| self.0.rsp.wrapping_add(8 + 40 + 8 * index as u64);
            (saved(libc::REG_RAX), saved(libc::REG_RIP))
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use super::*;

    pub const CALL_LENGTH: u64 = 4;
    const SVC: u32 = 0xd400_0001;

    pub struct Registers(pub(super) libc::user_regs_struct);

    impl Registers {
        pub fn stack_pointer(&self) -> u64 {
            self.0.sp
        }

        pub fn call_number(&self) -> i64 {
            self.0.regs[8] as i64
        }

        pub fn arguments(&self) -> [u64; 6] {
            std::array::from_fn(|index| self.0.regs[index])
        }

        pub fn set_arguments(&mut self, arguments: [u64; 6]) {
            self.0.regs[..6].copy_from_slice(&arguments);
        }

        /// For a thread that is leaving a call. The first register now holds the result.
        pub fn restore_arguments(&mut self, arguments: [u64; 6]) {
            self.0.regs[1..6].copy_from_slice(&arguments[1..]);
        }

        /// For a thread that is about to be given a signal. This kernel rewinds the call before
        /// the tracer looks, and puts in `EINTR` afterwards.
        pub fn interrupted(&self, thread: Pid) -> Option<Interrupted> {
            let libc::user_regs_struct { regs, pc, .. } = self.0;
            (peek(thread, pc).ok()? as u32 == SVC).then(|| Interrupted {
                number: regs[8] as i64,
                arguments: std::array::from_fn(|index| regs[index]),
                address: pc,
                overwritten: regs[0],
            })
        }

        /// A call's result takes the place of its first argument, so it cannot be made again.
        pub fn rest_of_call(&self, _: Pid) -> Option<Self> {
            None
        }

        pub fn is_rewound_from(&self, _returned: &Self) -> bool {
            false
        }

        pub fn has_written_all(&self) -> bool {
            false
        }

        pub fn joined_with(self, _rest: &Self) -> Self {
            self
        }

        /// Where the signal frame holds `x0` and `pc`. Its registers follow `siginfo`, 176 bytes
        /// of `ucontext` and a fault address.
        pub(super) fn saved_result_and_address(&self) -> (u64, u64) {
            let saved = |index: u64| self.0.sp.wrapping_add(128 + 176 + 8 + 8 * index);
            (saved(0), saved(32))
        }
    }
}
