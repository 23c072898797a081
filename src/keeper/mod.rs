//! The keeper: the confined parent of the command, which makes its supervised calls and ends it.

pub mod channel;
pub mod connections;
pub mod denials;
pub mod hosts_file;
pub mod invocation;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod loopback_listener;
#[cfg(target_os = "macos")]
pub mod macos;
pub mod pty;
mod start;
pub mod terminal;
pub mod watch;

use std::os::fd::OwnedFd;
use std::sync::Arc;

#[cfg(target_os = "linux")]
pub use self::linux::NetworkSetup;
#[cfg(target_os = "macos")]
pub use self::macos::NetworkSetup;
use crate::journal::Recorder;
use crate::protect::names::Notes;

/// What goes to the keeper for good. The supervisor keeps it until a keeper has started.
pub struct Handover {
    pub recorder: Recorder,
    pub notes: Arc<Notes>,
    pub network: NetworkSetup,
    pub streams: [OwnedFd; 3],
}
