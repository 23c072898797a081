//! Loading a seccomp filter, and answering the calls that it hands over.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use seccompiler::sock_filter;

use crate::sys::process::new_descriptor;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`.
const SYNC_WAKE_UP: u64 = 1;

/// The receiving end of a filter's notifications.
pub struct Listener(OwnedFd);

/// One suspended system call.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    pub id: u64,
    pub thread: Pid,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl From<OwnedFd> for Listener {
    fn from(listener: OwnedFd) -> Self {
        Self(listener)
    }
}

impl Listener {
    /// Puts `filter` on the calling thread, which must already have `no_new_privs`.
    pub fn install(filter: &[sock_filter]) -> nix::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len().try_into().map_err(|_| Errno::E2BIG)?,
            filter: filter.as_ptr().cast_mut().cast(),
        };
        // Once received, a call can only be killed: a signal must not make it run twice.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: `program` points at `len` instructions in the kernel's layout, only read here.
        let result = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        let listener = Self(new_descriptor(result)?);
        // Hands the CPU straight to the other side. Before Linux 6.6 it fails, and calls are slower.
        // SAFETY: this ioctl takes its argument by value.
        unsafe {
            libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Ok(listener)
    }

    /// # Safety
    /// `T` must be the type that `request` reads or writes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: the caller vouches for the type, and the reference is valid.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument))
        })
    }

    /// Waits for a call. `ENOENT` means that its caller went away first.
    pub fn receive(&self) -> nix::Result<Notification> {
        // SAFETY: zeros are a valid `seccomp_notif`, and the kernel insists on them.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: RECV writes a `seccomp_notif`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) }?;
        Ok(Notification {
            id: raw.id,
            thread: Pid::from_raw(raw.pid as i32),
            number: raw.data.nr.into(),
            arguments: raw.data.args,
        })
    }

    /// Whether no process uses the filter any more.
    pub fn is_deserted(&self) -> bool {
        let mut state = [PollFd::new(self.0.as_fd(), PollFlags::empty())];
        poll(&mut state, PollTimeout::ZERO) == Ok(1)
    }

    /// Whether the caller still waits, which proves that its id has not been reused.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: ID_VALID reads a `u64`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Ends a call with a value, or with an errno.
    pub fn finish(&self, id: u64, result: Result<i64, i32>) -> nix::Result<()> {
        let (val, error) = result.map_or_else(|errno| (0, -errno), |value| (value, 0));
        self.send(libc::seccomp_notif_resp { id, val, error, flags: 0 })
    }

    /// Lets the kernel run the call, with whatever its arguments point at by then.
    pub fn resume(&self, id: u64) -> nix::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) -> nix::Result<()> {
        // SAFETY: SEND reads a `seccomp_notif_resp`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.map(drop)
    }

    /// Copies `file` into the caller: over its descriptor `replacing`, or at the lowest free number.
    pub fn add_descriptor(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        replacing: Option<RawFd>,
        close_on_exec: bool,
    ) -> nix::Result<RawFd> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: replacing.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: replacing.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: ADDFD reads a `seccomp_notif_addfd`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }
}

/// `execvpe` for a program's path, with the halves of `pass` as a fourth and a fifth argument. The
/// kernel ignores those, and a filter can test them.
pub fn execute_with_pass(
    program: &CStr,
    arguments: &[CString],
    variables: &[CString],
    pass: u64,
) -> Errno {
    fn pointers<'a>(words: impl Iterator<Item = &'a CStr>) -> Vec<*const libc::c_char> {
        words.map(CStr::as_ptr).chain([std::ptr::null()]).collect()
    }
    let variables = pointers(variables.iter().map(CString::as_c_str));
    let execute = |program: &CStr, words: Vec<*const libc::c_char>| {
        let (path, low, high) = (program.as_ptr(), pass & 0xffff_ffff, pass >> 32);
        // SAFETY: both lists end in null, and all that they point at outlives the call.
        unsafe {
            libc::syscall(libc::SYS_execve, path, words.as_ptr(), variables.as_ptr(), low, high)
        };
        Errno::last()
    };
    let words = || arguments.iter().map(CString::as_c_str);
    match execute(program, pointers(words())) {
        // A script with no first line is the shell's.
        Errno::ENOEXEC => {
            execute(c"/bin/sh", pointers([c"/bin/sh", program].into_iter().chain(words().skip(1))))
        }
        errno => errno,
    }
}

/// The kernel's Landlock ABI version, or 0 without Landlock.
pub fn landlock_abi() -> i32 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no attribute.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_VERSION) };
    version.max(0) as i32
}

/// Whether this process is already under a seccomp filter, as in a container.
pub fn is_filtered() -> bool {
    // SAFETY: takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}
