//! The wall is a Seatbelt profile, which `sandbox-exec` applies. All here is portable: the calls
//! are in `sys/macos/`, and the launch is in `run/macos/`.

pub mod caches;
pub mod family;
mod guarded;
pub mod layout;
mod names;
mod network;
pub mod plan;
pub mod rule;
mod xcode;
