//! Keeps real keys out of forked processes, which start with a copy of all of their parent's memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicBool, Ordering};

/// Variables that our own code may still read, and that hold no secret.
#[rustfmt::skip]
const KEPT: &[&str] = &[
    "HOME", "PATH", "TMPDIR", "TERM", "TZ", "XDG_CONFIG_HOME", "ARI_HOME", "ARI_TEST_WITHOUT", "RUST_BACKTRACE",
];

static WIPING: AtomicBool = AtomicBool::new(false);

/// While this is on, memory is zeroed as it is freed. So a key that has been dropped is gone, with
/// every copy that a parser or a growing buffer made.
pub fn on_free(is_on: bool) {
    WIPING.store(is_on, Ordering::Relaxed);
}

/// The system's allocator, with [`on_free`].
pub struct Allocator;

// SAFETY: every block comes from `System` and goes back to it with the same layout, and only a block
// that is being given up is written to.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller owns `layout.size()` bytes at `block`.
        unsafe {
            if WIPING.load(Ordering::Relaxed) {
                zero(block, layout.size());
            }
            System.dealloc(block, layout);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for `block`, and that `size` makes a layout with this alignment.
        unsafe {
            if !WIPING.load(Ordering::Relaxed) {
                return System.realloc(block, layout, size);
            }
            let moved = System.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// # Safety
/// `start` must be valid for `length` bytes of writing.
unsafe fn zero(start: *mut u8, length: usize) {
    // SAFETY: the caller vouches for the range. The compiler must take the empty block of assembly
    // to read it, and so cannot drop the write as unused.
    unsafe {
        start.write_bytes(0, length);
        std::arch::asm!("/* {} */", in(reg) start, options(nostack, preserves_flags, readonly));
    }
}

/// Zeroes the values that this process was started with, where `/proc` and `ps` read them, and
/// unsets the variables. Call straight after a fork, while there is one thread.
pub fn environment() {
    for (name, _) in std::env::vars_os().filter(|(name, _)| !KEPT.iter().any(|kept| name == kept)) {
        let Ok(name) = CString::new(name.into_vec()) else { continue };
        // SAFETY: no other thread reads the environment. A value is a writable, NUL-terminated
        // string, and no Rust reference points into it.
        unsafe {
            let value = libc::getenv(name.as_ptr());
            if !value.is_null() {
                zero(value.cast(), libc::strlen(value));
                libc::unsetenv(name.as_ptr());
            }
        }
    }
}
