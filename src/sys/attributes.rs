//! Extended attributes, which nix has no calls for.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::Result;
use rustix::fs::{self, XattrFlags};

use super::errno;

/// The kernel's limit on a value, and on a list of names.
pub const MAX_BYTES: usize = 64 << 10;
const FEW_BYTES: usize = 256;

pub fn get(path: &Path, name: &CStr) -> Result<Vec<u8>> {
    Ok(fs::getxattr(path, name, &mut buffer()).map_err(errno)?.0.to_vec())
}

pub fn exists(path: &Path, name: &CStr) -> bool {
    fs::getxattr(path, name, &mut [0u8; 0]).is_ok()
}

/// The kernel allocates as much as it is offered, and most files have none.
pub fn names(path: &Path) -> Result<Vec<CString>> {
    match fs::listxattr(path, &mut [MaybeUninit::uninit(); FEW_BYTES]) {
        Ok((list, _)) => Ok(split_names(list)),
        Err(_) => Ok(split_names(fs::listxattr(path, &mut buffer()).map_err(errno)?.0)),
    }
}

/// For a file that is open for reading. `ERANGE` if it has many.
pub fn names_of(file: BorrowedFd) -> Result<Vec<CString>> {
    Ok(split_names(fs::flistxattr(file, &mut [MaybeUninit::uninit(); FEW_BYTES]).map_err(errno)?.0))
}

pub fn set(path: &Path, name: &CStr, value: &[u8], flags: i32) -> Result<()> {
    fs::setxattr(path, name, value, XattrFlags::from_bits_retain(flags as _)).map_err(errno)
}

pub fn remove(path: &Path, name: &CStr) -> Result<()> {
    fs::removexattr(path, name).map_err(errno)
}

pub(super) fn buffer() -> [MaybeUninit<u8>; MAX_BYTES] {
    [MaybeUninit::uninit(); MAX_BYTES]
}

pub(super) fn split_names(list: &[u8]) -> Vec<CString> {
    let names = list.split_inclusive(|byte| *byte == 0).flat_map(CStr::from_bytes_with_nul);
    names.map(CStr::to_owned).collect()
}
