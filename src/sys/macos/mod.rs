//! The calls of macOS.

pub mod boot;
pub mod files;
pub mod handles;
pub mod lease;
pub mod memory;
pub mod packets;
pub mod probing;
pub mod seatbelt;
pub(super) mod spawning;
pub mod table;
pub mod waiting;
pub mod write_events;

use std::ffi::CStr;

use nix::errno::Errno;

/// Fills the start of `value`, and gives its length.
fn sysctl(name: &CStr, value: &mut [u8]) -> nix::Result<usize> {
    let (mut length, into) = (value.len(), value.as_mut_ptr().cast());
    // SAFETY: the name is NUL-terminated, `value` is valid for `length`, and nothing is set.
    Errno::result(unsafe {
        libc::sysctlbyname(name.as_ptr(), into, &mut length, std::ptr::null_mut(), 0)
    })?;
    Ok(length)
}
