//! The thread whose system call is suspended. Each argument is copied out of it once.

use std::ffi::{CString, OsString};
use std::io::{IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::redirects::Redirects;
use super::resolve::RecentFolders;
use crate::sys;
use crate::sys::seccomp::{Listener, Notification};

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// Nearly every path comes in one read of this length.
const STRING_CHUNK: u64 = 256;
/// Divides every page size, so a read that stops here never runs into an unmapped page.
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub listener: &'a Listener,
    /// The /proc folder.
    pub processes: BorrowedFd<'a>,
    pub redirects: &'a Redirects,
    pub recent: &'a RecentFolders,
    pub call: Notification,
}

impl Caller<'_> {
    pub fn argument(&self, index: usize) -> u64 {
        self.call.arguments[index]
    }

    /// An argument that the kernel reads as 32 bits.
    pub fn int(&self, index: usize) -> i32 {
        self.argument(index) as i32
    }

    /// Call after reading and before acting: if the caller has died, its id may be another's by now.
    pub fn confirm(&self) -> nix::Result<()> {
        self.listener.is_waiting(self.call.id).then_some(()).ok_or(Errno::ESRCH)
    }

    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        let copied = process_vm_readv(self.call.thread, &mut [IoSliceMut::new(buffer)], &remote)?;
        (copied == remote[0].len).then_some(()).ok_or(Errno::EFAULT)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let copied = process_vm_writev(self.call.thread, &[IoSlice::new(bytes)], &remote)?;
        (copied == bytes.len()).then_some(()).ok_or(Errno::EFAULT)
    }

    pub fn bytes(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    /// `N` native 64-bit integers.
    pub fn longs<const N: usize>(&self, address: u64) -> nix::Result<[i64; N]> {
        let mut raw = [[0; 8]; N];
        self.read_into(address, raw.as_flattened_mut())?;
        Ok(raw.map(i64::from_ne_bytes))
    }

    /// The string that the argument with this index points at.
    pub fn string(&self, index: usize) -> nix::Result<OsString> {
        let (mut address, mut bytes) =
            (self.argument(index), Vec::with_capacity(STRING_CHUNK as usize));
        while bytes.len() < PATH_MAX {
            let (start, length) = (bytes.len(), STRING_CHUNK.min(PAGE - address % PAGE));
            bytes.resize(start + length as usize, 0);
            self.read_into(address, &mut bytes[start..])?;
            if let Some(end) =
                memchr::memchr(0, &bytes[start..]).filter(|end| start + end < PATH_MAX)
            {
                bytes.truncate(start + end);
                return Ok(OsString::from_vec(bytes));
            }
            address = address.wrapping_add(length);
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub fn c_string(&self, index: usize) -> nix::Result<CString> {
        CString::new(self.string(index)?.into_vec()).map_err(|_| Errno::EINVAL)
    }

    /// The name in /proc of a descriptor, or of the working folder.
    fn handle(&self, descriptor: RawFd) -> String {
        match descriptor {
            libc::AT_FDCWD => format!("{}/cwd", self.call.thread),
            _ => format!("{}/fd/{descriptor}", self.call.thread),
        }
    }

    /// Where the kernel says that a descriptor leads. Only a hint until it has been opened.
    pub fn hint(&self, descriptor: RawFd) -> nix::Result<OsString> {
        readlinkat(self.processes, &*self.handle(descriptor))
    }

    /// What a descriptor leads to, opened with `O_PATH`.
    pub fn locate(&self, descriptor: RawFd) -> nix::Result<OwnedFd> {
        openat(
            self.processes,
            &*self.handle(descriptor),
            OFlag::O_PATH | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
        .map_err(|error| if error == Errno::ENOENT { Errno::EBADF } else { error })
    }

    /// `EMFILE` if the caller has no room for another descriptor. The highest number is nearly
    /// always free, so this seldom looks further.
    pub fn check_room(&self) -> nix::Result<()> {
        let Ok(limit) = sys::process::descriptor_limit(self.call.thread) else { return Ok(()) };
        let mut numbers = (0..RawFd::try_from(limit).unwrap_or(RawFd::MAX)).rev();
        let is_free = |number| match sys::process::has_descriptor(self.call.thread, number) {
            Ok(is_taken) => !is_taken,
            Err(_) => self.hint(number).is_err(),
        };
        numbers.any(is_free).then_some(()).ok_or(Errno::EMFILE)
    }

    /// The very same open file, which is the only way to act on a socket.
    pub fn borrow(&self, descriptor: RawFd) -> nix::Result<OwnedFd> {
        borrow(self.processes, self.call.thread, descriptor)
    }

    pub fn status(&self) -> nix::Result<Status> {
        Status::of(self.processes, self.call.thread)
    }

    pub fn process(&self) -> nix::Result<Pid> {
        self.status()?.process()
    }
}

/// A copy of a thread's descriptor.
pub fn borrow(processes: BorrowedFd<'_>, thread: Pid, descriptor: RawFd) -> nix::Result<OwnedFd> {
    let handle = sys::process::pidfd_open_thread(thread)
        .or_else(|_| sys::process::pidfd_open(Status::of(processes, thread)?.process()?))?;
    sys::process::pidfd_getfd(handle.as_fd(), descriptor)
}

/// /proc/PID/status.
pub struct Status(String);

impl Status {
    pub fn of(processes: BorrowedFd<'_>, process: Pid) -> nix::Result<Self> {
        read_text(processes, &format!("{process}/status")).map(Self)
    }

    pub fn number(&self, field: &str, radix: u32) -> nix::Result<u64> {
        number_in(&self.0, field, radix).ok_or(Errno::ESRCH)
    }

    pub fn process(&self) -> nix::Result<Pid> {
        Ok(Pid::from_raw(self.number("Tgid", 10)? as i32))
    }

    /// Whether the process has a handler for this signal.
    pub fn catches(&self, signal: i32) -> bool {
        self.lists("SigCgt", signal)
    }

    pub fn ignores(&self, signal: i32) -> bool {
        let by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
        self.lists("SigIgn", signal) || (by_default.contains(&signal) && !self.catches(signal))
    }

    fn lists(&self, field: &str, signal: i32) -> bool {
        (1..=64).contains(&signal)
            && self.number(field, 16).is_ok_and(|set| set >> (signal - 1) & 1 == 1)
    }

    /// The letter that `ps` shows.
    pub fn state(&self) -> Option<char> {
        self.0.split_once("\nState:\t")?.1.chars().next()
    }
}

/// A file in /proc.
pub fn read_text(processes: BorrowedFd<'_>, name: &str) -> nix::Result<String> {
    let file = openat(processes, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::with_capacity(2048);
    // `take` keeps the standard library from asking for a size that /proc does not know.
    std::fs::File::from(file).take(u64::MAX).read_to_end(&mut bytes).map_err(|_| Errno::ESRCH)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number on the line `field: NUMBER`.
pub fn number_in(text: &str, field: &str, radix: u32) -> Option<u64> {
    let rest = text.split('\n').find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    u64::from_str_radix(rest.split_whitespace().next()?, radix).ok()
}
