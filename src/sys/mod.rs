//! Safe wrappers over the kernel calls that nix lacks. All `unsafe` lives here.
//!
//! A module that both `linux/` and `macos/` have offers shared code the same names.

pub mod attributes;
pub mod message;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;
pub mod portable;
pub mod process;
#[cfg(any(target_os = "macos", test))]
pub mod socket_record;
pub mod terminal;
pub mod wipe;

pub use platform::*;

/// What happened to a file that [`write_events`] watches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteEvent {
    /// For reading or for writing.
    Opened,
    Written,
    /// The last descriptor or mapping of one open for writing has gone.
    Closed,
    /// The last descriptor or mapping of one open for reading has gone.
    ReaderClosed,
    /// The watch's last event.
    Ended,
    /// Events were lost, of any watch.
    Overflow,
}

fn errno(error: rustix::io::Errno) -> nix::Error {
    nix::Error::from_raw(error.raw_os_error())
}
