//! File calls that both systems have, and nix offers only on Linux.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::BorrowedFd;

use rustix::fs::{self, FallocateFlags, RenameFlags};

use super::errno;

/// Fails with `EEXIST` if the new name is taken. Each end is a folder and a name in it.
pub fn rename_no_replace(from: (BorrowedFd, &OsStr), to: (BorrowedFd, &OsStr)) -> nix::Result<()> {
    fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE).map_err(errno)
}

pub fn allocate(file: &File, length: u64) -> nix::Result<()> {
    fs::fallocate(file, FallocateFlags::empty(), 0, length).map_err(errno)
}
