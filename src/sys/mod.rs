//! Safe wrappers over the kernel calls that no library offers. All `unsafe` lives here.
//!
//! A module that both `linux/` and `macos/` have offers shared code the same names.

pub mod message;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;
pub mod process;
#[cfg(any(target_os = "macos", test))]
pub mod socket_record;
pub mod terminal;
pub mod wipe;

pub use platform::*;
