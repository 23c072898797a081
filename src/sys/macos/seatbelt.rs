//! Asking about a process's sandbox. The call is in the C library, but in none of its headers.

use std::ffi::{CString, c_char, c_int};

const NO_FILTER: c_int = 0;
const GLOBAL_NAME: c_int = 2;
const NO_REPORT: c_int = 0x4000_0000;

unsafe extern "C" {
    /// 0 for allowed, 1 for denied.
    fn sandbox_check(process: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

pub fn is_confined(process: i32) -> bool {
    // SAFETY: with no operation, nothing more is read.
    unsafe { sandbox_check(process, std::ptr::null(), NO_FILTER) == 1 }
}

/// Whether it is in a sandbox of ours that has this mark. No such sandbox has `unused_mark`.
pub fn has_mark(process: i32, mark: &str, unused_mark: &str) -> bool {
    let check = |service: &str| {
        let service = CString::new(service).ok()?;
        // SAFETY: both strings are NUL-terminated, and this filter takes one string.
        Some(unsafe {
            sandbox_check(
                process,
                c"mach-lookup".as_ptr(),
                GLOBAL_NAME | NO_REPORT,
                service.as_ptr(),
            )
        })
    };
    // In this order, or a stranger that enters a sandbox in between would pass both.
    check(unused_mark) == Some(1) && check(mark) == Some(0)
}
