//! The keeper on Linux: the process between the supervisor and the command.
//!
//! It builds the sandbox, confines itself to the grants and starts the command. Then one thread
//! makes the command's file changes ([`calls`]), and the other sees the run to its end
//! ([`crate::keeper::watch`]).

mod affinity;
mod asking;
mod blocking;
mod caller;
mod calls;
mod changes;
mod command;
mod commands;
mod connector;
mod debuggers;
mod files;
mod forks;
mod grant_lock;
mod groups;
mod handlers;
mod hard_links;
pub mod ids;
mod ioctls;
pub mod listeners;
mod lookup;
mod lookups;
mod network_setup;
mod private;
mod processes;
mod redirects;
mod resolve;
mod restarts;
mod rewrite;
mod sccache;
mod setup;
mod sockets;
mod system_v;
mod terminals;
mod tracer;
mod tree;
mod turns;
mod unpacked;
mod unread;
mod usage;
mod zones;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub use grant_lock::GrantLock;
pub use lookup::look_up;
pub use network_setup::NetworkSetup;
pub use setup::{KeeperConfig, run};
pub use tree::{children, end_orphans};

/// Where the command finds the proxy and the model routes. The port is above those that the kernel
/// hands out.
pub const GATEWAY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 62741);

/// The sandbox's name server.
const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);

fn errno(error: std::io::Error) -> nix::errno::Errno {
    error.try_into().unwrap_or(nix::errno::Errno::EIO)
}
