//! Calls that only `selftest` makes, to see them refused.

use std::ffi::c_int;

use nix::errno::Errno;
use nix::pty::PtyMaster;
use nix::unistd::Pid;

/// Any process of the same user may be looked at already.
pub fn admit_tracers() {}

pub fn terminal_name(master: &PtyMaster) -> nix::Result<String> {
    // SAFETY: one thread makes all of `selftest`'s terminals, so the call's buffer is not shared.
    unsafe { nix::pty::ptsname(master) }
}

/// A process's arguments and variables.
pub fn start_strings(process: Pid) -> nix::Result<Vec<u8>> {
    let mut name: [c_int; 3] = [libc::CTL_KERN, libc::KERN_PROCARGS2, process.as_raw()];
    let mut strings = vec![0u8; 64 << 10];
    let (into, mut length) = (strings.as_mut_ptr().cast(), strings.len());
    // SAFETY: both buffers are valid for the lengths given, and nothing is set.
    Errno::result(unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, into, &mut length, std::ptr::null_mut(), 0)
    })?;
    strings.truncate(length);
    Ok(strings)
}
