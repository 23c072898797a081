//! Linux's own calls.

pub mod boot;
pub mod files;
pub mod handles;
pub mod lease;
pub mod memory;
pub mod mount;
pub mod packets;
pub mod probing;
pub mod seccomp;
pub mod silent_socket;
pub(super) mod spawning;
pub mod stat;
pub mod system_v;
pub mod tracing;
pub mod waiting;
pub mod write_events;
