//! The keeper on macOS. It starts `sandbox-exec`, and watches the run from outside the sandbox.

mod command;
mod log;
mod members;
mod network_setup;
mod setup;

pub use members::Confined;
pub use network_setup::NetworkSetup;
pub use setup::{KeeperConfig, run};

pub const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
