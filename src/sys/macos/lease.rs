//! Asking the kernel whether anyone can still write a file.

/// macOS has no leases, so it can never be sure.
pub fn has_no_writer(_: std::os::fd::BorrowedFd<'_>) -> bool {
    false
}

pub fn has_writer(_: std::os::fd::BorrowedFd<'_>) -> Option<bool> {
    None
}
