//! macOS has no events for a file's close. Its keeper sees no changes, and so never asks.

use std::io;
use std::os::fd::BorrowedFd;

use crate::sys::WriteEvent;

pub type WatchId = i32;

pub struct WriteEvents;

impl WriteEvents {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn watch(
        &mut self,
        _: BorrowedFd,
        _: (BorrowedFd, &std::path::Path),
    ) -> io::Result<WatchId> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn unwatch(&self, _: WatchId) {}

    pub fn read(&self) -> Vec<(WatchId, WriteEvent)> {
        Vec::new()
    }
}
